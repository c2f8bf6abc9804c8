import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Whose subscriptions a demand counts among at its server, and how many an access rule allows that user.
public struct Quota: Equatable, Codable {
    let user: UInt32
    let limit: Int?

    public init(user: UInt32, limit: Int?) { (self.user, self.limit) = (user, limit) }

    var ifLimited: Quota? { limit == nil ? nil : self }
}

/// How many places each user takes at one server.
public final class UserPlaces {
    private let server: String
    private var taken: [UInt32: Int] = [:]

    init(server: String) { self.server = server }

    public func checkRoom(for count: Int, under quota: Quota) throws(ProxyError) {
        guard let limit = quota.limit, taken[quota.user, default: 0] + count > limit else { return }
        let rule = "the rules of \(server.quoted) allow uid \(quota.user) \(limit) subscriptions (maxSubscriptions)"
        throw ProxyError(.limit, "\(rule); unsubscribe from something first")
    }

    func add(_ count: Int, for user: UInt32) {
        let total = taken[user, default: 0] + count
        taken[user] = total > 0 ? total : nil
    }
}

/// Memory that an upstream keeps for an app, with one of its user's places.
public final class HeldPlace: Holding {
    private let charge: Charge
    private let user: UInt32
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
