import ProxyProtocol

/// An app that enters Ably presence. Each of its holdings is named "CHANNEL MEMBER".
final class MemberRole: Role {
    private var requests = 0
    /// The data of each holding's latest accepted request.
    private var acceptedData: [String: Int] = [:]
    private var stale: Set<String> = []
    /// Others took the account's last channel while its daemon was cut off from the leader.
    private var crowdedOut: Set<String> = []
    /// The data of requests that the daemon called unsent.
    private var unsent: [String] = []
    private let ably: AblyServer

    init(app: App, account: Account, ably: AblyServer) {
        self.ably = ably
        super.init(app: app, account: account)
    }

    private var identity: String? { account.settings["clientId"]?.string }

    override func act() {
        let channel = dice.pick(["prs:room", "prs:room", "prs:room", "news"])
        // A connection with an identity may speak for no other.
        let member = dice.chance(identity == nil ? 50 : 95) ? "bot" : "aide"
        switch dice.roll(0...9) {
        case 0: list(channel) { _ in }
        case 1...4 where !holdings.isEmpty:
            let parts = dice.pick(holdings).name.split(separator: " ").map(String.init)
            change("leave", parts[1], on: parts[0])
        default: change(dice.pick(["enter", "enter", "enter", "update", "leave"]), member, on: channel)
        }
    }

    override func probe() {
        guard let holding = holdings.first(where: { owns($0.name) }),
            let topic = ably.topic(holding.need.names?[0] ?? "")
        else { return }
        list(topic.name) { [self] reply in
            let listed = reply["members"]?.array?.map { Topic.memberKey(in: $0) }.sorted()
            let isRight = listed == topic.members.keys.sorted() || reply.errorCode == "forbidden"
            require(isRight, .presence, "the members are \(topic.members.keys.sorted()), and get gave \(reply)")
        }
    }

    override func read(_ event: String, _ line: JSON) {
        guard event == "membership" else { return super.read(event, line) }
        let channel = line["channel"]?.string ?? ""
        let name = "\(channel) \(line["member"]?.string ?? "")"
        require(mayHold(name), .accessRules, "it has no such member: \(line)")
        require(!site.plan.faults.isEmpty, .presence, "nothing went wrong, and it read \(line)")
        world.count("membership: \(line["state"]?.string ?? "")")
        if line["state"] == "stale" { stale.insert(name) } else { stale.remove(name) }
        if line["state"] != "stale" { crowdedOut.remove(name) }
        if line["error"]?["code"] == "limit", account.feedLimit != nil, site.plan.cutsMembersOff {
            crowdedOut.insert(name)
        }
        guard line["state"] == "failed" else { return }
        let hasRestartedWithOtherSettings = account.settings["caFile"] != nil && site.processes > 1
        require(
            ably.topic(channel)?.wasRevoked == true || hasRestartedWithOtherSettings, .presence,
            "nothing was refused, and it read \(line)")
        holding(name)?.lose()
    }

    override func owns(_ name: String) -> Bool {
        super.owns(name) && !(crowdedOut.contains(name) && stale.contains(name))
    }

    override var arrears: String? {
        for holding in holdings where owns(holding.name) {
            guard let data = ably.ownMembers(of: account)[holding.name] else { return "\(holding.name) is not present" }
            if stale.contains(holding.name) { return "\(holding.name) is stale" }
            let parts = data.split(separator: "-")
            guard parts[1] == "\(app.id)", Int(parts[3]) ?? 0 < acceptedData[holding.name] ?? 0 else { continue }
            return "\(holding.name) has the old data \(data)"
        }
        return nil
    }

    override func checkOutcomes() {
        for data in unsent {
            require(ably.receipts[data] == nil, .sendTellsTruth, "\(data) was called unsent, and arrived")
        }
    }

    private func list(_ channel: String, then: @escaping (JSON) -> Void) {
        let need = Need(account: account, grant: "subscribe", names: [channel])
        ask("presence", ["channel": JSON(channel), "action": "get"], needing: need, then: then)
    }

    private func change(_ action: String, _ member: String, on channel: String) {
        requests += 1
        let (number, data) = (requests, "member-\(app.id)-\(account.name)-\(requests)")
        let holding = holding("\(channel) \(member)", grant: "send", on: [channel])
        var request: JSONObject = ["channel": JSON(channel), "action": JSON(action), "data": JSON(data)]
        if member != identity || dice.chance(50) { request["member"] = JSON(member) }
        if dice.chance(20) { request["timeout"] = JSON(dice.pick([1, 5])) }
        let (version, settle) = (site.rules.version, holding.ask(at: world.now))
        // A leave is forbidden too if the member is another app's.
        ask("presence", request, needing: action == "leave" ? nil : holding.need) { [self] reply in
            let code = reply.errorCode
            switch code {
            case nil: require(action == "leave" || ably.receipts[data] != nil, .presence, "\(data) never arrived")
            case "not_connected", "timeout", "session_limit", "forbidden": unsent.append(data)
            case "limit": require(account.feedLimit != nil, .presence, "\(action) got \(reply)")
            default: require(code == "refused" || code == "outcome_unknown", .presence, "\(action) got \(reply)")
            }
            guard action == "leave" else {
                if code == nil { acceptedData[holding.name] = max(number, acceptedData[holding.name] ?? 0) }
                if code == nil { stale.remove(holding.name) }
                return settle(code == nil ? .held : code == "outcome_unknown" ? .unknown : nil)
            }
            // A leave that reaches the upstream gives the member up, whatever becomes of its frame.
            settle(code == "forbidden" || code == "session_limit" ? nil : .absent)
            let verdicts = site.rules.verdicts(on: holding.need, of: app.user, since: version)
            require(code == "forbidden" || verdicts.contains(true), .accessRules, "a leave without the grant: \(reply)")
            let isOwn = holding.state == .held && !verdicts.contains(false)
            require(code != "forbidden" || !isOwn, .presence, "it may not remove its own member: \(reply)")
        }
    }
}
