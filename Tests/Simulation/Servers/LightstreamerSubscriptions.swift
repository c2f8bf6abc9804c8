/// The subscriptions of one TLCP session, with those that its adapter is still handling.
final class LightstreamerSubscriptions {
    var dropsNextEvent = false
    private unowned let session: LightstreamerSession
    private var tables: [LightstreamerTable] = []
    private var withAdapter: Set<String> = []
    private var deleted: Set<String> = []

    init(session: LightstreamerSession) { self.session = session }

    var topics: [Topic] { tables.flatMap(\.items) }

    var needlessStream: String? {
        let streams = tables.flatMap { table in
            table.mergeKind.map { kind in table.items.map { "\($0.name) \(kind)" } } ?? []
        }
        return streams.first { stream in streams.count { $0 == stream } > 1 }.map { "\($0) is streamed twice" }
    }

    func distribute(_ topic: Topic) {
        let drops = dropsNextEvent && session.world.isTroubled && (topic.kind == .raw || topic.kind == .distinct)
        if drops { (dropsNextEvent, topic.hasHoles) = (false, true) }
        for table in tables { table.distribute(topic, dropping: drops) }
    }

    func add(_ request: [String: String], then answer: @escaping (LightstreamerServer.Answer) -> Void) {
        let number = request["LS_subId"] ?? ""
        guard table(for: request) == nil else { return answer(.done) }
        guard request["LS_requested_buffer_size"] != "unlimited" else { return answer(.refused(65)) }
        guard withAdapter.insert(number).inserted else {
            session.world.count("repeated add")
            return answer(.internalError)
        }
        session.account.subscribeRequests += 1
        session.world.after(session.server.adapter.handlingTime()) { [self, session] in
            withAdapter.remove(number)
            answer(.init(refusal: session.isOver ? 20 : begin(request)))
        }
    }

    /// Returns the code of a refusal.
    func delete(_ request: [String: String]) -> Int? {
        deleted.insert(request["LS_subId"] ?? "")
        guard let table = table(for: request) else { return 19 }
        table.isDeleted = true
        tables.removeAll { $0 === table }
        session.emit("UNSUB,\(table.number)")
        return nil
    }

    /// Returns the code of a refusal.
    func reconfigure(_ request: [String: String]) -> Int? {
        guard let table = table(for: request) else { return 19 }
        guard table.frequency != "unfiltered" else { return 13 }
        table.setFrequency(request["LS_requested_max_frequency"])
        return nil
    }

    func removeAll() {
        for table in tables { table.isDeleted = true }
        tables = []
    }

    private func table(for request: [String: String]) -> LightstreamerTable? {
        tables.first { $0.number == request["LS_subId"] }
    }

    private func begin(_ request: [String: String]) -> Int? {
        let (server, account) = (session.server, session.account)
        let names = (request["LS_group"] ?? "").split(separator: " ").map(String.init)
        let fields = (request["LS_schema"] ?? "").split(separator: " ").map(String.init)
        let items = names.compactMap(
            request["LS_data_adapter"] == LightstreamerPush.adapter ? server.push.item : server.topic)
        guard items.count == names.count else { return 21 }
        guard !fields.contains("bad") else { return 23 }
        let refusals = items.compactMap(server.refusal(ofSubscriptionTo:))
        if let refusal = refusals.first { return refusal == .curable ? 66 : server.dice.pick([21, -3]) }
        let isCapped = items.contains { $0.frequencyCap != nil }
        guard !isCapped || request["LS_requested_max_frequency"] != "unfiltered" else { return 26 }
        // No client can prevent an `add` from an abandoned connection from arriving after its `delete`.
        let counted = tables.count { !deleted.contains($0.number) }
        guard deleted.contains(request["LS_subId"] ?? "") || counted < account.feedLimit ?? .max else {
            session.world.fail(.asIfAlone, "\(account.name) asks for more subscriptions than its account allows")
            return -1
        }
        let table = LightstreamerTable(request, items: items, fields: fields, session: session)
        tables.append(table)
        table.begin(request)
        return nil
    }
}
