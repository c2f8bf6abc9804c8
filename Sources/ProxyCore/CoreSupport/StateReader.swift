import UpstreamAPI

/// Reads what a `StateWriter` wrote, a window at a time, and trusts none of it.
public final class StateReader {
    /// Fills the whole buffer from that position on, or returns false.
    public typealias Source = (_ position: Int, UnsafeMutableRawBufferPointer) -> Bool

    public let size: Int
    public let rows = SavedRows()
    private let source: Source
    private let buffer = UnsafeMutableRawBufferPointer.allocate(byteCount: 64 << 10, alignment: 1)
    /// The positions that `buffer` holds.
    private var window = 0..<0
    private var position = 0
    private var end = 0
    private var outlines: [Int] = []

    public init(size: Int, from source: @escaping Source) { (self.size, self.source) = (size, source) }

    public convenience init(_ bytes: [UInt8]) {
        self.init(size: bytes.count) { position, target in
            target.copyBytes(from: bytes[position..<position + target.count])
            return true
        }
    }

    deinit { buffer.deallocate() }

    /// What is read next is this section, and nothing beyond it.
    public func open(_ section: Range<Int>) throws(UnreadableState) {
        try UnreadableState.check(section.lowerBound >= 0 && section.upperBound <= size, "a range is out of bounds")
        (position, end) = (section.lowerBound, section.upperBound)
    }

    public func load(_ section: Range<Int>) throws(UnreadableState) -> [UInt8] {
        try open(section)
        var bytes = [UInt8](repeating: 0, count: section.count)
        try UnreadableState.check(bytes.withUnsafeMutableBytes(fill), "it is cut off")
        return bytes
    }

    public func number() throws(UnreadableState) -> Int {
        var (result, shift): (UInt, UInt) = (0, 0)
        while true {
            try UnreadableState.check(position < end && shift < 64 && moveWindow(), "it is cut off")
            let byte = buffer[position - window.lowerBound]
            position += 1
            result |= UInt(byte & 0x7F) << shift
            if byte < 0x80 { return Int(bitPattern: result) }
            shift += 7
        }
    }

    /// A number of things that follow, each of which takes a byte at least.
    public func count() throws(UnreadableState) -> Int {
        let count = try number()
        try UnreadableState.check(count >= 0 && count <= end - position, "a count is out of range")
        return count
    }

    public func flag() throws(UnreadableState) -> Bool { try number() != 0 }
    public func optionalNumber() throws(UnreadableState) -> Int? { try flag() ? number() : nil }
    public func optionalNumbers() throws(UnreadableState) -> [Int]? { try flag() ? list(number) : nil }

    public func optionalText() throws(UnreadableState) -> String? {
        let size = try number() &- 1
        guard size != -1 else { return nil }
        try UnreadableState.check(size >= 0 && size <= end - position, "a text is cut off")
        var isWhole = false
        let text = String(unsafeUninitializedCapacity: size) {
            isWhole = fill(UnsafeMutableRawBufferPointer(start: $0.baseAddress, count: size))
            return isWhole ? size : 0
        }
        try UnreadableState.check(isWhole, "a text is cut off")
        return text
    }

    public func text() throws(UnreadableState) -> String { try optionalText() ?? "" }

    public func row(fieldCount expected: Int? = nil) throws(UnreadableState) -> FieldRow {
        let count = try count()
        try UnreadableState.check(count == expected ?? count, "a row has the wrong length")
        outlines.removeAll(keepingCapacity: true)
        for _ in 0..<count { outlines.append(try number()) }
        guard let row = FieldRow(outlines: outlines, within: end - position, fill: fill) else {
            throw UnreadableState("a row is cut off")
        }
        return row
    }

    public func list<Element>(_ read: () throws(UnreadableState) -> Element) throws(UnreadableState) -> [Element] {
        try (0..<count()).map { _ throws(UnreadableState) in try read() }
    }

    /// Returns false if the section does not have that many bytes.
    public func fill(_ target: UnsafeMutableRawBufferPointer) -> Bool {
        guard target.count <= end - position else { return false }
        var rest = target[...]
        while !rest.isEmpty {
            guard moveWindow() else { return false }
            let piece = buffer[(position - window.lowerBound)..<window.count].prefix(rest.count)
            UnsafeMutableRawBufferPointer(rebasing: rest).copyMemory(from: UnsafeRawBufferPointer(rebasing: piece))
            rest = rest.dropFirst(piece.count)
            position += piece.count
        }
        return true
    }

    private func moveWindow() -> Bool {
        guard !window.contains(position) else { return true }
        let wanted = position..<min(position + buffer.count, size)
        let isRead = source(position, UnsafeMutableRawBufferPointer(rebasing: buffer[..<wanted.count]))
        window = isRead ? wanted : 0..<0
        return isRead
    }
}

public struct UnreadableState: Error, CustomStringConvertible {
    public let description: String

    public init(_ cause: String) { description = "the saved state cannot be used: \(cause)" }

    @inlinable public static func check(_ holds: Bool, _ otherwise: @autoclosure () -> String) throws(UnreadableState) {
        if !holds { throw UnreadableState(otherwise()) }
    }

    /// A counter must be far from overflowing.
    public static func check(counter: Int) throws(UnreadableState) {
        try check((0..<1 << 60).contains(counter), "a counter is out of range")
    }
}
