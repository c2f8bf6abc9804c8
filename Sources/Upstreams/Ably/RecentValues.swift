import Codecs
import ProxyProtocol
import UpstreamAPI

/// Remembers values under the last `capacity` keys.
struct RecentValues<Value: Codable>: Codable {
    let capacity: Int
    private var values: [String: Value] = [:]
    private var order = Deque<String>()

    init(capacity: Int) { self.capacity = capacity }

    subscript(key: String) -> Value? { values.isEmpty ? nil : values[Self.compact(key)] }

    mutating func remember(_ value: Value, as key: String) {
        let key = Self.compact(key)
        guard values.updateValue(value, forKey: key) == nil else { return }
        order.append(key)
        if order.count > capacity, let oldest = order.popFirst() { values[oldest] = nil }
    }

    /// Publishers choose the ids, so a digest bounds their size and keeps apart those that `String` would equate.
    private static func compact(_ key: String) -> String {
        var key = key
        let isShortASCII = key.withUTF8 {
            $0.count <= 64 && ByteBlock.find(in: $0) { !$0.within("\0", "\u{7F}") } == $0.count
        }
        guard !isShortASCII else { return key }
        return Base64.encode(Digest.sha1(Array(key.utf8)))
    }
}
