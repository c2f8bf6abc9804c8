import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Calls that have gone to the router and wait for their last reply. None is ever sent again.
final class Calls {
    struct Call {
        let operation: OperationID
        let client: ClientID
        let destination: Destination
        /// As in `"add" on RPC server "math"`.
        let label: String
    }

    /// The router cannot be slowed down, so this much of replies is kept for an app that has stopped reading.
    static let mostUnread = 16 << 20

    /// Shared with the request queue, which writes the calls.
    let tracker = RequestQueue.Tracker()
    private let connection: Connection
    private var context: any UpstreamContext { connection.context }
    private var open: [String: Call] = [:]
    private var unread: [ClientID: Int] = [:]

    init(connection: Connection) { self.connection = connection }

    var count: Int { open.count }
    var laggingAppCount: Int { unread.count }

    /// Writes the call, and returns its id.
    func start(_ call: Call, with message: Message) -> String {
        var message = message
        let sid = connection.sids.take()
        (open[sid], message.sid) = (call, sid)
        connection.send(message, paced: true)
        return sid
    }

    func received(_ reply: Message) {
        guard let sid = reply.sid, let call = open[sid] else { return }
        guard reply.isLast == true else { return forward(part: reply, of: call, sid: sid) }
        close(sid)
        guard let tag = reply.rsub else {
            return tracker.answer(call.operation, with: Payload.members(reply.payload))
        }
        let error = tag.uppercased() == "EXP" ? exception(reply, from: call) : routerError(tag, reply, for: call)
        tracker.answer(call.operation, error: error)
    }

    /// Ends a call that the tracker has given up, and returns its error.
    func abandon(_ sid: String, _ cause: ProxyError) -> ProxyError {
        let label = open[sid]?.label ?? "the function"
        cancel(sid)
        guard cause == SendOutcome.timeout else {
            let message = "\(cause.message) after \(label) was called; it may have run, and is not repeated"
            return VendorError.disconnected("DBNET_RPC_CALL").error(.outcomeUnknown, message)
        }
        let message = "\(label) was called and did not answer within the timeout; it may still have run"
        return VendorError("DBNET_RPC_CALL", "RESPONSE_TIMEOUT").error(.outcomeUnknown, message)
    }

    /// The app has caught up with its replies, or has left.
    func forgetUnread(of client: ClientID) { unread[client] = nil }

    private func forward(part: Message, of call: Call, sid: String) {
        if !context.hasRoom(call.client) {
            // The 64 bytes stand for the line around the payload, so that empty parts count too.
            unread[call.client, default: 0] += part.payload.count + 64
            guard unread[call.client, default: 0] <= Self.mostUnread else {
                cancel(sid)
                let error = ProxyError(.limit, "\(call.label) sent parts faster than this app read them")
                return tracker.answer(call.operation, error: error)
            }
        }
        context.report(.part(call.operation, members: Payload.members(part.payload)))
    }

    private func exception(_ reply: Message, from call: Call) -> ProxyError {
        let thrown = try? JSONReader.parse(reply.payload, replacingLoneSurrogates: true)
        func text(_ key: String) -> String? { thrown?[key].map { $0.string ?? $0.text } }
        let message = thrown?.object == nil ? reply.text : text("m") ?? ""
        let cause = VendorError("DBRPCCALLEE_RPC_CALL", "ERR_" + (text("c") ?? "UNKNOWN"), message)
        return cause.error(.refused, "\(call.label) raised \(cause.summary)")
    }

    private func routerError(_ tag: String, _ reply: Message, for call: Call) -> ProxyError {
        let meaning =
            switch tag.uppercased() {
            case "CLE_NR_10865", "CLE_NR_30391", "RE_28710": "; the server is not there, or has gone"
            case "CLE_QX_41074", "CLE_QX_49467": "; the server has too many calls waiting"
            case "CLR_QX_39305", "CLR_QX_39824": "; this session has too many calls waiting"
            case "AD_48621": "; the call is not allowed"
            default: ""
            }
        let source = call.destination.kind == .channel ? "DBNET_CHANNEL_CALL" : "DBNET_RPC_CALL"
        let cause = VendorError(source, tag: tag, reply.text)
        return cause.error(.refused, "the router failed the call of \(call.label): \(cause.summary)\(meaning)")
    }

    /// Closes the call and tells the router, if there is a session, that nobody waits for it.
    private func cancel(_ sid: String) {
        close(sid)
        connection.send(Message(kind: .rpcTimeout, subject: sid))
    }

    private func close(_ sid: String) {
        connection.sids.giveBack(sid)
        open[sid] = nil
    }
}
