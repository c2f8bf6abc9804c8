import ProxyProtocol

/// One entry of a stream: its kind, the size of its body, and the body. A view of bytes that belong to someone else.
///
/// Numbers take seven bits to a byte, the lowest first. A text is its size plus one and its bytes, or 0 for null.
struct Record {
    typealias Bytes = UnsafeBufferPointer<UInt8>

    /// The values are stored. The body of an event begins with its time.
    enum Kind: UInt8 {
        /// `UpdateFlags`, item, the key of a row or the feed and number of an event, then field and text for each change.
        case update = 1
        /// Flags, feed, number, the mark's time and digest plus one, then channel, name, id and body.
        case message = 2
        /// Any other event, as JSON: see `Notice`.
        case notice = 3
        /// No event: the ordinary cursor of the notice that follows.
        case source = 4
        /// No event: the epoch of the cursors that follow.
        case epoch = 5
        /// No event: feeds that have served the stream in this epoch.
        case feeds = 6

        var isEvent: Bool { rawValue <= Kind.notice.rawValue }
    }

    static let longestHeader = 11

    let kind: Kind
    let bytes: Bytes
    private let headerSize: Int

    /// Nil at the end, or if the bytes are no record.
    @inline(__always) init?(in all: Bytes, at start: Int) {
        guard start < all.count, let kind = Kind(rawValue: all[start]) else { return nil }
        var header = RecordBody(all, from: start &+ 1)
        let size = header.number()
        guard size <= all.count &- header.position else { return nil }
        (self.kind, headerSize) = (kind, header.position &- start)
        bytes = Bytes(start: all.baseAddress.unsafelyUnwrapped + start, count: headerSize &+ size)
    }

    var body: RecordBody { RecordBody(bytes, from: headerSize) }

    var time: Int {
        var body = body
        return body.number()
    }

    static func all(in bytes: Bytes) -> some Sequence<Record> {
        sequence(state: 0) { position in
            let record = Record(in: bytes, at: position)
            position += record?.bytes.count ?? 0
            return record
        }
    }
}

struct UpdateFlags: OptionSet {
    let rawValue: Int

    static let snapshot = UpdateFlags(rawValue: 1)
    static let hasSource = UpdateFlags(rawValue: 2)
    static let hasKey = UpdateFlags(rawValue: 4)
    static let adds = UpdateFlags(rawValue: 8)
    static let deletes = UpdateFlags(rawValue: 16)
}

/// Reads the parts of a record. Past the end they are zero and null.
struct RecordBody {
    private let bytes: Record.Bytes
    fileprivate private(set) var position: Int

    @inline(__always) fileprivate init(_ bytes: Record.Bytes, from start: Int) {
        (self.bytes, position) = (bytes, start)
    }

    var isAtEnd: Bool { position >= bytes.count }

    @inline(__always) mutating func number() -> Int {
        var (value, shift) = (0, 0)
        while position < bytes.count, shift <= 49 {
            let byte = bytes[position]
            position &+= 1
            value |= Int(byte & 0x7F) &<< shift
            if byte < 0x80 { break }
            shift &+= 7
        }
        return value
    }

    mutating func optionalNumber() -> Int? {
        let value = number()
        return value == 0 ? nil : value - 1
    }

    @inline(__always) mutating func value() -> Record.Bytes? {
        let size = number() &- 1
        guard size >= 0, size <= bytes.count &- position else { return nil }
        defer { position &+= size }
        return Record.Bytes(start: bytes.baseAddress.unsafelyUnwrapped + position, count: size)
    }

    mutating func text() -> String? { value().map { String(decoding: $0, as: UTF8.self) } }
}

/// Makes one record after another.
struct RecordWriter: ~Copyable {
    private static let longestKeptBody = 128 << 10

    private var body = JSONWriter()
    private var kind = Record.Kind.notice

    /// The most bytes that `finish` writes.
    var size: Int { Record.longestHeader &+ body.count }

    @inline(__always) mutating func begin(_ kind: Record.Kind) {
        if body.count > Self.longestKeptBody { body = JSONWriter() }
        body.removeAll()
        self.kind = kind
    }

    /// A number below zero is stored as zero.
    @inline(__always) mutating func put(_ number: Int) { Self.digits(of: number) { body.put(byte: $0) } }

    mutating func put(optional number: Int?) { put(number.map { $0 + 1 } ?? 0) }

    @inline(__always) mutating func put(_ value: Record.Bytes?) {
        put(value.map { $0.count &+ 1 } ?? 0)
        if let value { body.put(value) }
    }

    mutating func put(text: String?) {
        guard var text else { return put(0) }
        text.withUTF8 { put($0) }
    }

    /// Returns how many bytes it has written.
    @inline(__always) func finish(at start: UnsafeMutablePointer<UInt8>) -> Int {
        var end = start + 1
        start.pointee = kind.rawValue
        Self.digits(of: body.count) {
            end.pointee = $0
            end += 1
        }
        end.update(from: body.written.baseAddress.unsafelyUnwrapped, count: body.count)
        return end + body.count - start
    }

    var bytes: [UInt8] {
        Array(unsafeUninitializedCapacity: size) { $1 = finish(at: $0.baseAddress.unsafelyUnwrapped) }
    }

    static func record(_ kind: Record.Kind, _ fill: (inout RecordWriter) -> Void) -> [UInt8] {
        var writer = RecordWriter()
        writer.begin(kind)
        fill(&writer)
        return writer.bytes
    }

    @inline(__always) private static func digits(of number: Int, _ put: (UInt8) -> Void) {
        var rest = max(number, 0)
        while rest > 0x7F {
            put(UInt8(truncatingIfNeeded: rest) | 0x80)
            rest >>= 7
        }
        put(UInt8(truncatingIfNeeded: rest))
    }
}
