import Glibc

/// Cuts a server's bytes into lines. Only CRLF ends a line, and an HTTP chunk may end anywhere.
///
/// A line that arrives whole is handed out in place; only the unfinished tail of a chunk is copied.
struct LineSplitter {
    enum Outcome: Equatable { case finished, stopped, lineTooLong }

    private var unfinished: [UInt8] = []

    /// Calls `handle` with each complete line, without its CRLF, until it returns false.
    mutating func split(_ bytes: Span<UInt8>, limit: Int, handle: (Span<UInt8>) -> Bool) -> Outcome {
        var start = 0
        if !unfinished.isEmpty, !bytes.isEmpty {
            let splitTerminator = unfinished.last == .carriageReturn && bytes[0] == .lineFeed
            guard let end = splitTerminator ? -1 : Self.lineEnd(in: bytes, from: 0) else {
                return keep(bytes, limit: limit)
            }
            if splitTerminator {
                unfinished.removeLast()
            } else {
                unfinished.append(span: bytes.extracting(first: end))
            }
            let line = unfinished
            unfinished = []
            guard line.count <= limit else { return .lineTooLong }
            guard handle(line.span) else { return .stopped }
            start = end + 2
        }
        while let end = Self.lineEnd(in: bytes, from: start) {
            guard end - start <= limit else { return .lineTooLong }
            guard handle(bytes.extracting(start..<end)) else { return .stopped }
            start = end + 2
        }
        return keep(bytes.extracting(droppingFirst: start), limit: limit)
    }

    /// The lines of a WebSocket message, which holds whole lines and may leave out its last CRLF.
    @inline(__always)
    static func split(message bytes: Span<UInt8>, handle: (Span<UInt8>) -> Bool) {
        var start = 0
        while start < bytes.count {
            let end = lineEnd(in: bytes, from: start) ?? bytes.count
            guard handle(bytes.extracting(start..<end)) else { return }
            start = end + 2
        }
    }

    private mutating func keep(_ tail: Span<UInt8>, limit: Int) -> Outcome {
        // One byte more than the limit may be the first half of the CRLF.
        guard unfinished.count + tail.count - 1 <= limit else { return .lineTooLong }
        unfinished.append(span: tail)
        return .finished
    }

    /// The position of the CR of the first CRLF at or after `start`.
    @inline(__always)
    private static func lineEnd(in bytes: Span<UInt8>, from start: Int) -> Int? {
        bytes.withUnsafeBytes { buffer in
            guard let base = buffer.baseAddress else { return nil }
            var from = start + 1
            while from < buffer.count, let hit = memchr(base + from, Int32(UInt8.lineFeed), buffer.count - from) {
                let position = UnsafeRawPointer(hit) - base
                if buffer[position - 1] == .carriageReturn { return position - 1 }
                from = position + 1
            }
            return nil
        }
    }
}
