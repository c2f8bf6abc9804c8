import ProxyProtocol
import UpstreamAPI

/// An app that calls dataBridges RPC servers, and serves client functions.
final class CallRole: Role {
    private final class Call {
        let payload: String
        /// When its timeout can have passed, and when it must have a reply.
        let deadline: ClosedRange<Int>
        var parts: [String] = []
        var reply: JSON?

        init(payload: String, deadline: ClosedRange<Int>) {
            self.payload = payload
            self.deadline = deadline
        }
    }

    private var calls: [Call] = []
    /// The calls of this app's functions, by the daemon's number.
    private var served: [Int: DataBridgesFunctions.Call] = [:]
    /// The payloads of replies that the daemon called unsent.
    private var unsentReplies: [String] = []
    private var sessionID: String?
    /// Its functions whose names another app has taken.
    private var stale: Set<String> = []
    /// When it last heard that it does not have a function which the leader may have had.
    private var releasedAt: [String: Int] = [:]
    private let router: DataBridgesServer

    init(app: App, account: Account, router: DataBridgesServer) {
        self.router = router
        super.init(app: app, account: account)
    }

    override func act() {
        let function = dice.pick(DataBridgesFunctions.names)
        switch dice.roll(0...9) {
        case 0...3: register(function)
        case 4: unregister(function)
        default:
            var options: JSONObject = ["timeout": JSON(dice.pick([1, 3, 30]))]
            if dice.chance(50) { options["queue"] = JSON(dice.chance(70)) }
            call(dice.pick(["math", "math", "pvt:math", "gone"]), options: options)
        }
    }

    override func probe() {
        guard router.session(of: account) != nil else { return }
        call("math", options: ["timeout": 100, "queue": true]) { [self] reply in
            require([nil, "forbidden"].contains(reply.errorCode), .keepsTrying, "all is calm, and a call got \(reply)")
        }
    }

    override func read(_ event: String, _ line: JSON) {
        switch event {
        case "call": serve(line)
        case "tracker":
            let isTrue = served[line["call"]?.int ?? 0]?.wasTracked == true && line["code"] == "RE_12616"
            require(isTrue, .functions, "the router sent no such tracker: \(line)")
        case "registration":
            let function = line["function"]?.string ?? ""
            require(mayHold(function), .accessRules, "it does not own the function of \(line)")
            require(site.plan.cutsMembersOff, .functions, "it was never cut off, and read \(line)")
            world.count("registration: \(line["state"]?.string ?? "")")
            let isNews = line["state"] == "stale" ? stale.insert(function).inserted : stale.remove(function) != nil
            require(isNews || state(of: function) == .unknown, .functions, "it knew that already: \(line)")
        case "property", "queue-exceeded":
            require(holdings.contains { mayHold($0.name) }, .accessRules, "it has no function, and read \(line)")
            if event == "property" { sessionID = line["value"]?.string }
        default: super.read(event, line)
        }
    }

    override var arrears: String? {
        for function in DataBridgesFunctions.names where state(of: function) == .held {
            let owners = (rivals + [self]).count { $0.owns(function) }
            if owners != 1 { return "\(function) has \(owners) owners" }
        }
        guard DataBridgesFunctions.names.contains(where: owns) else { return nil }
        let current = router.session(of: account)?.id
        return current != nil && sessionID == current ? nil : "its functions are in session \(sessionID ?? "none")"
    }

    override func owns(_ name: String) -> Bool { super.owns(name) && !stale.contains(name) }

    private var rivals: [CallRole] { peers.compactMap { $0 as? CallRole } }

    override func checkOutcomes() {
        calls.forEach(checkOutcome)
        for payload in unsentReplies {
            require(router.receipts[payload] == nil, .sendTellsTruth, "\(payload) was called unsent, and arrived")
        }
    }

    // MARK: RPC

