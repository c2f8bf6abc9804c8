import ProxyProtocol

/// Cuts a file into lines. It holds one piece of the file, and reads at most one in a call.
struct LineReader {
    enum Step {
        /// A range of `buffer`, until the next call.
        case line(Range<Int>, hasNewline: Bool)
        case overlongLine
        case nothingYet
        case end
    }

    private static let pieceSize = 48 << 10

    private(set) var buffer: [UInt8] = []
    private let file: RecordingFile
    private let longestLine: Int
    /// Where the next piece is in the file.
    private var offset: Int
    /// In the buffer: where the next line starts, and how far it is known to go on.
    private var start = 0
    private var searched = 0
    private var isSkippingLine = false

    init(_ file: RecordingFile, from offset: Int, longestLine: Int) {
        (self.file, self.offset, self.longestLine) = (file, offset, longestLine)
    }

    /// Where the next line starts in the file.
    var position: Int { offset - buffer.count + start }

    mutating func next() throws(ProxyError) -> Step {
        let end = buffer.withUnsafeBufferPointer { ByteBlock.findFar(in: $0, from: searched) { $0.equal(to: "\n") } }
        let hasNewline = end < buffer.count
        if hasNewline || (offset == file.size && start < end) {
            let line = start..<end
            start = hasNewline ? end + 1 : end
            searched = start
            return exchange(&isSkippingLine, with: false) ? .overlongLine : .line(line, hasNewline: hasNewline)
        }
        if end - start > longestLine { isSkippingLine = true }
        if start > 0 || isSkippingLine { buffer = isSkippingLine ? [] : Array(buffer[start...]) }
        (start, searched) = (0, buffer.count)
        guard offset < file.size else { return .end }
        let piece = try file.read(at: offset, upTo: Self.pieceSize)
        buffer += piece
        offset += piece.count
        return .nothingYet
    }
}
