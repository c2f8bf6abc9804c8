import ProxyProtocol
import UpstreamAPI

/// One app's requests, and what it may conclude from the lines that it reads.
final class Witness {
    private struct Send {
        let payload: String
        let account: Account
        /// Sends of one lane must arrive in order; nil if the app gave that up.
        let lane: String?
        let deadline: Int
        /// The app had the outcome of all its earlier sends when it asked for this one.
        let followsOnlyOutcomes: Bool
        var reply: JSON?
    }

    private(set) var subscriptions: [SubscriptionModel] = []
    private(set) var roles: [Role] = []
    private(set) var askedToBeCutOff = false
    var streamReaders: [Int: ReaderModel] = [:]
    private unowned let app: App
    private let machine: Machine
    private let world: World
    private var lastRequest = 0
    private var awaited: [Int: (JSON) -> Void] = [:]
    private var bySub: [Int: SubscriptionModel] = [:]
    private var sends: [Send] = []
    /// The app has read all that the daemon said under earlier versions of the access rules.
    private var rulesVersion: Int

    init(app: App, machine: Machine) {
        self.app = app
        self.machine = machine
        world = machine.world
        rulesVersion = machine.rules.version
    }

    var unanswered: [Int] { awaited.keys.sorted() }
    var active: [SubscriptionModel] { subscriptions.filter { !$0.isOver } }

    /// An app that reads at once loses nothing, unless its buffer is so small that one event's lines can fill it.
    var mayOverflow: Bool {
        !app.isPrompt || machine.plan.smallestClientBuffer <= 8000
            || subscriptions.contains(where: \.wish.holdsEventsBack)
            // Live messages wait while history is read for a `since`.
            || (machine.plan.totalBuffer < 1 << 20
                && subscriptions.contains { $0.isResumed && $0.wish.kind == .channel })
    }

    /// `handle` gets the parts of a reply too.
    func ask(_ request: JSONObject, needing need: Need? = nil, then handle: @escaping (JSON) -> Void = { _ in }) {
        lastRequest += 1
        awaited[lastRequest] = { [self, version = machine.rules.version] reply in
            if let need, reply.errorCode != "bad_request" {
                let verdicts = machine.rules.verdicts(on: need, of: app.user, since: version)
                world.require(
                    verdicts.contains(reply.errorCode != "forbidden"), .accessRules,
                    "app \(app.id) got \(reply) for \(JSON.object(request))")
            }
            handle(reply)
        }
        app.write(["id": JSON(lastRequest)] + request)
    }

    func read(_ line: JSON) {
        guard let event = line["event"]?.string else {
            guard let id = line["id"]?.int, let handle = awaited[id] else {
                return world.fail(.socketProtocol, "app \(app.id) got a reply to nothing: \(line)")
            }
            if line["more"] == nil { awaited[id] = nil }
            return handle(line)
        }
        if line["sub"] == nil, let role = roles.first(where: { $0.account.name == line["server"]?.string }) {
            return role.read(event, line)
        }
        if let reader = line["sub"]?.int.flatMap({ streamReaders[$0] }) { return reader.read(line) }
        guard let subscription = line["sub"]?.int.flatMap({ bySub[$0] }), !subscription.isOver else {
            return world.fail(.socketProtocol, "app \(app.id) got an event of no subscription: \(line)")
        }
        subscription.read(line)
    }

    func role(at account: Account) -> Role? {
        if let known = roles.first(where: { $0.account === account }) { return known }
        let role = account.server.makeRole(for: app, at: account)
        if let role { roles.append(role) }
        return role
    }

    // MARK: Access rules

    /// The daemon ends such an app's connection.
    var mayHoldSomethingRevoked: Bool {
        roles.flatMap(\.holdings).contains {
            $0.state != .absent
                && machine.rules.verdicts(on: $0.need, of: app.user, since: rulesVersion).contains(false)
        }
    }

    func mayHaveGrant(for need: Need) -> Bool {
        machine.rules.verdicts(on: need, of: app.user, since: rulesVersion).contains(true)
    }

    /// The reply to a request made now shows the app where the new rules begin among its lines.
    func rulesChanged() {
        let version = machine.rules.version
        ask(["op": world.dice.chance(25) ? "status" : "ping"]) { [self] reply in
            rulesVersion = version
            checkRevocations()
            guard let shown = reply["servers"]?.array?.map({ $0["name"]?.string }) else { return }
            for account in machine.site.accounts {
                let visibility = machine.rules.visibility(of: account, to: app.user, since: version)
                world.require(
                    visibility.contains(shown.contains(account.name)), .accessRules, "app \(app.id) sees \(shown)")
            }
        }
    }

    func checkRevocations() {
        guard machine.plan.hasAccessRules else { return }
        for model in active where model.sub != nil && !mayHaveGrant(for: model.wish.need) {
            world.fail(.accessRules, "\(model.label) outlasts its grant")
        }
        for holding in roles.flatMap(\.holdings) where holding.state == .held && !mayHaveGrant(for: holding.need) {
            world.fail(.accessRules, "app \(app.id) keeps \(holding.name) without the grant")
        }
    }

    // MARK: Subscriptions

