/// Builds JSON text on one line. The caller supplies the punctuation.
public struct JSONWriter: ~Copyable {
    public typealias Bytes = UnsafeBufferPointer<UInt8>

    @usableFromInline var start: UnsafeMutablePointer<UInt8>
    @usableFromInline var end: UnsafeMutablePointer<UInt8>
    @usableFromInline var limit: UnsafeMutablePointer<UInt8>

    @inlinable public init(expecting size: Int = 0) {
        // malloc is quickest up to 1 KiB.
        let capacity = max(size &+ 400, 1000)
        start = .allocate(capacity: capacity &+ JSONString.padding)
        (end, limit) = (start, start + capacity)
    }

    @inlinable deinit { start.deallocate() }

    @inlinable public var count: Int { end - start }
    /// Valid until the next change.
    @inlinable public var written: Bytes { Bytes(start: start, count: count) }
    @inlinable public var bytes: [UInt8] { Array(written) }
    @inlinable public var text: String { String(decoding: written, as: UTF8.self) }

    @inlinable public mutating func removeAll(after kept: Int = 0) { end = start + min(kept, count) }

    // MARK: Text as it is

    @inlinable @inline(__always) public mutating func put(_ text: StaticString) {
        put(Bytes(start: text.utf8Start, count: text.utf8CodeUnitCount))
    }

    @inlinable @inline(__always) public mutating func put(_ bytes: Bytes) {
        guard let source = bytes.baseAddress else { return }
        reserve(bytes.count)
        UnsafeMutableRawPointer(end).copyMemory(from: source, byteCount: bytes.count)
        end += bytes.count
    }

    @inlinable @inline(__always) public mutating func put(byte: UInt8) {
        reserve(1)
        end.pointee = byte
        end += 1
    }

    @inlinable public mutating func put(bytes: [UInt8]) { bytes.withUnsafeBufferPointer { put($0) } }

    public mutating func put(raw text: String) {
        var text = text
        text.withUTF8 { put($0) }
    }

    /// `radix` is 10 to 36. Digits beyond 9 are small letters.
    @inlinable @inline(__always) public mutating func put(_ number: Int, radix: UInt = 10) {
        reserve(65)
        if number < 0 { put("-") }
        // The digits are made from the last on, further back, and then moved into place.
        let last = end + 24
        var (rest, first) = (number.magnitude, last)
        repeat {
            let digit = UInt8(truncatingIfNeeded: rest % radix)
            (rest, first) = (rest / radix, first - 1)
            first.pointee = digit &+ (radix <= 10 || digit < 10 ? 0x30 : 0x57)
        } while rest > 0
        UnsafeMutableRawPointer(end).copyMemory(from: first, byteCount: 24)
        end += last - first
    }

    // MARK: Values

    /// The inside of a string.
    public mutating func put(escaping text: String) {
        var text = text
        text.withUTF8 { putInside($0) }
    }

    public mutating func put(string text: Bytes) {
        put("\"")
        putInside(text)
        put("\"")
    }

    public mutating func put(string text: String?) {
        guard var text else { return put("null") }
        text.withUTF8 { put(string: $0) }
    }

    /// Passes on text that is known to be valid JSON: without line breaks, and with all that `JSONString` escapes.
    public mutating func put(validJSON text: Bytes) {
        var (copied, position) = (0, 0)
        while true {
            position = ByteBlock.findFar(in: text, from: position, where: JSONString.unusual)
            guard position < text.count else { return put(Bytes(rebasing: text[copied...])) }
            let (length, replacement) = JSONString.character(in: text, at: position)
            if let replacement {
                put(Bytes(rebasing: text[copied..<position]))
                copied = position + length
                // A control character can only be white space between tokens.
                if text[position] >= 0x20 { put(replacement) }
            }
            position &+= length
        }
    }

    public mutating func put(json value: JSON) {
        switch value {
        case .null: put("null")
        case .bool(true): put("true")
        case .bool(false): put("false")
        case .number(let digits): put(raw: digits)
        case .string(let text): put(string: text)
        case .array(let values):
            put("[")
            for value in values {
                put(json: value)
                put(",")
            }
            close(with: "]")
        case .object(let object):
            put("{")
            put(members: object)
            close(with: "}")
        }
    }

    /// Each is followed by a comma.
    public mutating func put(members object: JSONObject) {
        for member in object.members {
            put(string: member.key)
            put(":")
            put(json: member.value)
            put(",")
        }
    }

    /// Ends a list or an object, in place of the comma after its last element.
    @inlinable @inline(__always) public mutating func close(with bracket: StaticString) {
        if end > start, end[-1] == UInt8(ascii: ",") { end -= 1 }
        put(bracket)
    }

    @inline(__always) private mutating func putInside(_ text: Bytes) {
        guard (1...ByteBlock.size).contains(text.count), case let block = ByteBlock(text, at: 0),
            JSONString.isPlainASCII(block)
        else { return putAnyInside(text) }
        reserve(text.count)
        block.store(at: end)
        end += text.count
    }

    private mutating func putAnyInside(_ text: Bytes) {
        // No byte becomes more than six, so with that much room the text need not be measured.
        if 6 * text.count > limit - end {
            guard let size = JSONString.escapedSize(of: text) else { return put(text) }
            reserve(size)
        }
        end += JSONString.write(text, to: end)
    }

    private mutating func put(_ replacement: JSONString.Replacement) {
        reserve(replacement.count)
        UnsafeMutableRawPointer(end).storeBytes(of: replacement.bytes, as: UInt64.self)
        end += replacement.count
    }

    @inlinable @inline(__always) mutating func reserve(_ size: Int) {
        if size > limit - end { grow(by: size) }
    }

    @usableFromInline mutating func grow(by size: Int) {
        let (used, capacity) = (count, max(2 * count, count + size + 400))
        let grown = UnsafeMutablePointer<UInt8>.allocate(capacity: capacity + JSONString.padding)
        grown.update(from: start, count: used)
        start.deallocate()
        (start, end, limit) = (grown, grown + used, grown + capacity)
    }
}

extension JSON: CustomStringConvertible {
    /// The value on one line, with U+0085, U+2028 and U+2029 escaped so that no line reader splits it.
    public var bytes: [UInt8] { written.bytes }
    public var text: String { written.text }
    public var description: String { text }

    public func write(to output: inout [UInt8]) {
        let writer = written
        output.append(contentsOf: writer.written)
        _ = consume writer
    }

    private var written: JSONWriter {
        var writer = JSONWriter()
        writer.put(json: self)
        return writer
    }
}
