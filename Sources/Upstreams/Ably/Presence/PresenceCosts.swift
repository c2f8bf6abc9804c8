import UpstreamAPI

/// Charges the members of one channel: its whole set to all apps, and this machine's own to those that entered them.
struct PresenceCosts {
    private let context: any UpstreamContext
    private let set: any Holding
    private var apps: [ClientID: any Holding] = [:]

    init(context: any UpstreamContext) { (self.context, set) = (context, context.makeHolding(for: nil)) }

    func charges(_ client: ClientID) -> Bool { apps[client] != nil }
    func noteSet(size: Int) { set.bytes = size }

    /// A negative `sign` takes a charge back.
    mutating func count(_ cost: (bytes: Int, clients: [ClientID]), sign: Int) {
        for client in cost.clients {
            let holding = apps[client] ?? context.makeHolding(for: client)
            holding.bytes += sign * cost.bytes
            apps[client] = holding.bytes > 0 ? holding : nil
        }
    }
}
