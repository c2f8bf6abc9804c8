import CNcurses
import Glibc

nonisolated(unsafe) private var stopRequested: sig_atomic_t = 0

/// The whole terminal, through ncurses, which follows resizing and sends only what changed.
final class Screen {
    /// Also how often keys and signals are noticed.
    static let frameTime = Duration.milliseconds(100)

    private let window: UnsafeMutablePointer<WINDOW>
    private let usesColours: Bool
    private(set) var firstRow = 0

    var width: Int { Int(getmaxx(window)) }
    var height: Int { Int(getmaxy(window)) }

    /// The terminal is put back however `body` ends.
    static func show(_ body: (Screen) throws -> Void) throws {
        for stop in [SIGINT, SIGTERM, SIGHUP] { signal(stop) { _ in stopRequested = 1 } }
        _ = utf8Locale
        // With these exported, ncurses would ignore the size of the window.
        for name in ["LINES", "COLUMNS"] { unsetenv(name) }
        guard curses_start() else {
            throw Failure.usage("the terminal type '\(environment("TERM") ?? "")' is unknown. Try TERM=xterm.")
        }
        defer { endwin() }
        try body(Screen())
    }

    private init() {
        window = curses_window()
        cbreak()
        noecho()
        curs_set(0)
        nodelay(window, true)
        keypad(window, true)
        usesColours = Output.coloursAllowed && has_colors()
        guard usesColours else { return }
        start_color()
        use_default_colors()
        for colour in Colour.allCases { init_pair(colour.rawValue, colour.rawValue, -1) }
    }

    /// Acts on the keys pressed so far. False once the user has asked to leave.
    func readKeys() -> Bool {
        while isatty(STDIN_FILENO) == 1, case let key = wgetch(window), key != ERR {
            switch key {
            case Int32(UInt8(ascii: "q")), Int32(UInt8(ascii: "Q")): return false
            case KEY_DOWN: firstRow += 1
            case KEY_UP: firstRow = max(0, firstRow - 1)
            case KEY_NPAGE: firstRow += height / 2
            case KEY_PPAGE: firstRow = max(0, firstRow - height / 2)
            default: break
            }
        }
        return stopRequested == 0
    }

    /// Which of `count` rows the user has scrolled to, given room for `room`.
    func visibleRows(of count: Int, room: Int) -> Range<Int> {
        firstRow = max(0, min(firstRow, count - max(0, room)))
        return firstRow..<min(count, firstRow + max(0, room))
    }

    func draw(_ lines: [[Styled]]) {
        werase(window)
        for (row, line) in lines.prefix(height).enumerated() {
            var column = 0
            for piece in line where column < width {
                var attributes = piece.style.bold ? curses_bold : 0
                if piece.style.dim { attributes |= curses_dim }
                if piece.style.reverse { attributes |= curses_reverse }
                if usesColours, let colour = piece.style.colour { attributes |= COLOR_PAIR(Int32(colour.rawValue)) }
                wattrset(window, attributes)
                let text = piece.text.clipped(to: width - column)
                mvwaddstr(window, Int32(row), Int32(column), text)
                column += text.columns
            }
        }
        wrefresh(window)
    }
}
