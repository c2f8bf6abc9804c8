import ProxyProtocol
import UpstreamAPI

/// Plays the items and fields, or the channel, that one feed has asked for.
final class ReplayFeed {
    let id: FeedID
    private let mode: SubscriptionMode?
    private var hasSnapshot = false
    /// Positions in the recording's lists.
    private let items: [Int]
    private let fields: [Int]
    private let recording: Recording
    private var rows: [Int: (index: Int, row: FieldRow)] = [:]
    /// The snapshots that are still being sent, the next one last, and what has been played meanwhile.
    private var unsent: [(item: Int, rows: AnyIterator<FieldRow>)] = []
    private var overdue = Deque<Recording.Entry>()

    /// Refuses what the recording does not hold, as a server would.
    init(_ id: FeedID, _ request: FeedRequest, of recording: Recording) throws(ProxyError) {
        (self.id, self.recording) = (id, recording)
        switch (request, recording.subject) {
        case (.channel(let channel), .channel(let recorded)):
            try Self.check([ExactString(channel.name)], "channel", among: [recorded])
            (mode, items, fields) = (nil, [], [])
        case (.table(let table), .table(let recordedMode, _, _)):
            guard case .list(let items) = table.items, case .list(let fields) = table.fields else {
                throw ProxyError(.unsupported, "a recording has no groups or schemas; list the items and fields")
            }
            guard table.mode == recordedMode || table.mode == .raw else {
                throw ProxyError(.refused, "the recording was made in \(recordedMode.rawValue) mode; ask for that")
            }
            try Self.check(items, "item", among: recording.items.names)
            try Self.check(fields, "field", among: recording.fields.names)
            self.items = items.compactMap(recording.items.position)
            self.fields = fields.compactMap(recording.fields.position)
            (mode, hasSnapshot) = (table.mode, table.hasSnapshot)
        case (.table, .channel(let name)):
            let problem = "the recording has no items; subscribe to the channel"
            var error = ProxyError(.unsupported, "\(problem) \(name.text.quoted)")
            error.discretion = ProxyError.Discretion(names: [name.text], message: problem)
            throw error
        case (.channel, .table):
            throw ProxyError(.unsupported, "the recording has no channel; subscribe to items and fields")
        }
    }

    private static func check(_ wanted: [ExactString], _ kind: String, among known: [ExactString]) throws(ProxyError) {
        let recorded = Set(known)
        guard let missing = wanted.first(where: { !recorded.contains($0) }) else { return }
        let (problem, hints) = ("the recording has no \(kind) \(missing.text.quoted)", known.prefix(20).map(\.text))
        var error = ProxyError(.refused, "\(problem); \(Suggestion.advice(for: missing.text, among: hints))")
        guard kind != "field" else { throw error }
        let isOnlyName = wanted.count == 1
        error.discretion = ProxyError.Discretion(
            names: hints + [missing.text],
            message: isOnlyName ? problem : "the recording lacks an item that was asked for")
        throw error
    }

    var isCatchingUp: Bool { !unsent.isEmpty || !overdue.isEmpty }

    /// `catchUp` sends the snapshot.
    func confirm(with state: PlayedState, to context: any UpstreamContext) {
        stop()
        guard let mode else {
            context.report(.confirmed(shape: nil), of: id)
            for member in state.members { context.report(.presence(member), of: id) }
            return
        }
        var shape = TableShape(itemCount: items.count, fieldCount: fields.count)
        if mode == .command {
            shape.keyField = recording.keyField.flatMap(fields.firstIndex)
            shape.commandField = recording.commandField.flatMap(fields.firstIndex)
        }
        context.report(.confirmed(shape: shape), of: id)
        for (index, item) in items.enumerated() { rows[item] = (index, FieldRow(fieldCount: fields.count)) }
        if mode != .raw { unsent = items.reversed().map { ($0, state.snapshot(of: $0)) } }
    }

    func stop() { (unsent, overdue) = ([], Deque()) }

    /// Sends one row of the snapshot or, after that, one entry that has had to wait for it.
    func catchUp(to context: any UpstreamContext) {
        guard let item = unsent.last?.item else {
            if let entry = overdue.popFirst() { deliver(entry, to: context) }
            return
        }
        // Without a snapshot the row still takes the state, so that the first update has all fields.
        if let values = unsent[unsent.count - 1].rows.next() {
            return update(item, values, to: hasSnapshot ? context : nil)
        }
        unsent.removeLast()
        if mode != .merge, let index = rows[item]?.index { context.report(.snapshotEnded(item: index), of: id) }
    }

    func play(_ entry: Recording.Entry, to context: any UpstreamContext) {
        if isCatchingUp { overdue.append(entry) } else { deliver(entry, to: context) }
    }

    /// How many entries wait for the snapshot.
    var overdueCount: Int { overdue.count }

    private func deliver(_ entry: Recording.Entry, to context: any UpstreamContext) {
        switch entry {
        // The events of a DISTINCT snapshot are old, and must not be delivered as live ones.
        case .update(_, _, isSnapshot: true) where mode == .distinct: break
        case .update(let item, let values, _): update(item, values, to: context)
        case .snapshotClear(let item):
            if let index = rows[item]?.index { context.report(.snapshotCleared(item: index), of: id) }
        case .message(let message): if mode == nil { context.report(.message(message), of: id) }
        case .presence(let change): if mode == nil { context.report(.presence(change), of: id) }
        case .gap(let lost): context.report(.gap(.upstream, lost: lost, item: nil), of: id)
        case .damaged: context.report(.gap(.upstream, lost: nil, item: nil), of: id)
        case .snapshotEnd, .presenceClear, .flow, .ignored: break
        }
    }

    /// Removes the rows and members of one round of a loop, before the next round adds them again.
    func clear(_ state: PlayedState, to context: any UpstreamContext) {
        if mode == .command { for item in items { play(.snapshotClear(item: item), to: context) } }
        for var member in state.members {
            member.action = .leave
            play(.presence(member), to: context)
        }
    }

    private func update(_ item: Int, _ values: FieldRow, to context: (any UpstreamContext)?) {
        guard let (index, row) = rows[item] else { return }
        row.beginUpdate()
        for (position, field) in fields.enumerated() where values.isChanged(field) {
            row.set(position, from: values, field)
        }
        context?.update(id, item: index, row: row)
    }
}
