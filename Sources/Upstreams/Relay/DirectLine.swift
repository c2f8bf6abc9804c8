import ProxyProtocol
import UpstreamAPI

/// A WebSocket to the front door of a hub at a fixed address.
final class DirectLine: HubLine {
    private static let timeToOpen = Duration.seconds(10)
    private static let backoff = Backoff(first: .milliseconds(100), cap: .seconds(5))
    /// A connection that ends sooner does not start the waits afresh.
    private static let leastUptime = Duration.seconds(5)

    unowned var listener: (any HubLineListener)?
    /// It counts from the next connection on.
    var settings: RelaySettings
    private(set) var deadline: Instant?
    private let context: any UpstreamContext
    private var link: LinkID?
    private var openedAt: Instant?
    private var failures = 0
    var hasWorked = false

    init(settings: RelaySettings, context: any UpstreamContext) { (self.settings, self.context) = (settings, context) }

    func connect() {
        guard link == nil else { return }
        let headers = [HTTPHeader("Authorization", "Bearer " + settings.token)]
        link = context.open(.webSocket(HTTPRequest(url: settings.socketURL, headers: headers, cutMark: "\n")))
        deadline = context.now + Self.timeToOpen
    }

    func close() {
        link.take().map(context.close)
        (deadline, openedAt) = (nil, nil)
    }

    func drop(because error: ProxyError) {
        failures = openedAt.map { context.now - $0 >= Self.leastUptime } == true ? 1 : failures + 1
        close()
        // A token that has worked may be only between two reloads of the hub.
        guard hasWorked || (error.code != .unauthorized && error.code != .forbidden) else {
            return listener?.line(reported: .closed(UpstreamStatus(.failed, error: error))) ?? ()
        }
        deadline = context.now + Self.backoff.delay(attempt: failures, chance: context.randomFraction())
        listener?.line(reported: .closed(UpstreamStatus(.disconnected, error: error, retryAt: deadline)))
    }

    func send(_ line: [UInt8]) {
        if let link { context.send(line, as: .text, on: link) }
    }

    func wake() {
        guard let deadline, deadline <= context.now else { return }
        link == nil ? connect() : drop(because: silence)
    }

    func networkChanged() {
        if link == nil, deadline != nil { connect() }
    }

    func link(_ id: LinkID, reported event: LinkEvent) {
        guard id == link else { return }
        switch event {
        case .opened:
            (deadline, openedAt, hasWorked) = (nil, context.now, true)
            listener?.line(reported: .opened)
        case .ended: drop(because: ProxyError(.notConnected, "\(hub) has closed the connection"))
        case .failed(let failure):
            if failure.cause == .tooLarge { listener?.line(reported: .overflowed) }
            drop(because: explain(failure))
        }
    }

    func link(_ id: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        if id == link { listener?.line(received: bytes) }
    }

    var silence: ProxyError { ProxyError(.notConnected, "\(hub) does not answer") }

    private var hub: String { "the hub at \(settings.address.authority)" }

    private func explain(_ failure: LinkFailure) -> ProxyError {
        switch failure.response?.status {
        case 401?: ProxyError(.unauthorized, "\(hub) does not know this token; it needs it in a [tokens.NAME] table")
        case 403?: ProxyError(.forbidden, "\(hub) refuses that name; add it to allowedHosts there")
        case 200?, 404?: ProxyError(.notConnected, "\(hub) has no /v1/socket; is it the [http] address of rtproxyd?")
        default: failure.error
        }
    }
}
