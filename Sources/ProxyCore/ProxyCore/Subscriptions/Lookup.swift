import ProxyProtocol
import UpstreamAPI

/// One `get`: a demand that lasts until the current values are known.
final class Lookup: DemandListener {
    private static let mostNamedItems = 20

    private let responder: Responder
    private let demand: Demand
    private let options: SubscriptionOptions
    private let allowsStale: Bool
    private var timer: Timer?
    private var unreadyItems: Set<ObjectIdentifier> = []
    private var hasBegun = false
    private var isAnswering = false

    init(demand: Demand, options: SubscriptionOptions, allowsStale: Bool, timeout: Duration, responder: Responder) {
        self.demand = demand
        self.options = options
        self.allowsStale = allowsStale
        self.responder = responder
        responder.client.lookups[demand.number] = self
        timer = demand.server.environment.after(timeout) { [self] in
            demand.fail(demand.server.status.isFlowing ? silence : notConnected)
        }
    }

    func end() {
        timer.take()?.cancel()
        demand.end()
        responder.client.lookups[demand.number] = nil
    }

    func cancel(_ error: ProxyError) { demand.fail(error) }

    func demandChanged() {
        let isHopeless =
            switch demand.state {
            case .pending: !demand.server.status.isFlowing && !demand.server.isMakingFirstAttempt
            case .stale where hasBegun && !demand.hasAllItems: !demand.server.status.isFlowing
            case .stale: !allowsStale || (!unreadyItems.isEmpty && !demand.server.status.isFlowing)
            case .live, .failed: false
            }
        if isHopeless { demand.fail(notConnected) }
    }

    func begin(_ bindings: [Binding], isResuming: Bool) {
        hasBegun = true
        for binding in bindings { binding.source.listen(binding) }
        unreadyItems = Set(demand.bindings.filter { !$0.source.isReady }.map(ObjectIdentifier.init))
        demandChanged()
        answerIfReady()
    }

    func sourceBecameReady(_ binding: Binding) {
        unreadyItems.remove(ObjectIdentifier(binding))
        answerIfReady()
    }

    func observe(_ event: SourceEvent, through binding: Binding) {}
    func announce(_ gap: Gap) {}

    func demandFailed(_ error: ProxyError) {
        end()
        responder.fail(error)
    }

    private var notConnected: ProxyError {
        let advice = demand.hasStarted && !allowsStale ? "; \"allowStale\":true gives the last known values" : ""
        return explained(.notConnected, "has no current data", advice: advice)
    }

    private var silence: ProxyError {
        let missing = itemsWithoutValue
        guard !missing.isEmpty else { return explained(.timeout, "sent no values in time") }
        let named = missing.prefix(Self.mostNamedItems).map(\.quoted).joined(separator: ", ")
        let rest = missing.count > Self.mostNamedItems ? " and \(missing.count - Self.mostNamedItems) more" : ""
        return explained(.timeout, "sent no value in time for \(named)\(rest)")
    }

    private var itemsWithoutValue: [String] {
        guard let table = demand.table else { return [] }
        guard let names = table.items.list else {
            return demand.bindings.filter { !$0.source.isReady }.map(\.source.name)
        }
        // Until all its feeds are confirmed the demand has no bindings, though some items may have their values.
        let ready = Set(
            demand.uses.flatMap { use in
                (use.items ?? []).filter { use.feed.source($0.position)?.isReady == true }.map(\.rank)
            })
        return names.indices.filter { !ready.contains($0) }.map { names[$0].text }
    }

    private func explained(_ code: ErrorCode, _ problem: String, advice: String = "") -> ProxyError {
        let cause = demand.error.map { " (\($0.message))" } ?? ""
        return ProxyError(
            code, "\(demand.server.name.quoted) \(problem)\(cause)\(advice)", upstream: demand.error?.upstream)
    }

    private func answerIfReady() {
        guard unreadyItems.isEmpty, demand.hasAllItems, !demand.isOver, !isAnswering else { return }
        isAnswering = true
        guard let table = demand.table else {
            // The members that are present come right behind a channel's confirmation.
            return demand.server.environment.later { [self] in answerForChannel() }
        }
        let secondLevel = demand.scope.secondLevel?.fields ?? []
        let names = table.fields.labels(count: demand.bindings.first?.map.count ?? 0, secondLevel: secondLevel)
        answer(["updates": demand.bindings.lazy.flatMap { self.updates(of: $0, names: names) }.map(\.continuation)])
    }

    private func updates(of binding: Binding, names: [String]) -> AnySequence<JSONObject> {
        func describe(_ row: FieldRow, time: Int) -> JSONObject {
            let fields = JSONObject(zip(names, binding.map).map { ($0, JSON(row.text($1))) })
            return ["item": .string(binding.source.name), "time": JSON(time), "fields": .object(fields)]
        }
        switch binding.source {
        case let source as MergeSource:
            return AnySequence(source.row.map { [describe($0, time: source.lastTime ?? 0)] } ?? [])
        case let source as CommandSource:
            return AnySequence(
                source.snapshot.lazy.map {
                    describe(source.addition(of: $0, isSnapshot: true).row, time: $0.time) + [
                        "key": .string($0.key.text)
                    ]
                })
        case let source as EventSource:
            return AnySequence(
                source.snapshot.suffix(options.snapshotLength ?? (options.wantsSnapshot ? source.snapshotLength : 1))
                    .compactMap {
                        event in
                        guard case .row(let row, _) = event.content else { return nil }
                        return describe(row, time: event.time) + [
                            "cursor": .string(source.cursor(event.number).description)
                        ]
                    })
        default: return AnySequence([])
        }
    }

    private func answerForChannel() {
        guard let feed = demand.uses.first?.feed, let source = feed.sources.first as? ChannelSource else { return }
        feed.recall(options.rewind ?? .count(1)) { [self] events, isComplete in
            guard !demand.isOver else { return }
            let messages = events.compactMap { event -> [UInt8]? in
                guard case .message(let message, let encoded) = event.content else { return nil }
                return options.names?.contains(ExactString(message.name ?? "")) == false ? nil : encoded
            }
            // An empty list would say that the channel has no message.
            guard isComplete || !messages.isEmpty || options.wantsPresence || allowsStale else {
                return demand.fail(explained(.refused, "did not give the channel's history, and no message is kept"))
            }
            let members = source.roster.map { source.describe($0.change, time: $0.time).continuation }
            answer(
                options.wantsPresence ? ["messages": messages, "members": members] : ["messages": messages],
                remarks: isComplete ? [:] : ["complete": false])
        }
    }

    /// Each list holds objects, as members that each follow a comma.
    private func answer(_ lists: KeyValuePairs<String, some Sequence<[UInt8]>>, remarks: JSONObject = [:]) {
        let limit = max(responder.client.limit, Limits().clientBuffer)
        let opening = responder.members(["stale": .bool(demand.state != .live)] + remarks, error: nil)
        var line = Array(opening.line.dropLast(2))
        for (name, objects) in lists {
            line += #","\#(name)":["#.utf8
            for (index, members) in objects.enumerated() {
                line += (index == 0 ? "{" : ",{").utf8
                line += members.dropFirst()
                line += "}".utf8
                guard line.count <= limit else {
                    return demand.fail(
                        ProxyError(.tooLarge, "the values are more than one reply can hold; subscribe instead"))
                }
            }
            line += "]".utf8
        }
        end()
        responder.client.sendControl(line + "}\n".utf8)
    }
}
