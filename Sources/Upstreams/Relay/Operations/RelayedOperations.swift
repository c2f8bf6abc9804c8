import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Passes apps' operations to the hub, each once and each app's in order, and brings back the hub's own answers.
final class RelayedOperations {
    private struct Request {
        let id: OperationID
        /// In the order of asking.
        let number: Int
        let client: ClientID
        let name: String
        var members: JSONObject
        let access: AccessNeed
        /// Whether it waits for a connection.
        let waits: Bool
        /// If the request has a `timeout`.
        let expiresAt: Instant?
        var claimed: HeldName?
        var released: HeldName?
        var endsCall: Int?
        var messageID: JSON?
    }

    private static let timeToWait = Duration.seconds(30)
    /// After a request's `timeout`, for the hub's answer, which can say that it was not sent.
    private static let timeToAnswer = Duration.seconds(1)
    private static let unordered = "UNORDERED_MESSAGES"
    private static let longestSequence = 128

    let holdings: Holdings
    let calls: FunctionCalls
    let devices: RelayedDevices
    /// Why there is no connection, if there is none.
    var unavailability: ProxyError?
    private let connection: HubConnection
    private let server: HubServer
    private let echoes: Echoes
    private let tracker = SendTracker<Request, Int>()
    private(set) var count = 0
    private var lastNumber = 0
    private var context: any UpstreamContext { connection.context }

    init(connection: HubConnection, server: HubServer, echoes: Echoes) {
        (self.connection, self.server, self.echoes) = (connection, server, echoes)
        (holdings, calls) = (Holdings(connection: connection), FunctionCalls(connection: connection))
        devices = RelayedDevices(connection: connection, holdings: holdings)
        tracker.onSettled = { [unowned self] in settled($0.payload, $1) }
    }

    var deadline: Instant? { .earliest(tracker.deadline, holdings.deadline) }

    var heldResources: [String: Int] {
        ["holdings": holdings.count, "open function calls": calls.count].merging(
            tracker.heldResources, uniquingKeysWith: +)
    }

    func wake() {
        tracker.expire(at: context.now)
        holdings.wake()
    }

    // MARK: Asking

    func prepare(_ operation: Operation, as read: PreparedOperation) throws(ProxyError) -> PreparedOperation {
        var options = operation.arguments
        let members = options.unread
        let timeout = try options.positiveDuration("timeout")
        let queues = try options.bool(options.spelling(among: "queue", "enqueueWhileDisconnected"))
        let held = HeldName.of(operation.name, members, defaultMember: server.clientID)
        var prepared = PreparedOperation(
            read.access, isSend: read.isSend, wakesServer: read.wakesServer, effect: read.effect
        ) {
            [self] isWaking in
            (count, lastNumber) = (count + 1, lastNumber + 1)
            // The journal repeats a durable send, and must be able to take it back.
            let waitsByDefault = isWaking || held != nil || (read.isSend && server.vendor.sendsWait)
            let request = Request(
                id: operation.id, number: lastNumber, client: operation.client, name: operation.name, members: members,
                access: read.access,
                waits: !operation.isDurable && queues ?? waitsByDefault, expiresAt: timeout.map { context.now + $0 })
            // Until the default member is known, a leave cannot tell whether a waiting enter is of its member.
            let keepsItsTurn =
                operation.name == "presence" && server.clientID == nil && tracker.hasSends(in: .app(operation.client))
            let mayWait = request.waits && (held?.releases != true || connection.phase != .closed || keepsItsTurn)
            if let unavailability, isStopped || !(mayWait || isAnswerToCall(request)) {
                return settled(request, .neverSent(cause: Self.notSent(because: unavailability)))
            }
            tracker.add(
                request, in: .app(operation.client), deadline: request.expiresAt ?? context.now + Self.timeToWait)
            flush()
        }
        prepared.parsedSize = members.footprint
        if operation.isDurable { prepared.durability = Durability(route: members["channel"]?.string) }
        return prepared
    }

    /// No connection is being tried.
    var isStopped = true

    func flush() {
        guard server.isReady, !isStopped else { return }
        let isOpen = connection.phase == .open && !connection.isStalled
        tracker.expire(at: context.now)
        while tracker.writeNext(where: { isOpen || isAnswerToCall($0) }, write) {}
    }

    /// Its call ends with the connection, and stays open without it, so it goes out even to a hub that is silent.
    private func isAnswerToCall(_ request: Request) -> Bool { request.name == "respond" && connection.phase != .closed }

    private func held(by request: Request) -> (held: HeldName, releases: Bool)? {
        HeldName.of(request.name, request.members, defaultMember: server.clientID)
    }

    private func write(_ send: inout SendTracker<Request, Int>.Send) throws(ProxyError)
        -> SendTracker<Request, Int>.Writing
    {
        let request = send.payload
        var members = request.members
        if let (held, releases) = held(by: request) {
            if releases {
                let isOwner = holdings.owners(of: held).contains(request.client)
                guard try holdings.release(held, from: request.client) else { return .done([:]) }
                if isOwner { send.payload.released = held }
            } else {
                try holdings.claim(
                    held, for: request.client, number: request.number, access: request.access, size: members.footprint)
                send.payload.claimed = held
            }
        } else if request.name == "respond" {
            let number = members["call"]?.int
            members["call"] = JSON(try calls.hubsNumber(for: number, answeredBy: request.client))
            if members["more"]?.bool != true { send.payload.endsCall = number }
        } else if request.name == "send" {
            address(&members, from: request.client)
            send.payload.messageID = members["messageId"]
        } else if request.name.hasPrefix("mpn.") {
            devices.registerAhead(of: members)
        }
        if let expiresAt = request.expiresAt {
            members["timeout"] = "\(max((expiresAt - context.now).milliseconds, 1))ms"
        }
        if send.payload.claimed == nil { send.payload.members = [:] }
        send.deadline = request.expiresAt.map { $0 + Self.timeToAnswer }
        return .awaitsAnswer(connection.ask(request.name, members))
    }

