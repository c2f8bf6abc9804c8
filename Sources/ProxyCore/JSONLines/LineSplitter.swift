import Glibc
import ProxyProtocol

/// Cuts an app's input into lines, remembering how far it has searched so that a trickle costs linear time.
public struct LineSplitter {
    public enum Piece: Equatable {
        case line([UInt8])
        /// Reported as soon as the limit is passed; the rest of the line is then skipped.
        case tooLong
    }

    private var buffer: [UInt8] = []
    private var start = 0
    private var searched = 0
    private var isSkipping = false
    /// No more will come, so a last line needs no newline.
    var hasEnded = false

    public init() {}

    init(unread: [UInt8], isSkipping: Bool) {
        buffer = unread
        self.isSkipping = isSkipping
    }

    var saved: (unread: [UInt8], isSkipping: Bool) { (Array(buffer[start...]), isSkipping) }

    var unreadCount: Int { buffer.count - start }
    var footprint: Int { buffer.count + buffer.count / 4 }

    public mutating func append(_ bytes: Span<UInt8>) { bytes.withUnsafeBufferPointer { buffer += $0 } }

    /// The next line that is not blank, without its line ending or a byte order mark.
    public mutating func next(limit: Int) -> Piece? {
        while let end = nextNewline ?? (hasEnded && start < buffer.count ? buffer.count : nil) {
            var line = buffer[start..<end]
            start = min(end + 1, buffer.count)
            searched = start
            guard !exchange(&isSkipping, with: false) else { continue }
            if line.last == UInt8(ascii: "\r") { line.removeLast() }
            guard line.count <= limit else { return .tooLong }
            line = line.withoutByteOrderMark
            if line.contains(where: { $0 != 0x20 && $0 != 0x09 && $0 != 0x0D }) { return .line(Array(line)) }
        }
        // One byte more may be the CR of a line that just fits.
        let isNewlyTooLong = !isSkipping && buffer.count - start > limit + 1
        isSkipping = isSkipping || isNewlyTooLong
        if isSkipping { buffer = [] } else if start > 0 { buffer = Array(buffer[start...]) }
        (start, searched) = (0, buffer.count)
        return isNewlyTooLong ? .tooLong : nil
    }

    private var nextNewline: Int? {
        buffer.withUnsafeBytes { bytes in
            guard let base = bytes.baseAddress else { return nil }
            return memchr(base + searched, 0x0A, bytes.count - searched).map { UnsafeRawPointer($0) - base }
        }
    }
}
