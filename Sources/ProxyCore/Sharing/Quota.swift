/// Whose subscriptions a demand counts among at its server, and how many an access rule allows that user.
public struct Quota: Equatable, Codable {
    let user: UInt32
    let limit: Int?

    public init(user: UInt32, limit: Int?) { (self.user, self.limit) = (user, limit) }

    var ifLimited: Quota? { limit == nil ? nil : self }
}
