import Codecs
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// This member's lease in etcd, and what it last read there. All that a member holds hangs on that one lease.
final class Membership {
    struct State: Codable {
        fileprivate let fleet: String
        fileprivate let member: String
        fileprivate let lease: Int
    }

    private static let leaseSeconds = 5
    /// From sending a renewal. What it leaves of the lease is the room for clocks that run at different rates.
    private static let timeToAct = Duration.seconds(4.5)
    private static let timeBetweenRenewals = Duration.seconds(1)
    private static let timeToComplain = Duration.seconds(2)
    private static let timeBetweenNodeChecks = Duration.seconds(15)

    let etcd: EtcdClient
    /// The records or the lease may have changed.
    var onChange: () -> Void = {}
    private(set) var lease: Int
    private(set) var hasLeft = false
    private(set) var isLeaving = false
    private let services: FleetServices
    private let watch: EtcdWatch
    private let joinedAt: Instant
    private var latest = Records()
    private var isGranted = false
    private var validUntil: Instant?
    private var lastFailure: String?
    /// It is logged once, until a write has worked.
    private var lastRefusal: Int?
    private var isUnconfirmed = false
    private var isReading = false
    private var isReadDue = false
    /// What the transactions that are under way are about.
    private var writing: Set<String> = []
    private var nextNodeCheck: Instant
    private var renewal: Timer?
    private var expiry: Timer?
    private var hasComplained = false

    init(settings: FleetSettings, services: FleetServices) {
        (self.services, joinedAt, nextNodeCheck) = (services, services.now, services.now)
        (etcd, watch) = (EtcdClient(settings: settings, services: services), EtcdWatch(services: services))
        lease = Self.newLease(services)
        watch.onChange = { [unowned self] in refresh() }
    }

    var settings: FleetSettings { etcd.settings }
    var name: String { settings.advertise.httpOrigin }
    private var prefix: String { "/rtproxy/\(settings.name)/" }

    /// Whether etcd is sure to count this member still. It reads the clock afresh, since the process may have been frozen.
    var isValid: Bool { validUntil.map { max(services.now, services.environment.clock.preciseNow) < $0 } ?? false }
    /// Nil without a valid lease, since they may be old then.
    var records: Records? { isValid ? latest : nil }
    var lastRecords: Records { latest }

    /// Why there is no lease, once that is more than the moment that it takes to get one.
    var error: ProxyError? {
        guard !isValid, lastFailure != nil || services.now - joinedAt >= Self.timeToComplain else { return nil }
        return noQuorum
    }

    /// Like `error`, but already while the lease is running out.
    var doubt: ProxyError? {
        validUntil.map { $0 - services.now < Self.timeToAct - Self.timeToComplain } == true ? noQuorum : error
    }

    private var noQuorum: ProxyError {
        ProxyError(.notConnected, "this member cannot reach a quorum of etcd" + (lastFailure.map { " (\($0))" } ?? ""))
    }

    var saved: State? { isGranted && !isLeaving ? State(fleet: settings.name, member: name, lease: lease) : nil }

    /// Returns false if that was another member's state.
    func restore(_ state: State) -> Bool {
        guard state.fleet == settings.name, state.member == name else { return false }
        (lease, isGranted) = (state.lease, true)
        return true
    }

    /// The settings may have changed where the watch is.
    func apply(_ new: FleetSettings) {
        if exchange(&etcd.settings, with: new) != new { watch.stop() }
    }

    // MARK: The lease

    func start() {
        guard renewal == nil, !isLeaving else { return }
        tick()
    }

    private func tick() {
        let wasSlow = exchange(&isUnconfirmed, with: true)
        renewal = services.environment.after(Self.timeBetweenRenewals / (wasSlow && isValid ? 2 : 1)) { [self] in tick()
        }
        isGranted ? renew() : grant()
        guard let error else { return }
        if !exchange(&hasComplained, with: true) { services.log(.warning, error.message) }
        onChange()
    }

    private func grant() {
        call("lease/grant", ["ID": "\(lease)", "TTL": JSON(Self.leaseSeconds)], accepting: EtcdClient.alreadyExists) {
            [self] _ in
            if !exchange(&isGranted, with: true) { renew() }
        }
    }

    /// A node that has been deposed may still renew, so only a read through the quorum confirms it.
    private func renew() {
        let sentAt = services.now
        call("lease/keepalive", ["ID": "\(lease)"], accepting: EtcdClient.notFound) { [self] answer in
            guard Records.number(answer["TTL"]) > 0 else { return lose(because: "its lease has ended") }
            call("kv/range", Transaction.range(under: prefix)) { [self, known = latest.revision] range in
                // A backup holds the leases too, so the renewal has worked.
                guard Records.number(range["header"]?["revision"]) >= known else {
                    return lose(because: "etcd has gone back to an earlier state")
                }
                confirm(until: sentAt + Self.timeToAct)
                take(range)
            }
        }
    }

