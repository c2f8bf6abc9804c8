import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Whose subscriptions a demand counts among at its server, and how many an access rule allows that user.
public struct Quota: Equatable, Codable {
    let user: Principal
    let limit: Int?

    public init(user: Principal, limit: Int?) { (self.user, self.limit) = (user, limit) }

    var ifLimited: Quota? { limit == nil ? nil : self }
}

/// What each user takes at one server. A rule's limit holds for its subscriptions, and for the feeds that they have
/// opened: one list may need several, and a stream outlasts its subscription.
public final class UserPlaces {
    private let server: String
    private var taken: [Principal: Int] = [:]
    private var opened: [Principal: [FeedID: Feed]] = [:]

    init(server: String) { self.server = server }

    public func checkRoom(under quota: Quota) throws(ProxyError) {
        if let limit = quota.limit, taken[quota.user, default: 0] >= limit { throw refusal(under: quota) }
    }

    /// Returns the user's lingering feeds that must go before it can open `count` more.
    func feedsInTheWay(of count: Int, under quota: Quota) throws(ProxyError) -> [Feed] {
        guard let limit = quota.limit, opened[quota.user, default: [:]].count + count > limit else { return [] }
        // A feed that only others use would stay without this user.
        let own = opened[quota.user, default: [:]].sortedValues.filter { feed in
            feed.uses.isEmpty || feed.uses.values.contains { $0[0].demand.quota?.user == quota.user }
        }
        let (excess, lingering) = (max(own.count + count - limit, 0), own.filter(\.uses.isEmpty))
        guard excess <= lingering.count else { throw refusal(under: quota) }
        return Array(lingering.prefix(excess))
    }

    func note(_ feed: Feed) {
        guard let user = feed.state.opener else { return }
        opened[user, default: [:]][feed.id] = feed.isReleased ? nil : feed
        if opened[user]?.isEmpty == true { opened[user] = nil }
    }

    private func refusal(under quota: Quota) -> ProxyError {
        let rule = "the rules of \(server.quoted) allow \(quota.user) \(quota.limit ?? 0) subscriptions"
        return ProxyError(.limit, "\(rule) there (maxSubscriptions); unsubscribe from something first")
    }

    func add(_ count: Int, for user: Principal) {
        let total = taken[user, default: 0] + count
        taken[user] = total > 0 ? total : nil
    }
}

/// Memory that an upstream keeps for an app, with one of its user's places.
public final class HeldPlace: Holding {
    private let charge: Charge
    private let user: Principal
    private let places: UserPlaces

    public init(of account: Account, among places: UserPlaces) {
        (charge, user, self.places) = (Charge(to: account), account.user, places)
        places.add(1, for: user)
    }

    deinit { places.add(-1, for: user) }

    public var bytes: Int {
        get { charge.bytes }
        set { charge.bytes = newValue }
    }
}
