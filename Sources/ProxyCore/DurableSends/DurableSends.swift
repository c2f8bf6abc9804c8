import Apps
import CoreSupport
import Journal
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// Sends that are kept on disk until they have an outcome.
public final class DurableSends: SendBacklog {
    /// Called once, with the members of the reply.
    public typealias Answer = (Result<JSONObject, ProxyError>) -> Void

    /// How long a stop waits for the answers to sends in flight.
    private static let stopPatience = Duration.seconds(1)

    private let journal: Journal
    private let environment: Environment
    private let services: SendServices
    private let listeners: SendListeners
    private let loader: SendLoader
    private let sweep: OutcomeSweep
    private var store: SendStore { services.store }
    /// By number.
    private var open: [Int: DurableSend] = [:]
    private var lanes: [SendLane.Key: SendLane] = [:]
    private var quota = SendQuota()
    private var lastNumber = 0 { didSet { sweep.lastNumber = lastNumber } }
    private var onNoneInFlight: (() -> Void)?

    public init(journal: Journal, servers: ServerRegistry, apps: AppRegistry, environment: Environment) {
        (self.journal, self.environment) = (journal, environment)
        let store = SendStore(disk: journal.disk, environment: environment)
        services = SendServices(servers: servers, apps: apps, store: store, environment: environment)
        listeners = SendListeners(apps: apps, environment: environment)
        loader = SendLoader(disk: journal.disk, environment: environment)
        sweep = OutcomeSweep(disk: journal.disk, environment: environment)
        servers.tell(backlog: self)
        store.onSaved = { [unowned self] in saved($0) }
        store.onRefused = { [unowned self] in refuse($0, $1) }
        services.onProgress = { [unowned self] in progressed($0) }
        loader.onRow = { [unowned self] in restore($1, number: $0) }
        loader.onFinished = { [unowned self] number in
            lastNumber = number
            if number > 0 { sweep.start() }
        }
        journal.onLost = { [unowned self] in store.saveAnew(open.sortedValues) }
    }

    public func start() {
        if journal.hasFolder { loader.start() }
    }

    // MARK: Requests

    /// Stores a send that its upstream has read, and that the app is allowed. `arguments` are the upstream's.
    public func accept(
        _ arguments: JSONObject, as prepared: PreparedOperation, for server: Server, timeout: Duration, from app: App,
        answer: @escaping Answer
    ) {
        guard let durability = prepared.durability else {
            return answer(.failure(ProxyError(.badRequest, "\"durable\" is only for \"send\"")))
        }
        var arguments = arguments
        for member in durability.fixedArguments.members { arguments[member.key] = member.value }
        let (request, deadline) = (JSON.object(arguments).bytes, environment.wallTime + timeout.milliseconds)
        let answer: Answer = { [tally = server.hub.tally] result in
            // One that may have been stored is counted by the process that finds it.
            if case .failure(let error) = result, error.code != .outcomeUnknown {
                tally.countSend(.notSent, durable: true)
            }
            answer(result)
        }
        whenReady(failing: answer) { [self] () throws(ProxyError) in
            if let slowness = journal.disk.slowness { throw slowness }
            try quota.checkRoom(for: request.count, of: app.state.peer.user, within: environment.limits)
            lastNumber += 1
            let send = DurableSend(
                id: SendID(random: environment.clock.random(), number: lastNumber), server: server.name,
                protocolName: server.settings.protocolName, peer: app.state.peer,
                origin: DurableSend.Origin(epoch: environment.state.epoch, client: app.id), deadline: deadline,
                request: request, stage: .offered)
            (send.access, send.durability) = (prepared.access, durability)
            send.onAccepted = { [id = send.id] in
                answer($0.map { .failure($0) } ?? .success(["sendId": .string(id.text)]))
            }
            add(send)
            store.save(send)
        }
    }

    /// With `waits`, answers only once there is an outcome.
    public func lookUp(_ sendID: String, waits: Bool, for app: App, answer: @escaping Answer) {
        let kept = "outcomes are kept for \(OutcomeSweep.daysKept) days, for the sending user and administrators"
        let unknown = ProxyError(.unknownSend, "there is no such durable send; \(kept)")
        func maySee(_ user: Principal) -> Bool { app.isAdministrator || user == app.state.peer.user }
        whenReady(failing: answer) { [self] () throws(ProxyError) in
            guard let id = SendID(sendID.trimmed) else { throw unknown }
            if let send = open[id.number], send.id == id {
                guard maySee(send.peer.user) else { throw unknown }
                guard waits, !app.queue.isClosed else { return answer(.success(Self.describe(send, send.state))) }
                return listeners.wait(for: send, as: app.id, answer)
            }
            journal.disk.read([SendRows.outcome(of: id)]) { result in
                answer(
                    result.flatMap { rows in
                        guard let outcome = rows[0].first.flatMap(SendRows.outcome), maySee(outcome.user) else {
                            return .failure(unknown)
                        }
                        return .success(Self.heading(id, outcome.server).followed(by: outcome.members))
                    })
            }
        }
    }

    public func clientLeft(_ client: ClientID) { listeners.clientLeft(client) }

