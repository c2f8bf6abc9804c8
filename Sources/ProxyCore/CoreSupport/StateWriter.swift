import UpstreamAPI

/// Writes the bulk of a hand-over as bytes, straight to where it is kept. The JSON beside it holds their ranges.
public final class StateWriter {
    public typealias Sink = (UnsafeRawBufferPointer) -> Void

    public let rows = SavedRows()
    private let sink: Sink
    private let buffer = UnsafeMutableRawBufferPointer.allocate(byteCount: 256 << 10, alignment: 1)
    private var buffered = 0
    private var flushed = 0

    public init(to sink: @escaping Sink) { self.sink = sink }

    deinit { buffer.deallocate() }

    public var position: Int { flushed + buffered }

    /// Where all that `write` puts has gone.
    public func section(_ write: () -> Void) -> Range<Int> {
        let start = position
        write()
        return start..<position
    }

    public func store(_ piece: [UInt8]) -> Range<Int> { section { piece.withUnsafeBytes(put(raw:)) } }

    /// Seven bits to a byte, the lowest first.
    public func put(_ number: Int) {
        if buffered + 10 > buffer.count { flush() }
        var rest = UInt(bitPattern: number)
        while true {
            buffer[buffered] = UInt8(rest & 0x7F) | (rest > 0x7F ? 0x80 : 0)
            buffered += 1
            rest >>= 7
            if rest == 0 { return }
        }
    }

    public func put(_ flag: Bool) { put(flag ? 1 : 0) }

    public func put(optional number: Int?) {
        put(number != nil)
        if let number { put(number) }
    }

    public func put(optional numbers: [Int]?) {
        put(numbers != nil)
        if let numbers { put(all: numbers, each: put) }
    }

    public func put(_ text: String?) {
        guard var text else { return put(0) }
        put(text.utf8.count + 1)
        text.withUTF8 { put(raw: UnsafeRawBufferPointer($0)) }
    }

    public func put(_ row: FieldRow) {
        put(row.fieldCount)
        for field in 0..<row.fieldCount { put(row.outline(of: field)) }
        for field in 0..<row.fieldCount { row.bytes(field).map { put(raw: UnsafeRawBufferPointer($0)) } }
    }

    public func put<Elements: Collection>(all elements: Elements, each write: (Elements.Element) -> Void) {
        put(elements.count)
        elements.forEach(write)
    }

    public func put(raw bytes: UnsafeRawBufferPointer) {
        if buffered + bytes.count > buffer.count { flush() }
        guard bytes.count <= buffer.count else {
            flushed += bytes.count
            return sink(bytes)
        }
        UnsafeMutableRawBufferPointer(rebasing: buffer[buffered...]).copyMemory(from: bytes)
        buffered += bytes.count
    }

    public func flush() {
        sink(UnsafeRawBufferPointer(rebasing: buffer[..<buffered]))
        (flushed, buffered) = (position, 0)
    }
}
