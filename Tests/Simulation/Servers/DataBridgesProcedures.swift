import ProxyProtocol

/// The RPC servers behind the dataBridges router. They answer in parts, late, with exceptions or never.
final class DataBridgesProcedures {
    enum Ending {
        case value(String)
        case exception(code: String)
        /// From the router.
        case failure(code: String)
    }

    /// What has been sent back for one call.
    struct Answer {
        var parts: [String] = []
        var ending: Ending?
    }

    /// By the call's payload.
    private(set) var answers: [String: Answer] = [:]
    private(set) var hasRefusedConnection = false
    private unowned let router: Server
    private let world: World
    /// Stands for all RPC servers when the router refuses subscriptions.
    private let servers: Topic

    init(router: Server) {
        self.router = router
        world = router.world
        servers = Topic("RPC servers", .channel, world: world)
    }

    func refuseConnection(_ subject: String, sid: String, in session: DataBridgesSession) {
        hasRefusedConnection = true
        session.send(53, subject, sid: sid)
    }

    func connect(to name: String, sid: String, in session: DataBridgesSession) {
        if let refusal = router.topics[0].isRevoked ? .final : router.refusal(ofSubscriptionTo: servers) {
            return refuseConnection(refusal == .curable ? "fail_error" : "access_denied", sid: sid, in: session)
        }
        session.rpcServers.insert(name)
        session.send(53, "success", sid: sid)
    }

    /// The answer goes on after the caller's timeout, as one does that is already under way.
    func call(_ name: String, payload: String, sid: String, in session: DataBridgesSession) {
        world.require(session.rpcServers.contains(name), .vendorProtocol, "\(payload) went to no RPC server")
        world.require(answers.updateValue(Answer(), forKey: payload) == nil, .calls, "\(payload) was repeated")
        let dice = world.dice
        guard name != "gone" else { return end(payload, .failure(code: "CLE_NR_10865"), sid: sid, in: session) }
        var delay = 0
        for number in 0..<dice.pick([0, 0, 1, 4]) {
            delay += dice.pick([0, 0, 20, 700])
            world.after(delay) { [self] in
                answers[payload]?.parts.append("\(payload) part \(number)")
                session.send(56, nil, sid: sid, payload: "\(payload) part \(number)", more: [6: false])
            }
        }
        let value = Ending.value("\(payload) done")
        let endings = [value, value, value, .exception(code: "e7"), .failure(code: "RE_28710"), nil]
        guard let ending = world.isTroubled ? dice.pick(endings) : value else { return }
        world.after(delay + dice.pick([0, 20, 2000])) { [self] in end(payload, ending, sid: sid, in: session) }
    }

    private func end(_ payload: String, _ ending: Ending, sid: String, in session: DataBridgesSession) {
        answers[payload]?.ending = ending
        switch ending {
        case .value(let value): session.send(56, nil, sid: sid, payload: value, more: [6: true])
        case .exception(let code):
            session.send(56, nil, sid: sid, payload: #"{"c":"\#(code)","m":"No"}"#, more: [2: "EXP", 6: true])
        case .failure(let code): session.send(56, nil, sid: sid, more: [2: JSON(code), 6: true])
        }
    }
}