    private func call(_ target: String, options: JSONObject, then: @escaping (JSON) -> Void = { _ in }) {
        let (askedAt, timeout) = (world.now, options["timeout"]?.int ?? 0)
        // A leader's clock may be fast. A member waits a second longer than the leader, on a clock that may be slow.
        let earliest = askedAt + timeout * (1000 - (site.plan.isFleet ? MachineClock.largestDrift : 0))
        let latest = app.machine.clock.time(of: app.machine.now + .seconds(timeout + 1))
        let deadline = earliest...(site.plan.isFleet ? latest : earliest)
        let call = Call(payload: "call-\(app.id)-\(account.name)-\(calls.count)", deadline: deadline)
        calls.append(call)
        let request: JSONObject = ["target": JSON(target), "function": "count", "data": JSON(call.payload)]
        ask("call", request + options, needing: Need(account: account, grant: "send", names: [target])) { [self] in
            guard $0["more"] == nil else { return call.parts.append($0["data"]?.string ?? "") }
            call.reply = $0
            // A daemon that hands over reads no requests, so the timeout may start late.
            let mayBeLate = !app.isPrompt || site.plan.faults.contains(.handOver) || app.machine.asleepUntil > askedAt
            require(mayBeLate || world.now <= deadline.upperBound + 2, .calls, "\(call.payload) outlasted its timeout")
            checkOutcome(of: call)
            then($0)
        }
    }

    private func checkOutcome(of call: Call) {
        let answer = router.procedures.answers[call.payload]
        require(
            (answer?.parts ?? []).starts(with: call.parts), .calls, "\(call.payload) got the parts \(call.parts)")
        guard let reply = call.reply else { return }
        let (isWhole, cause) = (call.parts == answer?.parts, reply["error"]?["upstream"]?["code"]?.string)
        let isTrue =
            switch (reply.errorCode, answer?.ending) {
            case (nil, .value(let value)): isWhole && reply["data"]?.string == value
            case ("refused", .exception(let code)), ("refused", .failure(let code)): isWhole && cause == "ERR_" + code
            case ("refused", nil): answer == nil && router.procedures.hasRefusedConnection
            case ("outcome_unknown", _):
                cause == "RESPONSE_TIMEOUT" ? world.now >= call.deadline.lowerBound : !site.plan.faults.isEmpty
            case ("timeout", _): answer == nil && world.now >= call.deadline.lowerBound
            case ("not_connected", _), ("session_limit", _), ("forbidden", _): answer == nil
            default: false
            }
        require(isTrue, .calls, "\(call.payload) got \(reply); the router has \(String(describing: answer))")
    }

    // MARK: Client functions

    private func register(_ function: String) {
        let holding = holding(function, grant: "register", on: [function])
        let hadRival = rivals.contains { $0.mayStillOccupy(function) }
        let (askedAt, settle) = (world.now, holding.ask(at: world.now))
        ask("register", ["function": JSON(function)], needing: holding.need) { [self] reply in
            settle(reply.errorCode == nil ? .held : nil)
            switch reply.errorCode {
            case nil:
                sessionID = reply["sessionId"]?.string
                // An owner on a member that is cut off hears of it later, which `arrears` checks.
                let hasRival = peers.contains {
                    $0.owns(function) && ($0.app.machine === app.machine || !site.plan.cutsMembersOff)
                }
                require(!hasRival || holding.state != .held, .functions, "\(function) has two owners")
            case "refused":
                let mayHaveRival = hadRival || peers.contains { $0.holding(function)?.lastAskedAt ?? 0 >= askedAt }
                require(mayHaveRival, .functions, "\(function) has no owner, and register got \(reply)")
            case "not_connected" where site.plan.isFleet, "timeout" where site.plan.isFleet:
                releasedAt[function] = world.now
                let hasCause = site.plan.cutsMembersOff || site.plan.faults.contains { Plan.endings.contains($0) }
                require(hasCause, .functions, "its member has kept its connection, and register got \(reply)")
            case let code: require(code == "forbidden" || code == "session_limit", .functions, "register got \(reply)")
            }
        }
    }

