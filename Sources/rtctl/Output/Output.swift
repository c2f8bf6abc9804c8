import Glibc
import ProxyProtocol

/// rtctl builds all its text in the buffer that the protocol's JSON is built in.
typealias TextBuffer = JSONWriter

/// Standard output. Lines gather only while more are at hand, and are written before every wait.
final class Output {
    /// Whoever read the output has gone, as `head` does. That ends a stream and is no error.
    struct Closed: Error {}

    static var coloursAllowed: Bool { environment("NO_COLOR") == nil }

    let descriptor: Int32
    let isTerminal: Bool
    let usesColours: Bool
    private var buffer = TextBuffer()
    private(set) var isClosed = false

    init(descriptor: Int32 = STDOUT_FILENO) {
        self.descriptor = descriptor
        isTerminal = isatty(descriptor) == 1
        usesColours = isTerminal && Self.coloursAllowed && environment("TERM") != "dumb"
    }

    /// The file stays open until rtctl ends.
    convenience init(file path: String, flags: Int32, mode: mode_t = 0o666) throws {
        let descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode)
        guard descriptor >= 0 else {
            let cause =
                errno == EEXIST ? "it exists. Remove it, or choose another name." : String(cString: strerror(errno))
            throw Failure(.failed, "cannot write \(path): \(cause)")
        }
        self.init(descriptor: descriptor)
    }

    /// A line of our own text, or of text that has been made `visible`.
    func print(_ write: (inout TextBuffer) -> Void) {
        write(&buffer)
        buffer.put("\n")
    }

    /// A line with text from a feed: as it is for a program, and made `visible` for a terminal.
    func printData(_ write: (inout TextBuffer) -> Void) {
        guard isTerminal else { return print(write) }
        var line = TextBuffer()
        write(&line)
        withExtendedLifetime(line) { line in print { $0.put(visible: line.written) } }
    }

    func print(_ text: String) { print { $0.put(raw: text) } }
    func print(data text: String) { printData { $0.put(raw: text) } }
    func print(_ table: Table) { table.lines(width: width).forEach(print) }

    /// The room for a table: 80 columns, or the terminal's width if that is more.
    var width: Int {
        var size = winsize()
        _ = ioctl(descriptor, UInt(TIOCGWINSZ), &size)
        return max(80, Int(size.ws_col))
    }

    /// Replaces the line that a terminal's cursor is on.
    func overwriteLine(_ text: String) {
        buffer.put(raw: "\r\(text)\u{1B}[K")
        try? flush()
    }

    func print(_ pieces: [Styled]) {
        print { line in
            for piece in pieces { line.put(in: piece.style, if: usesColours) { $0.put(raw: piece.text) } }
        }
    }

    /// A line of the socket. JSON allows some control characters, which a terminal gets as escapes.
    func print(json line: ArraySlice<UInt8>) { line.withUnsafeBufferPointer { bytes in printData { $0.put(bytes) } } }

    func flush() throws {
        defer { buffer.removeAll() }
        var rest = buffer.written[...]
        while !rest.isEmpty, !isClosed {
            let written = write(descriptor, UnsafeBufferPointer(rebasing: rest).baseAddress, rest.count)
            switch written >= 0 ? 0 : errno {
            case 0: rest.removeFirst(written)
            case EINTR: continue
            case EPIPE: isClosed = true
            case EAGAIN:
                var writable = pollfd(fd: descriptor, events: Int16(POLLOUT), revents: 0)
                poll(&writable, 1, -1)
            case let code: throw Failure(.failed, "cannot write the output: \(String(cString: strerror(code)))")
            }
        }
    }

    /// Makes `poll` return when the reader leaves, so that a quiet feed into `head` ends too.
    var hangUp: pollfd { pollfd(fd: descriptor, events: 0, revents: 0) }

    func checkStillRead() throws {
        var state = hangUp
        if isClosed || poll(&state, 1, 0) > 0 { throw Closed() }
    }

    /// A line on standard error.
    static func warn(_ message: String) {
        let errors = Output(descriptor: STDERR_FILENO)
        errors.print("rtctl: \(message.visible)")
        try? errors.flush()
    }
}

/// A variable that is set and not empty.
func environment(_ name: String) -> String? {
    getenv(name).map { String(cString: $0) }.flatMap { $0.isEmpty ? nil : $0 }
}