    @discardableResult func subscribe(_ wish: Wish, resuming bookmark: Bookmark? = nil) -> SubscriptionModel {
        let model = SubscriptionModel(wish, resuming: bookmark, app: app, machine: machine)
        subscriptions.append(model)
        askedToBeCutOff = askedToBeCutOff || wish.disconnectsOnOverflow
        var request: JSONObject = ["op": "subscribe"] + wish.request
        request["since"] = bookmark.map { JSON($0.cursor) }
        ask(request, needing: wish.need) { [self] reply in
            guard let sub = reply["sub"]?.int else { return model.failed(reply["error"]) }
            world.require(bySub.updateValue(model, forKey: sub) == nil, .socketProtocol, "sub \(sub) is used twice")
            model.sub = sub
        }
        return model
    }

    func unsubscribe(_ model: SubscriptionModel) {
        guard let sub = model.sub, !model.isLeaving else { return }
        model.isLeaving = true
        ask(["op": "unsubscribe", "sub": JSON(sub)]) { [self] reply in
            world.require(reply["ok"]?.bool == true || model.isOver, .socketProtocol, "unsubscribe: \(reply)")
            model.isOver = true
        }
    }

    /// Call it just after the daemon has heard that the account's stream broke.
    func checkNothingIsLive(on account: Account) {
        guard app.isPrompt, app.isAlive, machine.isRunning else { return }
        for model in active where model.wish.account === account && model.liveSince ?? .max < world.now - 2 {
            world.fail(.oldDataSaysSo, "\(model.label) is still live after a cut")
        }
    }

    /// A `get` of MERGE items.
    func get(_ wish: Wish) {
        let sessionStart = machine.sessionStart(of: wish.account)
        let request: JSONObject = [
            "op": "get", "server": JSON(wish.account.name), "items": JSON(wish.names), "fields": JSON(wish.fields),
        ]
        ask(request, needing: Need(account: wish.account, grant: "subscribe", names: wish.names)) { [self] reply in
            guard let updates = reply["updates"]?.array else { return }
            world.count("get")
            world.require(updates.count == wish.names.count, .asIfAlone, "a get of \(wish.names) gave \(reply)")
            for update in updates {
                let topic = wish.topics.first { $0.name == update["item"]?.string }
                let values = wish.fields.map { update["fields"]?[$0]?.string }
                let state = topic?.firstState(
                    from: topic?.latest(at: sessionStart - 1) ?? 0, with: values, of: wish.fields)
                world.require(state != nil, .oldDataSaysSo, "a get gave a lost session's values: \(reply)")
            }
        }
    }

    // MARK: Sends

    func send(to account: Account, options: JSONObject, then handle: @escaping (JSON) -> Void = { _ in }) {
        let index = sends.count
        let payload = "send-\(app.id)-\(index)" + (world.dice.chance(8) ? "!" : "")
        let isOrdered = options["sequence"]?.string != "UNORDERED_MESSAGES" && options["fireAndForget"] == nil
        let lane = "\(account.name) \(options["sequence"]?.string ?? "")"
        let deadline = options["timeout"]?.int.map { machine.clock.time(of: machine.now + .seconds($0)) } ?? .max
        sends.append(
            Send(
                payload: payload, account: account, lane: isOrdered ? lane : nil, deadline: deadline,
                followsOnlyOutcomes: sends.allSatisfy { $0.reply != nil }))
        let need = Need(account: account, grant: "send", names: options["channel"]?.string.map { [$0] })
        ask(["op": "send", "server": JSON(account.name), "data": JSON(payload)] + options, needing: need) {
            [self] reply in
            sends[index].reply = reply
            world.count("send: " + (reply["error"]?["code"]?.string ?? "ok"))
            checkOutcome(of: sends[index], isFinal: false)
            handle(reply)
        }
    }

    /// Call it once nothing is under way any more.
    func checkSends() {
        var latest: [String: (receipt: Server.Receipt, isAcknowledged: Bool)] = [:]
        for send in sends {
            checkOutcome(of: send, isFinal: true)
            world.require(
                !send.followsOnlyOutcomes || !send.account.server.heldForMissingSend.contains(send.payload),
                .keepsTrying, "\(send.payload) waited for a send that had been given up")
            guard let lane = send.lane, let receipt = send.account.server.receipts[send.payload],
                let position = receipt.position
            else { continue }
            // What was written to a connection that was then given up can arrive at any time.
            if let earlier = latest[lane], earlier.isAcknowledged || earlier.receipt.session == receipt.session {
                world.require(
                    earlier.receipt.position ?? 0 < position, .sendTellsTruth, "\(send.payload) overtook an earlier one"
                )
            }
            latest[lane] = (receipt, send.reply?["ok"]?.bool == true && send.reply?["acknowledged"]?.bool != false)
        }
    }

    private func checkOutcome(of send: Send, isFinal: Bool) {
        guard let reply = send.reply else { return }
        let receipt = send.account.server.receipts[send.payload]
        let isTrue: Bool
        switch reply["error"]?["code"]?.string {
        case nil where reply["acknowledged"]?.bool == false:
            isTrue = receipt != nil || !isFinal || !machine.plan.faults.isEmpty
        case nil: isTrue = receipt?.position != nil && reply["response"]?.string ?? send.payload == send.payload
        case "not_connected", "timeout", "session_limit", "limit", "forbidden": isTrue = receipt == nil
        case "refused": isTrue = receipt?.position == nil
        case "outcome_unknown": isTrue = !machine.plan.faults.isEmpty || world.now >= send.deadline
        default: isTrue = false
        }
        world.require(
            isTrue, .sendTellsTruth, "\(send.payload) got \(reply); the server has \(String(describing: receipt))")
    }
}
