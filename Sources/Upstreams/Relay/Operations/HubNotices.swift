import ProxyProtocol
import UpstreamAPI

/// Finds the apps that an event is for which belongs to no subscription.
final class HubNotices {
    private let operations: RelayedOperations
    private let context: any UpstreamContext
    private var lastProperty: JSONObject?

    init(operations: RelayedOperations, context: any UpstreamContext) {
        (self.operations, self.context) = (operations, context)
    }

    func handle(_ name: String, _ event: JSONObject) {
        let members = JSONObject(members: event.members.filter { $0.key != "event" && $0.key != "server" })
        let holdings = operations.holdings
        func tell(_ clients: [ClientID]) {
            for client in clients { context.report(.clientEvent(client, name: name, members: members)) }
        }
        switch name {
        case "call":
            let function = HeldName.function(ExactString(members["function"]?.string ?? ""))
            operations.calls.called(members, for: holdings.owners(of: function).first)
        case "tracker": operations.calls.tracked(members)
        case "membership": holdings.membershipChanged(members)
        case "mpn": tell(holdings.owners(of: .pushWatch))
        case "queue-exceeded": tell(holdings.functionOwners)
        case "property":
            guard let property = members["name"]?.string else { return }
            // It comes once for watching and once for having functions.
            let isRepeat = exchange(&lastProperty, with: members) == members
            guard !isRepeat || property != "sessionId" else { return }
            let about = members["value"]?["name"]?.string.map {
                $0.hasSuffix("*") ? AccessNames.unbounded : .these([$0])
            }
            context.report(.property(name: property, value: members["value"] ?? .null, about: about))
            if property == "sessionId" { tell(holdings.functionOwners) }
        default: break
        }
    }
}
