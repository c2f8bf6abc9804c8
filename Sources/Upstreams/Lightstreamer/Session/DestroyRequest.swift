import UpstreamAPI

/// A `destroy` request on its way. Waiting for its answer keeps the process from exiting before the request has left.
struct DestroyRequest {
    private static let patience = Duration.milliseconds(1500)
    /// Above any id that a session's other requests reach, and still a 32-bit number.
    private static let requestID = String(Int32.max)

    let link: LinkID
    let deadline: Instant
    private let isWebSocket: Bool

    /// Sends the request, on the binder's WebSocket if that can carry it.
    init(ending session: Session, binder: Binder, dialer: Dialer, now: Instant) {
        var form: Form = ["LS_reqId": Self.requestID, "LS_op": "destroy"]
        deadline = now + Self.patience
        if case .webSocket(let socket, let knowsSession) = binder.route {
            form.add("LS_close_socket", "true")
            form.add("LS_session", knowsSession ? nil : session.id)
            dialer.send(.control, form, on: socket)
            binder.releaseSocket()
            (link, isWebSocket) = (socket, true)
        } else {
            (link, isWebSocket) = (dialer.post(.control, form.text, to: session, options: binder.options).link, false)
        }
    }

    /// On a socket only END counts as the answer, since a REQOK may belong to an earlier request.
    func isAnswered(by bytes: Span<UInt8>) -> Bool {
        var hasEnded = false
        LineSplitter.split(message: bytes) { line in
            switch try? ServerLine(line) {
            case .sessionEnded: hasEnded = true
            case .accepted: hasEnded = !isWebSocket
            default: break
            }
            return !hasEnded
        }
        return hasEnded
    }
}
