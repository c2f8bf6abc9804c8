import Glibc
import ProxyProtocol
import RTProxyClient

/// The lines of standard input that are not blank.
struct InputLines {
    /// Far above any daemon's request limit; it only keeps endless input without a newline out of memory.
    private static let longestLine = 64 << 20

    private var buffer = LineBuffer()
    /// That of the line last taken. Blank lines count.
    private(set) var number = 0
    private(set) var isFinished = false

    var readable: pollfd { pollfd(readable: STDIN_FILENO) }

    /// The next line, or nil if none has come yet. It never waits.
    mutating func next() throws(Failure) -> String? {
        while var line = nextBytes() {
            number += 1
            if line.last == UInt8(ascii: "\r") { line.removeLast() }
            if number == 1 { line = line.withoutByteOrderMark }
            guard line.count <= Self.longestLine else { throw Failure(.failed, "it is too long to send") }
            guard let text = String(validating: line, as: UTF8.self) else {
                throw Failure(.failed, "it is not UTF-8 text")
            }
            if !text.trimmed.isEmpty { return text }
        }
        return nil
    }

    func wait(or other: pollfd?) {
        var wanted = [readable, other].compactMap { $0 }
        poll(&wanted, nfds_t(wanted.count), -1)
    }

    private mutating func nextBytes() -> ArraySlice<UInt8>? {
        while !isFinished {
            if let line = buffer.takeLine() { return line }
            guard buffer.rest.count <= Self.longestLine + 4 else { break }
            guard isReady else { return nil }
            guard buffer.read(from: STDIN_FILENO) != .end else { break }
        }
        defer { isFinished = true }
        return isFinished ? nil : buffer.rest
    }

    private var isReady: Bool {
        var wanted = readable
        return poll(&wanted, 1, 0) > 0
    }
}
