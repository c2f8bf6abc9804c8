import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Requests that wait for the session, for their channel or RPC server, or for the send rate.
final class Outbox {
    struct Item {
        enum Job {
            /// Something that the router does not answer.
            case post(Message)
            case call(Message)
            case ping
            case listMembers
        }

        let job: Job
        /// Nil for an exception that the daemon itself raises.
        var operation: OperationID?
        var place: Place?
        /// Whether it waits for a later session rather than fail with this one.
        var outlastsSession = false

        /// The bytes of a call or a reply. The core counts those of sends.
        var callSize: Int {
            switch job {
            case .post(let message), .call(let message):
                message.kind == .publish ? 0 : message.payload.count + (message.subject?.utf8.count ?? 0)
            case .ping, .listMembers: 0
            }
        }
    }

    private typealias Entry = SendQueue<Item>.Entry

    /// The line of what belongs to no app, or must not wait behind an app's sends.
    static let ownLine = ClientID(0)
    /// The core bounds the apps' requests, and this the rest.
    private static let mostOwnItems = 10_000
    private static let mostCallBytes = 16 << 20

    private let connection: Connection
    private let seats: SeatTable
    private let channels: Channels
    private let calls: Calls
    private let probes: Probes
    private let context: any UpstreamContext
    private var queue = SendQueue<Item>()
    private(set) var ownItems = 0
    private(set) var callBytes = 0
    private var resumeAt: Instant?

    init(
        connection: Connection, seats: SeatTable, channels: Channels, calls: Calls, probes: Probes,
        context: any UpstreamContext
    ) {
        self.connection = connection
        self.seats = seats
        self.channels = channels
        self.calls = calls
        self.probes = probes
        self.context = context
    }

    var count: Int { queue.count }
    var deadline: Instant? { .earliest(queue.deadline, resumeAt) }

    func add(_ item: Item, from client: ClientID, timeout: Duration?) throws(ProxyError) {
        guard connection.isEstablished || item.outlastsSession || (item.place == nil && connection.sessionID != nil)
        else {
            let advice = item.place == nil ? "" : "; add \"queue\":true to wait for it"
            throw notSent(item, "there is no connection to \(connection.settings.common.name)\(advice)")
        }
        try checkSize(item)
        guard callBytes + item.callSize <= Self.mostCallBytes else {
            throw ProxyError(.limit, "16 MiB of calls and replies are waiting for maxSendRate; this one was not sent")
        }
        if let place = item.place { try seats.hold(place) }
        callBytes += item.callSize
        queue.append(item, from: client, deadline: timeout.map { context.now + $0 })
    }

    func raise(_ exception: Message, after client: ClientID = ownLine) {
        guard ownItems < Self.mostOwnItems else { return }
        ownItems += 1
        queue.append(Item(job: .post(exception)), from: client, deadline: nil)
    }

    /// Sends whatever may go now. Returns false if nothing left the queue.
    func pump() -> Bool {
        resumeAt = nil
        let before = queue.count
        guard before > 0 else { return false }
        for entry in queue.removeExpired(at: context.now) { finish(entry, error: timedOut(entry.payload)) }
        while connection.isEstablished, !queue.isEmpty {
            if let time = connection.throttle.nextSend, time > context.now {
                resumeAt = time
                break
            }
            guard let entry = queue.next(where: isReady) else { break }
            do {
                try dispatch(entry)
            } catch {
                finish(entry, error: error)
            }
        }
        return queue.count < before
    }

    func sessionLost() {
        for entry in queue.removeAll(where: { !$0.payload.outlastsSession }) {
            finish(entry, error: notSent(entry.payload, "the session ended before the request's turn"))
        }
    }

    func failAll(_ cause: ProxyError) {
        for entry in queue.removeAll() {
            finish(entry, error: cause.code == .sessionLimit ? cause : notSent(entry.payload, cause.message))
        }
    }

    func refuse(_ place: Place, _ error: ProxyError) {
        for entry in queue.removeAll(where: { $0.payload.place == place }) { finish(entry, error: error) }
    }

    /// Its sends and replies still go out, but a call whose answer nobody awaits does not.
    func clientLeft(_ client: ClientID) {
        let calls = queue.removeAll { if case .call = $0.payload.job { $0.client == client } else { false } }
        for entry in calls { finish(entry, error: notSent(entry.payload, "the app has left")) }
    }

    private func isReady(_ item: Item) -> Bool {
        guard let place = item.place else { return true }
        if case .listMembers = item.job { return channels.isListed(place) }
        return seats.isOnline(place)
    }

    private func dispatch(_ entry: Entry) throws(ProxyError) {
        let item = entry.payload
        try checkSize(item)
        switch item.job {
        case .post(let message):
            connection.send(message, paced: true)
            if let place = item.place { channels.sent(message, to: place, by: entry.client) }
            finish(entry, members: ["acknowledged": false])
        case .call(var message):
            guard let operation = item.operation, let place = item.place, let deadline = entry.deadline else { return }
            message.sid = calls.start(
                operation, client: entry.client, function: message.subject ?? "", on: place, deadline: deadline)
            connection.send(message, paced: true)
            seats.release(place, needed: deadline)
            callBytes -= item.callSize
        case .ping:
            connection.send(
                probes.start(for: item.operation, timeout: connection.settings.connectionTimeout), paced: true)
        case .listMembers:
            if let place = item.place { finish(entry, members: ["members": try channels.members(of: place)]) }
        }
    }

    private func finish(_ entry: Entry, members: JSONObject = [:], error: ProxyError? = nil) {
        if let place = entry.payload.place { seats.release(place) }
        guard let operation = entry.payload.operation else {
            ownItems -= 1
            return
        }
        context.report(.reply(operation, members: members, error: error))
    }

    /// A router drops the whole connection, without a word, over one message that is too large.
    private func checkSize(_ item: Item) throws(ProxyError) {
        switch item.job {
        case .ping, .listMembers: return
        case .post(let message), .call(let message):
            // Room for the type byte of Engine.IO 3, and for a call's id.
            guard max(message.payload.count + 1, message.header.count + 8) >= connection.maxPayload else { return }
            throw ProxyError(
                .tooLarge, "the router takes messages below \(connection.maxPayload) bytes; send less at a time")
        }
    }

    private func timedOut(_ item: Item) -> ProxyError {
        var cause = "there was no connection"
        if connection.isEstablished {
            cause = "the requests before it used up maxSendRate"
            if let place = item.place, !isReady(item) { cause = "\(place.label) was not online" }
        }
        return ProxyError(.timeout, "not sent within the timeout: \(cause)")
    }

    private func notSent(_ item: Item, _ cause: String) -> ProxyError {
        let source =
            switch item.job {
            case .post: item.place == nil ? "DBLIB_CF_CALL" : "DBLIB_CHANNEL_PUBLISH"
            case .call: "DBNET_RPC_CALL"
            case .ping: "DBLIB_RTTPING"
            case .listMembers: "DBLIB_CHANNEL_CONNECT"
            }
        return VendorError.disconnected(source).error(.notConnected, "not sent: \(cause)")
    }
}