    /// Keeps one app's send apart from the others', which share its connection.
    private func address(_ send: inout JSONObject, from client: ClientID) {
        guard send["channel"] == nil else {
            if server.vendor.hasMessageIDs, send["messageId"] == nil {
                send["messageId"] = .string(Base64.encode(context.randomBytes(12)) + ":0")
            }
            return echoes.noteSend(send, by: client, now: context.now)
        }
        let given = send["sequence"]
        guard send["fireAndForget"]?.bool != true, given == nil || given?.string?.isEmpty == false,
            given?.string?.uppercased() != Self.unordered
        else { return }
        let own = "a\(UInt(bitPattern: client.number))_\(given?.string ?? "")"
        if own.utf8.count <= Self.longestSequence { send["sequence"] = .string(own) }
    }

    // MARK: Answers

    func answered(_ id: Int, with reply: JSONObject, error: ProxyError?) {
        guard let request = tracker[id] else { return }
        let members = JSONObject(members: reply.members.filter { !["id", "ok", "error", "more"].contains($0.key) })
        guard reply["more"]?.bool != true else { return context.report(.part(request.id, members: members)) }
        tracker.answer(id, with: members, error: error)
    }

    private func settled(_ request: Request, _ outcome: SendOutcome) {
        count -= 1
        var members: JSONObject = request.name == "send" && server.vendor.namesOutcomes ? ["outcome": "aborted"] : [:]
        var error: ProxyError?
        switch outcome {
        case .answered(let answer, let refusal): (members, error) = (answer, refusal)
        case .neverSent(let cause): error = cause == SendOutcome.timeout ? Self.notSent(because: cause) : cause
        case .unknown(let cause):
            members["messageId"] = request.messageID
            error = ProxyError(.outcomeUnknown, "the request went to the hub, and no answer came: \(cause.message)")
        }
        if let held = request.released, error != nil { holdings.dropIfUnowned(held) }
        if let held = request.claimed {
            holdings.settle(held, for: request.client, number: request.number, request: request.members, error: error)
        }
        // What an app holds is for this daemon to say, whatever the hub has made of the request.
        switch (outcome, request.name) {
        case (.answered, "mpn.register"):
            members["deviceId"]?.string.map { devices.registered($0, by: request.members) }
        case (.unknown, "unregister"): error = nil
        case (.answered, "unregister") where request.released != nil: error = nil
        case (.unknown(let cause), "register"), (.unknown(let cause), "mpn.watch"):
            error = ProxyError(.notConnected, "the request has had no effect: \(cause.message)")
        case (.neverSent(let cause), _) where cause.code == .notConnected || cause.code == .timeout:
            if let (held, releases) = held(by: request), releases { error = releaseHere(held, for: request) }
        default: break
        }
        // A malformed answer leaves the call open.
        if let call = request.endsCall, error?.code != .badRequest || error?.upstream != nil { calls.finish(call) }
        context.report(.reply(request.id, members: members, error: error))
    }

    /// The app's earlier requests for it must not bring it back.
    private func releaseHere(_ name: HeldName, for request: Request) -> ProxyError? {
        tracker.giveUpAll(because: Self.notSent(because: ProxyError(.notConnected, "the app has taken it back"))) {
            !$0.isWritten && $0.payload.client == request.client && $0.payload.number < request.number
                && held(by: $0.payload)?.held == name
        }
        do {
            if try holdings.release(name, from: request.client) { holdings.dropIfUnowned(name) }
            return nil
        } catch {
            return error
        }
    }

    private static func notSent(because cause: ProxyError) -> ProxyError {
        let code: ErrorCode = cause.code == .timeout || cause.code == .sessionLimit ? cause.code : .notConnected
        return ProxyError(code, "the request was not sent: \(cause.message)")
    }

    // MARK: Endings

    /// Those that were written have an unknown outcome, and are never repeated.
    func giveUp(because cause: ProxyError, keepingThoseThatWait: Bool) {
        tracker.giveUpAll(because: cause) { $0.isWritten }
        giveUpUnsent(because: cause, keepingThoseThatWait: keepingThoseThatWait)
    }

    func giveUpUnsent(because cause: ProxyError, keepingThoseThatWait: Bool = false) {
        tracker.giveUpAll(because: Self.notSent(because: cause)) {
            !$0.isWritten && !(keepingThoseThatWait && $0.payload.waits)
        }
    }

    func withdraw(_ operations: Set<OperationID>, because error: ProxyError) {
        tracker.giveUpAll(because: error) { !$0.isWritten && operations.contains($0.payload.id) }
        // History goes on reading, and the rest of it is dropped here.
        for key in tracker.keys(where: { $0.name == "history" && operations.contains($0.id) }) {
            tracker.answer(key, error: error)
        }
    }

    func clientLeft(_ client: ClientID) {
        tracker.giveUpAll(because: ProxyError(.notConnected, "the app has left")) {
            !$0.isWritten && $0.payload.client == client && $0.payload.name != "send"
        }
        calls.clientLeft(client)
        holdings.clientLeft(client)
    }
}
