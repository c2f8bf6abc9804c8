import ProxyProtocol

/// An app that manages Lightstreamer push notifications.
final class PushRole: Role {
    private var requests = 0
    /// The latest status that it has heard of each device and push subscription.
    private var statuses: [String: String] = [:]
    /// The devices that it has registered.
    private var devices: [String] = []
    /// The formats of requests that the daemon called unsent.
    private var unsent: [String] = []
    private let push: LightstreamerPush

    init(app: App, account: Account, push: LightstreamerPush) {
        self.push = push
        super.init(app: app, account: account)
    }

    override func act() {
        let token = "\(account.name)\(dice.pick([1, 1, 2]))-\(World.secret)"
        let device = LightstreamerPush.deviceID(for: token)
        let known = dice.pickIfAny(push.subscriptions(of: device))
        switch (dice.roll(0...11), known) {
        case (0...1, _): watch()
        case (2, _): register(token)
        case _ where !push.isRegistered(device) && dice.chance(90): register(token)
        case (3...4, let id?): modify(id, on: device)
        case (5...6, let id?): unsubscribe(id, on: device)
        case (7, _): list(device) { _ in }
        case (8, _): request("mpn.resetBadge", on: device, [:], needing: need("send")) { _ in }
        case (9, _) where dice.chance(40):
            request("mpn.unsubscribe", on: device, ["filter": dice.pick(["ALL", "TRIGGERED"])], needing: nil) {
                [self] in
                require(($0.errorCode == "forbidden") == (app.user.id != 0), .accessRules, "a filter got \($0)")
            }
        default: subscribe(on: device)
        }
    }

    override func probe() {
        guard let device = devices.first else { return }
        list(device) { [self] reply in
            let listed = reply["subscriptions"]?.array?.map { entry in
                ["subscriptionId", "status", "notificationFormat"].map { entry[$0]?.string }
            }
            let truth = push.subscriptions(of: device).sorted().map { [$0, push.status(of: $0), push.format(of: $0)] }
            require(listed == truth || reply.errorCode == "forbidden", .push, "the server has \(truth), not \(reply)")
        }
    }

    override func read(_ event: String, _ line: JSON) {
        guard event == "mpn" else { return super.read(event, line) }
        require(mayHold("watch") || mayHold("register"), .accessRules, "it does not watch, and read \(line)")
        let (id, status) = ((line["subscriptionId"] ?? line["deviceId"])?.string ?? "", line["status"]?.string ?? "")
        require(status == "UNKNOWN" || push.hasEverHad(status, id), .push, "the server never said \(line)")
        statuses[id] = status
    }

    override var arrears: String? {
        if let device = devices.first(where: { !push.isRegistered($0) }) { return "\(device) is not registered" }
        guard state(of: "watch") == .held || state(of: "register") == .held else { return nil }
        let followed = push.registeredDevices(of: account).filter { statuses[$0] != nil || devices.contains($0) }
        // An app that only registers hears of changes, and not of what was there before.
        let present = state(of: "watch") == .held ? followed + followed.flatMap(push.subscriptions) : []
        let heard = statuses.keys.filter { followed.contains(push.device(of: $0)) }
        let wrong = (present + heard).sorted().first { statuses[$0] != push.status(of: $0) }
        return wrong.map { "\($0) is \(push.status(of: $0)), not \(statuses[$0] ?? "unheard of")" }
    }

    override func checkOutcomes() {
        for format in unsent {
            require(account.server.receipts[format] == nil, .sendTellsTruth, "\(format) was called unsent, and arrived")
        }
    }

    private func need(_ grant: String) -> Need { Need(account: account, grant: grant) }

    private func newFormat() -> String {
        requests += 1
        return #"{"text":"push-\#(app.id)-\#(account.name)-\#(requests)"}"#
    }

    private func request(
        _ operation: String, on device: String?, _ members: JSONObject, needing need: Need?,
        then: @escaping (JSON) -> Void
    ) {
        var request = members
        request["deviceId"] = device.map { JSON($0) }
        if world.isTroubled, dice.chance(20) { request["timeout"] = JSON(dice.pick([1, 5])) }
        let wasRegistered = devices.contains(device ?? "")
        ask(operation, request, needing: need) { [self] reply in
            switch reply.errorCode {
            case nil, "refused", "outcome_unknown": break
            case "not_connected", "timeout", "session_limit", "forbidden", "bad_request":
                if let format = members["notificationFormat"]?.string { unsent.append(format) }
            default: require(false, .push, "\(operation) got \(reply)")
            }
            let isExplained = reply.errorCode != "bad_request" || !wasRegistered || operation == "mpn.modify"
            require(isExplained, .push, "it has registered the device, and \(operation) got \(reply)")
            then(reply)
        }
    }

    private func watch() {
        let holding = holding("watch", grant: "subscribe", on: nil)
        let settle = holding.ask(at: world.now)
        ask("mpn.watch", [:], needing: holding.need) { settle($0.errorCode == nil ? .held : nil) }
    }

    private func register(_ token: String) {
        let holding = holding("register", grant: "send", on: nil)
        let settle = holding.ask(at: world.now)
        let members: JSONObject = ["platform": "Apple", "appId": "com.example.app", "deviceToken": JSON(token)]
        request("mpn.register", on: nil, members, needing: holding.need) { [self] reply in
            // An app hears of devices from when it asks, also if its request then fails.
            settle(reply.errorCode == nil ? .held : reply.errorCode == "forbidden" ? nil : .unknown)
            guard let device = reply["deviceId"]?.string else { return }
            require(device == LightstreamerPush.deviceID(for: token), .push, "another token's device: \(reply)")
            devices.append(device)
        }
    }

    private func subscribe(on device: String) {
        let (item, format) = (dice.pick(["m1", "m1", "m2", "d2", "bad"]), newFormat())
        let members: JSONObject = [
            "items": JSON([item]), "fields": ["a"], "notificationFormat": JSON(format),
            "coalescing": JSON(dice.chance(50)),
        ]
        let need = Need(account: account, grant: "subscribe", names: [item])
        request("mpn.subscribe", on: device, members, needing: need) { [self] reply in
            let isTrue = reply.errorCode != nil || push.hasEverHad(format, reply["subscriptionId"]?.string ?? "")
            require(isTrue, .push, "the server did not make \(format): \(reply)")
        }
    }

    private func modify(_ id: String, on device: String) {
        let format = newFormat()
        let members: JSONObject = ["subscriptionId": JSON(id), "notificationFormat": JSON(format)]
        request("mpn.modify", on: device, members, needing: need("send")) { [self] reply in
            require(reply.errorCode != nil || push.hasEverHad(format, id), .push, "\(id) never had \(format)")
        }
    }

    private func unsubscribe(_ id: String, on device: String) {
        request("mpn.unsubscribe", on: device, ["subscriptionId": JSON(id)], needing: need("send")) { [self] reply in
            require(reply.errorCode != nil || push.status(of: id) == "UNKNOWN", .push, "\(id) is still there")
        }
    }

    private func list(_ device: String, then: @escaping (JSON) -> Void) {
        request("mpn.list", on: device, [:], needing: need("subscribe"), then: then)
    }
}
