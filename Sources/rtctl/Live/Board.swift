import ProxyProtocol
import RTProxyClient

/// `rtctl subscribe --table`: a price board that updates in place.
struct Board {
    private let title: String
    private var rows: BoardRows
    private var subscription: JSON = ["state": "pending"]
    private var events = 0
    private var gaps = 0
    private var lastGap = ""
    private var rowError: String?

    static func show(_ reader: EventReader, title: String, rows: BoardRows) throws {
        var board = Board(title: title, rows: rows)
        try Screen.show { screen in
            var scanner = JSONScanner()
            var nextFrame = Deadline.now
            while true {
                switch try reader.next(until: nextFrame) {
                case .event(let line): try line.scan(with: &scanner) { board.apply($0) }
                case .finished: return
                case .quiet:
                    guard screen.readKeys() else { return }
                    board.draw(on: screen)
                    nextFrame = .now + Screen.frameTime
                }
            }
        }
    }

    private mutating func apply(_ event: JSONView) {
        let kind = event["event"]?.text
        guard kind == "update" || kind == "message" else { return apply(notice: event.json) }
        events += 1
        rows.apply(event, now: .now)
    }

    private mutating func apply(notice event: JSON) {
        switch event.string("event") {
        case "snapshot-clear" where event["channel"] == nil: rows.clear(item: event.subject)
        case "subscription": subscription = event
        case "row-error": rowError = EventPrinter.note(on: event)
        case "gap":
            gaps += 1
            lastGap =
                "\(TimeColumn.local.text(event["time"]?.int ?? Units.unixMilliseconds)): \(EventPrinter.note(on: event))"
        default: break
        }
    }

    private func draw(on screen: Screen) {
        let state = subscription.string("state")
        let counts = Styled("  \(Units.count(events, "update"))  (q quits)", dim: true)
        var lines: [[Styled]] = [[Styled(state: state), "  ", Styled(title, bold: true), counts]]
        let note = EventPrinter.note(on: subscription)
        if !note.isEmpty { lines.append([Styled(note, .yellow)]) }
        if gaps > 0 { lines.append([Styled("\(Units.count(gaps, "gap")), the last at \(lastGap)", .red)]) }
        if let rowError { lines.append([Styled(rowError, .red)]) }
        lines.append([])
        let room = screen.height - lines.count - 1
        let range = screen.visibleRows(of: rows.count, room: rows.count > room ? room - 1 : room)
        lines += rows.table(rows: range, isStale: state != "live", now: .now).lines(width: screen.width)
        if range.count < rows.count {
            let position = "rows \(range.lowerBound + 1) to \(range.upperBound) of \(rows.count); arrow keys scroll"
            lines.append([Styled(position, dim: true)])
        }
        screen.draw(lines)
    }
}
