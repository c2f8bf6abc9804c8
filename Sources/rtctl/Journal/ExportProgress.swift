import Glibc
import ProxyProtocol

/// A line on standard error that says how far an export is. It is for a terminal that does not get the events too.
struct ExportProgress {
    static let interval = Duration.milliseconds(200)

    private let terminal: Output?
    private let span: (first: Int, last: Int)?
    private let began = Deadline.now
    private var time: Int?

    init(_ selection: StreamSelection, besides file: Output) {
        let errors = Output(descriptor: STDERR_FILENO)
        terminal = errors.isTerminal && !file.isTerminal && environment("TERM") != "dumb" ? errors : nil
        let oldest = selection.entry?["oldest"]?.int
        let first = oldest.map { max($0, selection.from?.unixMilliseconds ?? 0) }
        let until = selection.until?.unixMilliseconds ?? .max
        let last = until > Units.unixMilliseconds ? until : min(until, selection.entry?["newest"]?.int ?? until)
        span = first.flatMap { $0 < last ? ($0, last) : nil }
    }

    mutating func reached(_ line: SocketLine) throws {
        if terminal != nil { time = try line.parsed()["time"]?.int ?? time }
    }

    func show(events: Int) {
        guard let time else { return }
        let share = span.map { "\(min(max(0, 100 * (time - $0.first) / ($0.last - $0.first)), 99))%  " } ?? ""
        terminal?.overwriteLine("\(share)\(Units.count(events, "event")), up to \(Units.clock(seconds: time / 1000))")
    }

    func erase() { terminal?.overwriteLine("") }

    func summarise(events: Int) {
        terminal?.print("Exported \(Units.count(events, "event")) in \(Units.age(seconds: (.now - began).seconds)).")
        try? terminal?.flush()
    }
}
