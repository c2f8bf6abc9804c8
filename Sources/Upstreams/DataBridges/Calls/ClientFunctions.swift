import ProxyProtocol
import UpstreamAPI

/// Functions that apps offer to the application's servers, and the calls of them. The router knows no names:
/// it hands every call to the session.
final class ClientFunctions {
    struct Registration: Codable {
        let function: ExactString
        let client: ClientID
    }

    enum Reply {
        case part([UInt8])
        case last([UInt8])
        case exception(code: String, message: String)
    }

    private struct Call {
        let number: Int
        let client: ClientID
        let replyID: String
        let sid: String?
    }

    static let mostFunctions = 1000
    static let mostOpenCalls = 10_000
    private static let longestName = 256
    private static let mostClosedCalls = 1000
    private static let reservedNames = ["cf.response.tracker", "cf.callee.queue.exceeded"]

    private let context: any UpstreamContext
    private var owners: [ExactString: ClientID] = [:]
    private var open: [Int: Call] = [:]
    private var openByClient: [ClientID: Int] = [:]
    /// Recently ended calls, kept to route the router's tracker events and to explain why a late reply fails.
    private var closed = Deque<(call: Call, wasCutOff: Bool)>()

    init(context: any UpstreamContext) { self.context = context }

    var openCallCount: Int { open.count }

    var registrations: [Registration] {
        owners.map { Registration(function: $0, client: $1) }.sorted { $0.function < $1.function }
    }

    func owner(of name: String) -> ClientID? { owners[ExactString(name)] }

    func knows(call number: Int) -> Bool { open[number] != nil || closed.contains { $0.call.number == number } }

    // MARK: Apps

    func register(_ name: String, for client: ClientID) throws(ProxyError) {
        guard !name.trimmed.isEmpty, name.utf8.count <= Self.longestName, !Self.reservedNames.contains(name) else {
            throw VendorError("DBLIB_CF_REGFN", "INVALID_FUNCTION_NAME").error(
                .badRequest,
                "\"function\" must have 1 to \(Self.longestName) bytes, and not be a name that the vendor reserves")
        }
        let owner = owners[ExactString(name)]
        guard owner == nil || owner == client else {
            throw ProxyError(.refused, "another app has registered \(name.quoted); it must unregister or leave first")
        }
        guard
            owner != nil
                || FairShare.admits(
                    total: owners.count, own: owners.values.count { $0 == client }, limit: Self.mostFunctions)
        else {
            throw ProxyError(.limit, "\(Self.mostFunctions) functions are registered already; unregister some")
        }
        owners[ExactString(name)] = client
    }

    /// Calls that the app has been given stay open.
    func unregister(_ name: String, for client: ClientID) throws(ProxyError) {
        guard let owner = owners[ExactString(name)] else {
            throw ProxyError(.badRequest, "\(name.quoted) is not registered")
        }
        guard owner == client else {
            throw ProxyError(.forbidden, "only the app that registered \(name.quoted) may unregister it")
        }
        owners[ExactString(name)] = nil
    }

    /// The message for an app's reply. The call stays open until `finish`.
    func message(for reply: Reply, to number: Int, from client: ClientID, isTracked: Bool) throws(ProxyError) -> Message
    {
        guard let call = open[number] else {
            if closed.contains(where: { $0.call.number == number && $0.wasCutOff }) {
                throw VendorError.disconnected("DBLIB_CF_CALL").error(
                    .notConnected, "call \(number) ended with its session")
            }
            throw VendorError("DBLIB_CF_CALL", "RESPONSE_OBJECT_CLOSED").error(
                .badRequest, "call \(number) is not open; nothing may follow its last reply, an exception or resetqueue"
            )
        }
        guard call.client == client else {
            throw ProxyError(.forbidden, "only the app that got call \(number) may answer it")
        }
        return Self.message(for: reply, replyID: call.replyID, sid: call.sid, isTracked: isTracked)
    }

