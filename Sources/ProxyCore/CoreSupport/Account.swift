import ProxyProtocol
import UpstreamAPI

/// What one connection costs the daemon in memory and in processor time.
public final class Account {
    public let client: ClientID
    public let user: Principal
    /// Runs what the app's subscriptions have to do.
    public let worker: Worker
    /// The bytes of all that it has open, with those that it may yet need.
    public fileprivate(set) var requests = 0
    /// The bytes that only its unread snapshots keep alive.
    public fileprivate(set) var pinned = 0 {
        didSet { if pinned > oldValue, requests + pinned > ledger.share { onTooMuchPinned() } }
    }
    public var onTooMuchPinned: () -> Void = {}
    fileprivate let ledger: MemoryLedger

    public init(client: ClientID, user: Principal, environment: Environment) {
        (self.client, self.user, ledger) = (client, user, environment.ledger)
        worker = Worker(in: environment)
    }

    /// Why the request that was just charged cannot stay. The last eighth of the budget is not for apps that hold much.
    public var refusal: ProxyError? {
        requests > ledger.share / 4 ? refusal(above: ledger.limit - ledger.limit / 8) : overdraft
    }

    /// Why a subscription that has just grown cannot stay. A full budget is first of all the largest app's problem,
    /// so this only stops growth that outruns the search for that app.
    public var overdraft: ProxyError? { refusal(above: ledger.limit + ledger.limit / 16) }

    private func refusal(above level: Int) -> ProxyError? {
        if requests > ledger.share {
            return ProxyError(.limit, "this connection has used up maxMemoryPerConnection; ask for less on it")
        }
        guard ledger.used > level, requests > ledger.share / 64 else { return nil }
        return ProxyError(.limit, "the daemon has used up maxMemory; ask for less")
    }
}

/// Some bytes in the ledger, until the charge is closed or freed.
public final class Charge: Holding {
    public enum Kind { case cache, request, pinned }

    public var bytes = 0 { didSet { book(bytes - oldValue) } }
    /// Bytes that may be needed later or are shared with others. They count only against the account's share.
    public var reserved = 0 { didSet { if !isClosed { account?.requests += reserved - oldValue } } }
    public private(set) var isClosed = false
    private let kind: Kind
    private let ledger: MemoryLedger
    private let account: Account?

    /// For what apps share.
    public init(_ bytes: Int = 0, sharedIn ledger: MemoryLedger) {
        (kind, self.ledger, account, self.bytes) = (.cache, ledger, nil, bytes)
        book(bytes)
    }

    public init(_ bytes: Int = 0, as kind: Kind = .request, to account: Account) {
        (self.kind, ledger, self.account, self.bytes) = (kind, account.ledger, account, bytes)
        book(bytes)
    }

    deinit { close() }

    /// Later changes count for nothing.
    public func close() {
        (bytes, reserved) = (0, 0)
        isClosed = true
    }

    private func book(_ change: Int) {
        guard !isClosed else { return }
        switch kind {
        case .cache: ledger.caches += change
        case .request:
            ledger.requests += change
            account?.requests += change
        case .pinned:
            ledger.backlogs += change
            account?.pinned += change
        }
    }
}

extension String {
    /// About how much memory it takes in a list. Up to 15 bytes need no allocation.
    @inlinable public var footprint: Int { utf8.count <= 15 ? 16 : 64 + utf8.count }
}