    private func confirm(until end: Instant) {
        // Whoever has acted under the last renewal must stop before this one counts.
        if validUntil != nil, !isValid { onChange() }
        let end = max(validUntil ?? end, end)
        (validUntil, lastFailure, isUnconfirmed) = (end, nil, false)
        expiry?.cancel()
        expiry = services.environment.timers.add(at: end) { [self] in onChange() }
        if exchange(&hasComplained, with: false) { services.log(.info, "this member has reached etcd again") }
        watch.follow(Transaction.range(under: prefix), with: etcd)
        guard nextNodeCheck <= services.now else { return }
        nextNodeCheck = services.now + Self.timeBetweenNodeChecks
        etcd.checkSpareNodes()
    }

    /// etcd may have lost everything, so its revisions start anew too.
    private func lose(because cause: String) {
        services.log(.warning, "this member takes a new lease in etcd, since \(cause)")
        (lease, isGranted, validUntil, latest) = (Self.newLease(services), false, nil, Records())
        (writing, isReading, lastFailure) = ([], false, cause)
        watch.stop()
        onChange()
        grant()
    }

    /// Lets the others take over at once.
    func leave() {
        guard !exchange(&isLeaving, with: true) else { return }
        hasLeft = !isValid
        (validUntil, onChange) = (nil, {})
        for timer in [renewal, expiry] { timer?.cancel() }
        watch.stop()
        if !hasLeft { etcd.call("lease/revoke", ["ID": "\(lease)"]) { [self] _ in hasLeft = true } }
    }

    private static func newLease(_ services: FleetServices) -> Int { Int(services.environment.clock.random() >> 2) + 1 }

    // MARK: The records

    /// Does nothing while another about the same `subject` is under way. Its effect shows in the records.
    func write(about subject: String, _ transaction: Transaction) {
        guard isValid, writing.insert(subject).inserted else { return }
        let request = transaction.request(since: latest, prefix: prefix)
        call("kv/txn", request) { [self] answer in
            writing.remove(subject)
            lastRefusal = nil
            var range = answer["responses"]?.array?.last?["response_range"]?.object
            range?["header"] = answer["header"]
            if let range { take(.object(range)) }
        } otherwise: { [self] in
            writing.remove(subject)
        }
    }

    private func refresh() {
        isReadDue = isReading
        guard !exchange(&isReading, with: true) else { return }
        call("kv/range", Transaction.range(under: prefix)) { [self] range in
            isReading = false
            take(range)
            if isReadDue { refresh() }
        } otherwise: { [self] in
            isReading = false
        }
    }

    private func take(_ range: JSON) {
        let records = Records(range, prefix: prefix)
        if records.revision >= latest.revision { latest = records }
        onChange()
    }

    /// Answers that come after the lease has changed are dropped. A refusal with the code `accepting` counts as an empty one.
    private func call(
        _ path: String, _ body: JSON, accepting: Int? = nil, then use: @escaping (JSON) -> Void,
        otherwise: @escaping () -> Void = {}
    ) {
        etcd.call(path, body) { [self, lease] result in
            guard lease == self.lease, !isLeaving else { return }
            switch result {
            case .success(let answer): use(answer)
            case .failure(let failure) where failure.code != nil && failure.code == accepting: use(.null)
            case .failure(let failure):
                lastFailure = failure.message
                if let code = failure.code, code != EtcdClient.notFound, exchange(&lastRefusal, with: code) != code {
                    services.log(.warning, "etcd has refused a request: \(failure.message)")
                }
                otherwise()
            }
        }
    }

    // MARK: Other members

    /// A request to another member's front door; nil if its address is unfit for the fleet's token.
    func request(to member: String, _ path: String, _ query: [(String, String)], isWebSocket: Bool = false)
        -> HTTPRequest?
    {
        guard let address = try? WebAddress(parsing: member), address.isSecure || !settings.advertise.isSecure else {
            return nil
        }
        let own = [("fleet", settings.name), ("to", member), ("member", name), ("lease", String(lease))]
        let keys = (own + query).map { $0 + "=" + Percent.encode($1) }
        return HTTPRequest(
            url: (isWebSocket ? address.webSocketOrigin : address.httpOrigin) + path + "?"
                + keys.joined(separator: "&"),
            headers: [HTTPHeader("Authorization", "Bearer " + settings.token)], cutMark: isWebSocket ? "\n" : nil)
    }
}