    /// A leader hears late of what a member's app gives up, and waits 20 s for a member that has fallen silent.
    private func mayStillOccupy(_ function: String) -> Bool {
        let isHeld = state(of: function) != .absent
        guard site.plan.isFleet, !(isHeld && app.isKnownToDaemon) else { return isHeld && app.isKnownToDaemon }
        guard let end = isHeld ? app.lostSocketAt : releasedAt[function] else { return false }
        return world.now - end <= (site.plan.cutsMembersOff ? 25000 : 1000)
    }

    private func unregister(_ function: String) {
        let holding = holding(function, grant: "register", on: [function])
        let settle = holding.ask(at: world.now)
        ask("unregister", ["function": JSON(function)], needing: nil) { [self] reply in
            settle(reply.errorCode == nil ? .absent : nil)
            if reply.errorCode == nil { (releasedAt[function], _) = (world.now, stale.remove(function)) }
            require(holding.state != .held, .functions, "it cannot unregister its own \(function): \(reply)")
        }
    }

    private func serve(_ line: JSON) {
        guard let call = router.functions.calls.first(where: { $0.id == line["data"]?.string }),
            let number = line["call"]?.int, call.function == line["function"]?.string, call.session.account === account
        else { return require(false, .functions, "nobody made this call: \(line)") }
        require(call.callee == nil && served[number] == nil, .functions, "a call came twice: \(line)")
        require(mayHold(call.function), .accessRules, "it does not own the function of \(line)")
        (served[number], call.callee) = (call, app)
        call.isIgnored = world.isTroubled && dice.chance(10)
        guard !call.isIgnored else { return }
        world.after(dice.pick([0, 0, 50, 3000])) { [self] in
            guard app.isAlive else { return }
            for _ in 0..<dice.pick([0, 0, 1, 3]) { respond(to: number, call, isLast: false) }
            respond(to: number, call, isLast: true)
        }
    }

    private func respond(to number: Int, _ call: DataBridgesFunctions.Call, isLast: Bool) {
        let payload = "\(call.id)-reply-\(call.replies.count)"
        let isException = isLast && dice.chance(20)
        // The largest replies are dear to simulate, so they are rare. The router takes less than a million bytes.
        let padding = isException || !dice.chance(3) ? 0 : dice.chance(99) ? 4000 : dice.pick([900_000, 1_000_000])
        let text = payload + String(repeating: " ", count: padding)
        var request: JSONObject = ["op": "respond", "call": JSON(number), "track": JSON(dice.chance(40))]
        request["more"] = isLast ? nil : true
        request[isException ? "exception" : "data"] = isException ? ["code": "E7", "message": JSON(text)] : JSON(text)
        let (index, askedAt) = (call.replies.count, world.now)
        call.replies.append(.init(text: text, isLast: isLast, isException: isException))
        app.witness.ask(request) { [self] reply in
            world.count("respond: \(reply.errorCode ?? "ok")")
            guard let code = reply.errorCode else { return }
            let hasEnded = site.plan.isFleet && (!app.machine.isRunning || app.machine.asleepUntil > askedAt)
            guard code != "outcome_unknown" else {
                return require(call.mayMeetCut || hasEnded, .functions, "\(payload) got \(reply)")
            }
            unsentReplies.append(payload)
            call.replies[index].isRefused = true
            let isExplained =
                code == "too_large"
                ? padding >= 1_000_000
                : ["not_connected", "bad_request"].contains(code) && !call.session.connection.isOpenAtDaemon
                    || code == "not_connected" && (call.mayMeetCut || hasEnded)
            require(isExplained, .functions, "\(payload) got \(reply)")
            if code == "too_large", isLast { respond(to: number, call, isLast: true) }
        }
    }
}
