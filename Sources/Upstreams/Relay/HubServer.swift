import Codecs
import ProxyProtocol
import UpstreamAPI

/// What is known of the server at the hub: its state, and the way from here to the vendor, which must be no loop.
final class HubServer {
    struct State: Codable {
        /// Tells this relay in another's `via`.
        fileprivate let id: String
        fileprivate var status: UpstreamStatus?
        /// Its entry in the hub's `status`.
        fileprivate var entry = JSONObject()
        /// The relays beyond this one.
        fileprivate var via: [String] = []
        /// The protocol at the end of the way.
        fileprivate(set) var source: String?
        /// Who a presence member is if the request names none. It is needed in an outage too.
        fileprivate(set) var clientID: String?
        /// Whether requests may be passed on over this connection.
        fileprivate(set) var isReady = false
        fileprivate var isWatching = false
        fileprivate var isAsking = false
        fileprivate var isAskDue = false
        fileprivate var hasWorked = false
        /// The server sleeps, and has been asked to wake.
        fileprivate var isWaking = false
        /// Why the server cannot be used at all.
        fileprivate var refusal: ProxyError?
    }

    private static let longestWay = 16
    private static let keysOfAMember = ["role", "leader", "via", "source"]

    var state: State
    private(set) var deadline: Instant?
    private let connection: HubConnection

    init(connection: HubConnection) {
        self.connection = connection
        state = State(id: Base64.encodeURLSafe(connection.context.randomBytes(9)))
    }

    var isReady: Bool { state.isReady }
    var vendor: VendorTraits { VendorTraits(protocolName: state.source) }
    var hasWorked: Bool { state.hasWorked }
    var clientID: String? { state.clientID }

    /// As apps are to see it while the connection is open.
    var status: UpstreamStatus {
        if let refusal = state.refusal {
            return UpstreamStatus(state.hasWorked ? .disconnected : .failed, error: refusal)
        }
        guard var status = state.status, status.state != .connected || state.isReady else {
            return UpstreamStatus(.connecting)
        }
        if Self.isAtRest(status.state) {
            // To the core those states would say that this upstream has stopped.
            guard !state.isWaking, status.state != .initialized else { return UpstreamStatus(.connecting) }
            status.state = .disconnected
            status.error = status.error ?? ProxyError(.notConnected, "the server is closed at the hub")
        }
        return status
    }

    func details(for mayKnow: (AccessNames) -> Bool) -> JSONObject {
        // Lists name channels and the like, and only the vendor's own upstream knows where.
        let showsLists = mayKnow(.unbounded)
        let shown = state.entry.members.filter {
            !Self.keysOfAMember.contains($0.key) && (showsLists || ($0.value.array == nil && $0.value.object == nil))
        }
        return ["source": JSON(state.source), "via": JSON([state.id] + state.via)] + JSONObject(members: shown)
    }

    func connectionClosed() {
        (state.status, state.entry, state.refusal, deadline) = (nil, [:], nil, nil)
        (state.isReady, state.isWatching, state.isAsking, state.isWaking) = (false, false, false, false)
    }

    func ask() {
        deadline = nil
        state.isAskDue = state.isAsking
        if !exchange(&state.isAsking, with: true) { connection.ask("status", for: .status) }
    }

    /// Takes the reply to `status`.
    func answered(_ reply: JSON, error: ProxyError?) {
        state.isAsking = false
        let entry = reply["servers"]?.array?.first?.object ?? [:]
        state.refusal = error.map { ProxyError($0.code, "the hub says: " + $0.message) } ?? follow(entry)
        state.isReady = state.refusal == nil && state.source != nil
        if state.refusal == nil {
            (state.entry, state.hasWorked) = (entry, state.hasWorked || state.isReady)
            state.clientID = entry["clientId"]?.string ?? state.clientID
            take(.object(entry))
            if !exchange(&state.isWatching, with: true) { connection.ask("watch", for: .watch) }
        }
        // A loop shows only once the ids have gone round it.
        let wait: Duration = state.isReady ? .seconds(10) : status.error == nil ? .milliseconds(250) : .seconds(2)
        deadline = connection.context.now + wait
        if state.isAskDue { ask() }
    }

    func watchFailed() { state.isWatching = false }
    func wakeUpEnded() { state.isWaking = false }

    /// A live subscription is the first sign of that.
    func stallEnded() { state.status?.isStalled = false }

    /// Takes a `state` event, which lacks the details and says nothing of a stall.
    func changed(_ event: JSON) {
        take(event)
        ask()
    }

    private func take(_ members: JSON) {
        let old = state.status
        let new = members["state"]?.string.flatMap(ConnectionState.init) ?? .disconnected
        let retryAt = members["retryIn"].flatMap(Quantity.duration).map { connection.context.now + $0 }
        var status = UpstreamStatus(
            new, detail: members["detail"]?.string, error: members["error"].map(ProxyError.init), retryAt: retryAt,
            isStalled: new == .connected && members["stale"]?.bool ?? (old?.isStalled == true))
        // The time of the next attempt moves a little with each answer, which is no news.
        if let known = old?.retryAt, let retryAt, (-1...1).contains((retryAt - known).seconds) {
            status.retryAt = known
        }
        state.status = status
        guard state.isReady, Self.isAtRest(new), old.map({ Self.isAtRest($0.state) }) != true else { return }
        // This wakes a server that connects on demand, and keeps it awake for as long as the relay is connected.
        state.isWaking = true
        connection.ask("ping", for: .wakeUp)
    }

    private func follow(_ entry: JSONObject) -> ProxyError? {
        guard let name = entry["protocol"]?.string else {
            return ProxyError(.refused, "the hub's answer is not that of rtproxyd")
        }
        let isRelay = name == RelayUpstream.protocolName
        let via = isRelay ? entry["via"]?.array?.compactMap(\.string) ?? [] : []
        state.via = Array(via.prefix { $0 != state.id }.prefix(Self.longestWay))
        let isLoop = state.via.count < via.count
        state.source = isLoop ? nil : isRelay ? entry["source"]?.string : name
        guard isLoop else { return nil }
        state.hasWorked = false
        return ProxyError(.refused, "this server's relays form a loop; one of them must lead to the vendor")
    }

    private static func isAtRest(_ state: ConnectionState) -> Bool {
        state == .initialized || state == .closing || state == .closed
    }
}

/// Where the socket protocol differs by the protocol behind the hub, as far as a relay has to know it.
struct VendorTraits {
    /// Sends wait for a connection unless they say otherwise.
    let sendsWait: Bool
    /// A send may name its message.
    let hasMessageIDs: Bool
    /// Each reply to a send has an `outcome`.
    let namesOutcomes: Bool
    let historyLifetime: Duration

    init(protocolName: String?) {
        let isAbly = protocolName == "ably"
        (sendsWait, hasMessageIDs, historyLifetime) = (isAbly, isAbly, isAbly ? .seconds(120) : .zero)
        namesOutcomes = protocolName == "lightstreamer"
    }
}
