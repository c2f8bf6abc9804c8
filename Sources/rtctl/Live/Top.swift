import Glibc
import ProxyProtocol

/// `rtctl top`: servers, the busiest items and the slowest apps.
struct Top {
    private let daemon: StandingRequest
    /// Empty while the daemon is away.
    private var answers: [DaemonLink.Answer] = []
    private var readAt = Deadline.now
    private var received = Rates<ExactString>()
    private var delivered = Rates<ExactString>()
    private var itemRates = Rates<ExactString>()

    static func run(_ invocation: Invocation) throws {
        let interval = try invocation.duration(.interval) ?? .seconds(1)
        let end = try invocation.duration(.timeout).map { Deadline.now + $0 }
        var readingsLeft = try invocation.positiveInteger(.count) ?? .max
        var top = Top(daemon: try StandingRequest(invocation, ["op": "ping"]))
        _ = try top.daemon.start()
        var due = Deadline.now
        func loop(step: Duration, _ show: (_ isNew: Bool) throws -> Bool) throws {
            while readingsLeft > 0, end.map({ Deadline.now < $0 }) ?? true {
                let isNew = due <= .now
                if isNew {
                    try top.read()
                    (due, readingsLeft) = (.now + interval, readingsLeft - 1)
                }
                guard try show(isNew), readingsLeft > 0 else { return }
                switch try top.daemon.next(until: min(due, .now + step, end ?? due), or: [invocation.output.hangUp]) {
                case .lost, .back: due = .now
                case .line, nil: break
                }
                try invocation.output.checkStillRead()
            }
        }
        guard invocation.format == .text, !invocation.has(.text) else {
            return try loop(step: interval) { isNew in
                if isNew { top.print(for: invocation) }
                return true
            }
        }
        try Screen.show { screen in
            var drawnSize = (0, 0)
            try loop(step: Screen.frameTime) { isNew in
                guard screen.readKeys() else { return false }
                guard isNew || drawnSize != (screen.width, screen.height) else { return true }
                drawnSize = (screen.width, screen.height)
                screen.draw(top.lines(width: screen.width, height: screen.height))
                return true
            }
        }
    }

    private func print(for invocation: Invocation) {
        guard invocation.format == .json else {
            return (lines(width: invocation.output.width, height: 40) + [[]]).forEach(invocation.output.print)
        }
        if answers.isEmpty { invocation.output.print(json: Notice.gap.bytes) }
        for answer in answers { invocation.output.print(json: answer.line.bytes) }
    }

    private mutating func read() throws {
        answers = []
        guard let link = daemon.link else { return }
        do {
            answers = [try link.ask(["op": "status"])]
            answers += [try link.ask(["op": "subscriptions"]), try link.ask(["op": "clients"])]
        } catch let failure as Failure {
            if failure.code != .forbidden {
                answers = []
                return try daemon.giveUpConnection(because: failure)
            }
        }
        let seconds = (Deadline.now - readAt).seconds
        readAt = .now
        received.add(servers.map { (Self.key($0), $0["received"]?.int ?? 0) }, seconds: seconds)
        delivered.add(servers.map { (Self.key($0), $0["delivered"]?.int ?? 0) }, seconds: seconds)
        itemRates.add(items.map { (Self.key($0), $0["received"]?.int ?? 0) }, seconds: seconds)
    }

    private var servers: [JSON] { answers[0].reply.list("servers") }
    private var items: [JSON] { answers.dropFirst().first?.reply.list("subscriptions") ?? [] }

    private static func key(_ entry: JSON) -> ExactString {
        ExactString(entry["name"]?.plain ?? "\(entry.string("feed")) \(entry.subject)")
    }

    private func lines(width: Int, height: Int) -> [[Styled]] {
        guard !answers.isEmpty else { return [[Styled(Notice.away.message, .red)]] }
        let sparkWidth = max(6, min(30, width - 68))
        var lines: [[Styled]] = [[Styled(Inspection.headline(answers[0].reply), bold: true)], []]
        lines += serverTable(sparkWidth).lines(width: width) + servers.flatMap(Inspection.remarks) + [[]]
        guard answers.count == 3 else {
            return lines + [[Styled("Administrators also see the busiest items and the slowest apps.", dim: true)]]
        }
        let clients = answers[2].reply.list("clients").filter { $0["subscriptions"] != 0 || $0["backlog"] != 0 }
        let room = max(2, height - lines.count - 5)
        let clientCount = min(clients.count, max(room / 3, room - items.count))
        lines.append([Styled("Busiest items", .cyan, bold: true)])
        lines += itemTable(sparkWidth, count: room - clientCount).lines(width: width)
        lines += [[], [Styled("Slowest apps", .cyan, bold: true)]]
        let ranked = clients.map { (rank: ($0["backlog"]?.int ?? 0, $0["lost"]?.int ?? 0), client: $0) }
        let slowest = ranked.sorted { $0.rank > $1.rank }.prefix(clientCount).map(\.client)
        return lines + Inspection.table(ofClients: slowest).lines(width: width)
    }

    private func serverTable(_ sparkWidth: Int) -> Table {
        let rows = servers.map { server -> [Styled] in
            let key = Self.key(server)
            return [
                Styled(server.string("name")), Styled(server.string("protocol")), Inspection.state(of: server),
                Styled(server.string("subscriptions")), Self.rate(received.latest(key)),
                Self.rate(delivered.latest(key)),
                Styled(server.string("lost"), server["lost"] == 0 ? nil : .red),
                Styled(received.sparkline(key, width: sparkWidth), .green),
            ]
        }
        return Table(
            headings: ["SERVER", "PROTOCOL", "STATE", "SUBS", "IN/S", "OUT/S", "LOST", ""], rightAligned: [3, 4, 5, 6],
            rows: rows)
    }

    private func itemTable(_ sparkWidth: Int, count: Int) -> Table {
        let ranked = items.map { (rate: itemRates.latest(Self.key($0)), entry: $0) }
        let rows = ranked.sorted { $0.rate ?? 0 > $1.rate ?? 0 }.prefix(count).map { rate, entry -> [Styled] in
            [
                Styled(entry.string("server")), Styled(entry.subject), Styled(state: entry.string("state")),
                Styled(String(entry.list("clients").count)), Self.rate(rate), Inspection.lastEvent(of: entry),
                Styled(itemRates.sparkline(Self.key(entry), width: sparkWidth), .green),
            ]
        }
        return Table(
            headings: ["SERVER", "ITEM", "STATE", "APPS", "IN/S", "AGE", ""], rightAligned: [3, 4, 5], rows: rows)
    }

    private static func rate(_ rate: Double?) -> Styled { Styled(rate.map(Units.rate) ?? "-") }
}
