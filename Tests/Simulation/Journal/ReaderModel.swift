import ProxyProtocol

/// One `subscribe` with `stream`, checked line by line against the servers' truth and against all other readers.
final class ReaderModel {
    let stream: StreamModel
    let consumer: StreamModel.Consumer?
    let app: App
    private(set) var state = "pending"
    private let world: World
    private let ackRate: Int
    private let firstProcess: Int
    private var sub: Int?
    private var hasLeft = false
    private var line = JSON.null
    private var place: (cursor: String, run: Int, number: Int)?
    /// The number of the topic's event that each MERGE item or COMMAND row shows.
    private var table: [String: Int] = [:]
    private var lastEvents: [String: Int] = [:]
    /// The topics that have had a gap since their last event.
    private var holes: Set<String> = []
    /// A hand-over has lost events that this reader had before they were on disk.
    private var isAdrift = false

    init(of stream: StreamModel, as consumer: StreamModel.Consumer?, from start: JSONObject, app: App, world: World) {
        (self.stream, self.consumer, self.app, self.world) = (stream, consumer, app, world)
        firstProcess = stream.wish.account.server.site.processes
        ackRate = world.dice.pick([5, 40, 100])
        var request: JSONObject = ["op": "subscribe", "stream": JSON(stream.name)] + start
        request["consumer"] = consumer.map { JSON($0.name) }
        app.witness.ask(request) { [self] reply in
            guard let sub = reply["sub"]?.int else {
                (line, hasLeft) = (reply, true)
                return require(["disk", "in_use"].contains(reply.errorCode), "it is refused")
            }
            self.sub = sub
            app.witness.streamReaders[sub] = self
        }
    }

    var isActive: Bool { app.isAlive && !hasLeft }

    func leave() {
        guard let sub, isActive else { return }
        hasLeft = true
        app.witness.ask(["op": "unsubscribe", "sub": JSON(sub)])
    }

    func read(_ line: JSON) {
        self.line = line
        state = line["state"]?.string ?? state
        guard let cursor = line["cursor"]?.string else {
            hasLeft = hasLeft || state == "failed"
            return require(line.errorCode == "disk", "no cursor")
        }
        let numbers = cursor.split(separator: ".").compactMap { Int($0) }
        guard numbers.count == 2 else { return require(false, "no cursor of a stream") }
        let (previous, run, number) = (place, numbers[0], numbers[1])
        place = (cursor, run, number)
        if let previous, consumer == nil, cursor != previous.cursor, number <= previous.number {
            isAdrift = isAdrift || stream.wish.account.server.site.processes > firstProcess
        }
        guard !isAdrift else { return }
        if line["reason"] == "expired", previous == nil || stream.mayExpire {
            require(stream.mayExpire, "events have expired early")
            (table, holes) = ([:], Set(stream.wish.names))
        } else if let previous {
            apply(isEvent: cursor != previous.cursor)
            guard cursor != previous.cursor else { return }
            // A stream's first event is not repeated if it says `pending`, as the start has.
            let isNext = number == previous.number + 1 || (previous.number, number) == (0, 2)
            require(isNext && run >= previous.run, "it follows \(previous.cursor)")
            compareWithOthers(cursor, number)
        } else {
            // After word of a bad disk, the first line with a cursor is already part of the state.
            apply(isEvent: false)
            if let consumer { checkStart(of: consumer, at: number) }
        }
        if let consumer, !hasLeft, world.dice.chance(ackRate) { acknowledge(cursor, number, as: consumer) }
    }

    /// What it has yet to read of all that has happened.
    var arrears: String? {
        guard isActive, !isAdrift else { return nil }
        guard state == "live" else { return "\(label) is \(state)" }
        if let last = stream.durable.keys.max(), place?.number ?? 0 < last { return "\(label) lacks event \(last)" }
        var truth: [String: Int] = [:]
        for topic in stream.wish.topics {
            switch topic.kind {
            case .merge: truth[topic.name] = topic.latest
            case .command: for key in Topic.keys { truth["\(topic.name) \(key)"] = topic.row(key, at: topic.latest) }
            case .distinct, .raw, .channel:
                guard let last = lastEvents[topic.name], last < topic.latest, !holes.contains(topic.name) else { break }
                return "\(label) has \(topic.name) up to \(last), not \(topic.latest)"
            }
        }
        return table == truth ? nil : "\(label) has the table \(table), not \(truth)"
    }