    func finish(_ number: Int, wasCutOff: Bool = false) {
        guard let call = open.removeValue(forKey: number) else { return }
        openByClient[call.client] = openByClient[call.client].flatMap { $0 > 1 ? $0 - 1 : nil }
        if closed.count == Self.mostClosedCalls { closed.popFirst() }
        closed.append((call, wasCutOff))
    }

    func finishAll(wereCutOff: Bool) {
        for number in open.keys.sorted() { finish(number, wasCutOff: wereCutOff) }
    }

    /// Returns the exceptions that end the app's open calls.
    func clientLeft(_ client: ClientID) -> [Message] {
        owners = owners.filter { $0.value != client }
        return open.values.filter { $0.client == client }.sorted { $0.number < $1.number }.map { call in
            finish(call.number)
            let reply = Reply.exception(code: "CALLEE_GONE", message: "the app that serves this function has left")
            return Self.message(for: reply, replyID: call.replyID, sid: call.sid)
        }
    }

    func tellOwners(_ event: String, _ members: JSONObject) {
        for client in Set(owners.values).sorted() {
            context.report(.clientEvent(client, name: event, members: members))
        }
    }

    // MARK: The router

    /// Returns an exception if no app can take the call.
    func called(_ message: Message) -> Message? {
        guard let replyID = message.rsub, replyID.utf8.count <= Self.longestName,
            message.sid?.utf8.count ?? 0 <= Self.longestName
        else { return nil }
        func exception(_ code: String, _ text: String) -> Message {
            Self.message(for: .exception(code: code, message: text), replyID: replyID, sid: message.sid)
        }
        let name = message.subject ?? ""
        guard let client = owners[ExactString(name)] else {
            return exception("UNKNOWN_FUNCTION", "no app has registered \(name.quoted)")
        }
        guard context.hasRoom(client),
            FairShare.admits(total: open.count, own: openByClient[client, default: 0], limit: Self.mostOpenCalls)
        else {
            return exception("CALLEE_BUSY", "the app that serves this function is not keeping up")
        }
        let call = Call(number: context.uniqueNumber(), client: client, replyID: replyID, sid: message.sid)
        open[call.number] = call
        openByClient[client, default: 0] += 1
        let members: JSONObject = ["call": JSON(call.number), "function": .string(name)]
        context.report(.clientEvent(client, name: "call", members: members + Payload.members(message.payload)))
        return nil
    }

    func tracked(_ message: Message) {
        let matches = { (call: Call) in call.replyID == message.subject }
        let stillOpen = open.values.filter(matches).max { $0.number < $1.number }
        guard let call = stillOpen ?? closed.last(where: { matches($0.call) })?.call else { return }
        context.report(
            .clientEvent(
                call.client, name: "tracker", members: ["call": JSON(call.number), "code": JSON(message.rsub)]))
    }

    func queueExceeded() {
        let cause = VendorError("DBNET_CF_CALL", "ERR_CALLEE_QUEUE_EXCEEDED")
        let error = cause.error(
            .limit, "the router turns calls away: too many are unanswered; answer them, or use resetqueue")
        context.log(.warning, .actions, error.message)
        context.report(.property(name: "notice", value: .object(cause.json)))
        tellOwners("queue-exceeded", ["error": error.json])
    }

    private static func message(for reply: Reply, replyID: String, sid: String?, isTracked: Bool = false) -> Message {
        var message = Message(kind: .functionReply, subject: replyID, sid: sid, isLast: true, isTracked: isTracked)
        switch reply {
        case .part(let data): (message.payload, message.isLast) = (data, false)
        case .last(let data): message.payload = data
        case .exception(let code, let text):
            let thrown: JSON = ["c": .string(code), "m": .string(text)]
            (message.rsub, message.payload) = ("EXP", thrown.bytes)
        }
        return message
    }
}
