import Codecs
import ProxyProtocol

/// The application's servers, which call the client functions of the daemon's sessions and check what comes back.
final class DataBridgesFunctions {
    struct Reply {
        let text: String
        let isLast: Bool
        let isException: Bool
        /// The daemon has told the app that it was not sent.
        var isRefused = false
    }

    final class Call {
        /// Its reply id, and its payload too.
        let id: String
        let function: String
        let session: DataBridgesSession
        /// The owner's member may be cut off from the leader, which then has no owner or ends the call.
        let mayMeetCut: Bool
        var callee: App?
        /// The app has chosen never to answer.
        var isIgnored = false
        /// What the app has asked the daemon to send.
        var replies: [Reply] = []
        fileprivate(set) var wasTracked = false
        fileprivate var arrivedAt: Int?
        /// The app that was sure to have the function when the call reached the daemon.
        fileprivate var owner: Role?
        fileprivate var repliesReceived = 0
        fileprivate var isEnded = false

        fileprivate init(id: String, function: String, session: DataBridgesSession, mayMeetCut: Bool) {
            self.mayMeetCut = mayMeetCut
            self.id = id
            self.function = function
            self.session = session
        }
    }

    static let names = ["status", "report"]

    private(set) var calls: [Call] = []
    private unowned let router: Server
    private let world: World

    init(router: Server) {
        self.router = router
        world = router.world
    }

    /// A call that the daemon has and must still end.
    var arrears: String? {
        let open = calls.first { call in
            call.arrivedAt != nil && !call.isEnded && call.session.connection.isOpenAtDaemon
                && !(call.isIgnored && call.callee?.isAlive == true)
        }
        return open.map { "\($0.id) has no last reply" }
    }

    func call(_ function: String, in session: DataBridgesSession) {
        let call = Call(
            id: "ask\(calls.count)", function: function, session: session,
            mayMeetCut: router.site.plan.cutsMembersOff && world.isTroubled)
        calls.append(call)
        session.send(44, function, sid: "0", payload: call.id, more: [2: JSON(call.id)]) { [router] in
            call.arrivedAt = router.world.now
            call.owner = router.site.apps.flatMap(\.witness.roles).first {
                $0.account === session.account && $0.owns(function)
            }
        }
    }

    func receiveReply(_ arguments: [JSON], payload: String, in session: DataBridgesSession) {
        guard let call = calls.first(where: { $0.id == arguments[1].string }), call.session === session, !call.isEnded
        else { return world.fail(.functions, "a reply to no open call of this session: \(arguments)") }
        call.isEnded = arguments[6].bool == true
        let thrown = arguments[2] == "EXP" ? try? JSONReader.parse(Array(payload.utf8)) : nil
        if let code = thrown?["c"]?.string, code != "E7" { return checkDaemonsException(code, to: call) }
        let text = thrown?["m"]?.string ?? payload
        // A slow app may not have read yet that a reply was too large.
        let next = call.replies[call.repliesReceived...].firstIndex { !$0.isRefused && $0.text.utf8.count < 1_000_000 }
        guard let next, call.replies[next].text == text, call.replies[next].isLast == call.isEnded,
            call.replies[next].isException == (thrown != nil)
        else { return world.fail(.functions, "\(text.prefix(40)) is not the next reply to \(call.id)") }
        call.repliesReceived = next + 1
        router.saw("\(call.id)-reply-\(next)")
        guard arguments[7].bool == true, world.dice.chance(30) else { return }
        // The caller has gone.
        call.wasTracked = true
        session.send(48, call.id, more: [2: "RE_12616"])
    }

    private func checkDaemonsException(_ code: String, to call: Call) {
        world.count("exception: \(code)")
        // The owner may give the function up while the call is on its way from the leader.
        let hasLetGo =
            router.site.plan.isFleet
            && (call.owner?.app.isAlive == false
                || call.owner?.holding(call.function)?.lastAskedAt ?? 0 >= call.arrivedAt ?? .max)
        // A member that stops leaves its leader before it closes its apps' sockets.
        let (plan, callee) = (router.site.plan, call.callee ?? call.owner?.app)
        let isStopping = plan.isFleet && plan.faults.contains(.restart) && callee?.machine.isRunning == false
        let isExplained =
            switch code {
            case "UNKNOWN_FUNCTION": call.callee == nil && (call.owner == nil || hasLetGo || call.mayMeetCut)
            case "CALLEE_GONE": callee?.isAlive != true || isStopping || call.mayMeetCut
            case "CALLEE_BUSY": call.callee == nil && call.owner?.app.witness.mayOverflow != false
            default: false
            }
        world.require(isExplained && call.isEnded, .functions, "\(call.id) of \(call.function) got \(code)")
    }
}
