import Codecs
import ProxyProtocol
import UpstreamAPI

/// Remembers values under the last `capacity` keys.
///
/// Every message passes through one, so it is no dictionary: entries are numbered, each links to the one before it in
/// its bucket, and forgetting the oldest takes no work, since a chain ends at a number that is too low.
struct RecentValues<Value: Codable> {
    private struct Entry {
        let key: String
        let digest: UInt64
        var value: Value
        var earlier = -1
    }

    let capacity: Int
    /// An entry's place is its number modulo the capacity.
    private var entries: [Entry] = []
    private var nextNumber = 0
    /// The number of each bucket's latest entry. Their count is a power of two.
    private var buckets: [Int] = []

    init(capacity: Int) { self.capacity = capacity }

    subscript(key: String) -> Value? {
        guard !entries.isEmpty else { return nil }
        let key = Self.compact(key)
        return place(of: key, digest: key.digest).map { entries[$0].value }
    }

    /// `replaces` decides whether a value that is there already gives way. Returns false if it does not.
    @discardableResult mutating func remember(
        _ value: Value, as key: String, if replaces: (Value) -> Bool = { _ in true }
    )
        -> Bool
    {
        let key = Self.compact(key)
        let digest = key.digest
        guard let place = place(of: key, digest: digest) else {
            add(Entry(key: key, digest: digest, value: value))
            return true
        }
        guard replaces(entries[place].value) else { return false }
        entries[place].value = value
        return true
    }

    private var numbers: Range<Int> { nextNumber - entries.count..<nextNumber }

    private func bucket(of digest: UInt64) -> Int {
        Int(truncatingIfNeeded: (digest &* 0x9E37_79B9_7F4A_7C15) >> 32) & (buckets.count - 1)
    }

    private func place(of key: String, digest: UInt64) -> Int? {
        var number = buckets.isEmpty ? -1 : buckets[bucket(of: digest)]
        while number >= numbers.lowerBound {
            let place = number % capacity
            if entries[place].digest == digest, entries[place].key == key { return place }
            number = entries[place].earlier
        }
        return nil
    }

    private mutating func add(_ entry: Entry) {
        if entries.count < capacity { entries.append(entry) } else { entries[nextNumber % capacity] = entry }
        nextNumber += 1
        guard entries.count > buckets.count else { return link(nextNumber - 1) }
        buckets = Array(repeating: -1, count: max(2 * buckets.count, 8))
        for number in numbers { link(number) }
    }

    private mutating func link(_ number: Int) {
        let place = number % capacity
        entries[place].earlier = exchange(&buckets[bucket(of: entries[place].digest)], with: number)
    }

    /// Publishers choose the ids, so a digest bounds their size and keeps apart those that `String` would equate.
    private static func compact(_ key: String) -> String {
        var key = key
        let isShortASCII = key.withUTF8 {
            $0.count <= 64 && ByteBlock.find(in: $0) { !$0.within("\0", "\u{7F}") } == $0.count
        }
        return isShortASCII ? key : Base64.encode(Digest.sha1(Array(key.utf8)))
    }
}

extension RecentValues: Codable {
    private struct Saved: Codable {
        let capacity: Int
        let values: [String: Value]
        /// Oldest first.
        let order: [String]
    }

    init(from decoder: any Decoder) throws {
        let saved = try Saved(from: decoder)
        self.init(capacity: max(saved.capacity, 1))
        for key in saved.order { if let value = saved.values[key] { remember(value, as: key) } }
    }

    func encode(to encoder: any Encoder) throws {
        let values = Dictionary(uniqueKeysWithValues: entries.map { ($0.key, $0.value) })
        try Saved(capacity: capacity, values: values, order: numbers.map { entries[$0 % capacity].key })
            .encode(to: encoder)
    }
}