    private var label: String { "app \(app.id) sub \(sub ?? 0) (\(consumer?.name ?? "a reader") of \(stream.name))" }

    private func require(_ holds: Bool, _ complaint: @autoclosure () -> String) {
        world.require(holds, .journal, "\(complaint()): \(label) read \(line)")
    }

    // MARK: The servers' truth

    private func apply(isEvent: Bool) {
        let (wish, name) = (stream.wish, (line["item"] ?? line["channel"])?.string)
        if line["event"] == "gap" { return holes.formUnion(name.map { [$0] } ?? wish.names) }
        guard let topic = wish.topics.first(where: { $0.name == name }) else { return }
        let row = line["key"]?.string.map { "\(topic.name) \($0)" } ?? topic.name
        switch line["event"]?.string {
        case "snapshot-clear": table = table.filter { !$0.key.hasPrefix(topic.name + " ") }
        case "update" where line["command"] == "DELETE": table[row] = nil
        case "update":
            let fields = wish.fields.filter { $0 != "command" }
            guard let number = line["fields"]?["n"]?.string.flatMap({ Int($0) }), number <= topic.latest,
                topic.events[number].values(of: fields) == fields.map({ line["fields"]?[$0]?.string })
            else { return require(false, "no event had these values") }
            guard topic.kind == .merge || topic.kind == .command else { return advance(topic, to: number) }
            require(!isEvent || number >= table[row] ?? 0, "an older state follows \(table[row] ?? 0)")
            table[row] = number
        case "message":
            guard let number = topic.events.lastIndex(where: { $0["data"] == line["data"]?.string }) else {
                return require(false, "no such message was published")
            }
            advance(topic, to: number)
        default: break
        }
    }

    private func advance(_ topic: Topic, to number: Int) {
        let hasGap = holes.remove(topic.name) != nil
        guard let last = lastEvents.updateValue(number, forKey: topic.name) else { return }
        require(hasGap ? number > last : number == last + 1, "event \(number) follows \(last)")
    }

    // MARK: Other readers

    /// They started elsewhere, so equal tables also show that the state at each start was right.
    private func compareWithOthers(_ cursor: String, _ number: Int) {
        let content = ["event", "item", "time", "fields", "command", "data", "state", "reason"].map { line[$0] }
        let entry = StreamModel.Entry(content: content, table: table)
        if let known = stream.entries.updateValue(entry, forKey: cursor) {
            require(known.content == content, "the cursor has also named \(known.content.compactMap(\.self))")
            require(known.table == table, "its table is \(table), and another reader's was \(known.table)")
        }
        guard consumer != nil else { return }
        let known = stream.durable.updateValue((cursor, line["event"] != "subscription"), forKey: number)
        require(known?.cursor ?? cursor == cursor, "\(known?.cursor ?? ""), which a consumer had, is lost")
    }

    // MARK: Consumers

    private func checkStart(of consumer: StreamModel.Consumer, at number: Int) {
        require(number >= consumer.lastAnswered, "it starts before its ack of \(consumer.lastAnswered)")
        guard let acked = consumer.lastSent ?? (stream.mayExpire ? nil : 0) else { return }
        let skips = stream.durable.contains { $0.key > acked && $0.key <= number && $0.value.needsAck }
        require(!skips, "it skips events after its ack of \(acked)")
    }

    private func acknowledge(_ cursor: String, _ number: Int, as consumer: StreamModel.Consumer) {
        consumer.lastSent = max(consumer.lastSent ?? 0, number)
        app.witness.ask(["op": "ack", "sub": JSON(sub ?? 0), "cursor": JSON(cursor)]) { [self] reply in
            guard let code = reply.errorCode else {
                consumer.lastAnswered = max(consumer.lastAnswered, number)
                return
            }
            require(code == "disk" || state == "failed", "its ack of \(cursor) got \(reply)")
        }
    }
}