    private func whenReady(failing answer: @escaping Answer, _ job: @escaping () throws(ProxyError) -> Void) {
        guard journal.hasFolder else {
            let advice = "set stateDirectory in the configuration, and reload it"
            return answer(.failure(ProxyError(.unsupported, "durable sends need a folder for the journal; \(advice)")))
        }
        loader.whenLoaded { failure in
            do throws(ProxyError) {
                if let failure { throw failure }
                try job()
            } catch {
                answer(.failure(error))
            }
        }
    }

    private static func heading(_ id: SendID, _ server: String) -> JSONObject {
        ["server": .string(server), "sendId": .string(id.text)]
    }

    private static func describe(_ send: DurableSend, _ state: SendState) -> JSONObject {
        heading(send.id, send.server).followed(by: state.members)
    }

    // MARK: A send's way

    private func add(_ send: DurableSend) {
        let key = SendLane.Key(send)
        let lane = lanes[key] ?? SendLane(key: key, services: services)
        (lanes[key], open[send.id.number]) = (lane, send)
        lane.add(send)
        quota.count(send, sign: 1)
        listeners.opened(send)
        services.watchExpiry(of: send)
    }

    private func restore(_ send: DurableSend?, number: Int) {
        guard let send else { return store.delete(number) }
        store.noteLoaded(send)
        do {
            // It finds out for how long a repeat is safe, which the expiry depends on.
            defer { add(send) }
            _ = try services.prepare(send, as: SendLane.Key(send).client)
        } catch {
            return services.fail(send, error)
        }
        if send.timeLeft(at: environment.wallTime) <= 0 { services.expire(send) }
    }

    private func saved(_ send: DurableSend) {
        switch send.stage {
        case .offered:
            send.stage = .confirming
            store.save(send)
        case .confirming:
            send.stage = .queued
            send.onAccepted.take()?(nil)
            sweep.start()
        case .marking: send.stage = .marked
        case .finishing(let outcome):
            services.servers[send.server]?.hub.tally.countSend(SendOutcome(error: outcome.error), durable: true)
            remove(send, outcome: Self.describe(send, outcome))
        case .queued, .marked, .sending, .gone: break
        }
        progressed(send)
    }

    private func refuse(_ send: DurableSend, _ error: ProxyError) {
        send.onAccepted.take()?(error)
        store.delete(send.id.number)
        remove(send, outcome: nil)
    }

    private func remove(_ send: DurableSend, outcome: JSONObject?) {
        let key = SendLane.Key(send)
        quota.count(send, sign: -1)
        (send.stage, send.request, open[send.id.number]) = (.gone, [], nil)
        send.expiry.take()?.cancel()
        store.forget(send)
        lanes[key]?.noteOneGone()
        if lanes[key]?.count == 0 { lanes[key] = nil }
        listeners.closed(send, outcome: outcome)
    }

    private func progressed(_ send: DurableSend) {
        // A reload may have come while the disk or the upstream had it.
        if send.isQueued { check(send) }
        lanes[SendLane.Key(send)]?.advanceSoon()
        if onNoneInFlight != nil, !hasSendsInFlight, let next = onNoneInFlight.take() { environment.later(next) }
    }

    // MARK: Servers

    public func countOfSends(to server: Server) -> Int {
        lanes.values.reduce(0) { $0 + ($1.key.server == server.name ? $1.count : 0) }
    }

    public func statusChanged(of server: Server) {
        for lane in lanes.sortedValues where lane.key.server == server.name { lane.serverChanged() }
    }

    /// Call it after a reload. Fails the sends that have lost their server or their grant.
    public func applyRules() {
        start()
        var unchecked = Deque(open.sortedValues)
        environment.chores.keepDoing { [self] in unchecked.popFirst().map(check) != nil }
        for lane in lanes.sortedValues { lane.serverChanged() }
    }

    private func check(_ send: DurableSend) {
        guard send.isWaiting else { return }
        do { _ = try services.allowedServer(of: send) } catch { services.fail(send, error) }
    }

    // MARK: Ending

    /// Whether all that is known of the sends is on disk, or cannot be.
    public var isIdle: Bool { store.isIdle && services.unflushedCount == 0 }
    private var hasSendsInFlight: Bool { lanes.values.contains(where: \.hasSendsInFlight) }

    /// Nothing more goes out, and what upstreams have not written is queued again. `next` runs once the rest is
    /// answered, or has had its moment.
    public func stop(then next: @escaping () -> Void = {}) {
        services.isStopping = true
        for lane in lanes.sortedValues { lane.advanceSoon() }
        guard hasSendsInFlight else { return next() }
        onNoneInFlight = next
        environment.after(Self.stopPatience) { [self] in onNoneInFlight.take()?() }
    }

    /// Answers the open requests, which the next process will not know of.
    public func prepareToSave() {
        let restart = ProxyError(.notConnected, "the daemon is restarting; try again")
        loader.releaseWaiting(restart)
        listeners.failAll(restart)
        for send in open.sortedValues {
            guard let onAccepted = send.onAccepted.take() else { continue }
            guard case .confirming = send.stage else {
                onAccepted(restart)
                continue
            }
            let cause = "the daemon restarted while the disk was storing it; ask send-status for \(send.id.text.quoted)"
            onAccepted(ProxyError(.outcomeUnknown, cause))
        }
    }
}
