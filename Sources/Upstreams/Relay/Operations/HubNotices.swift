import ProxyProtocol
import UpstreamAPI

/// Finds the apps that an event is for which belongs to no subscription.
final class HubNotices {
    private let operations: RelayedOperations
    private let context: any UpstreamContext
    private var sessionID: JSON?

    init(operations: RelayedOperations, context: any UpstreamContext) {
        (self.operations, self.context) = (operations, context)
    }

    func handle(_ name: String, _ event: JSONObject) {
        let members = JSONObject(members: event.members.filter { $0.key != "event" && $0.key != "server" })
        let holdings = operations.holdings
        switch name {
        case "call":
            let function = HeldName.function(ExactString(members["function"]?.string ?? ""))
            operations.calls.called(members, for: holdings.owners(of: function).first)
        case "tracker": operations.calls.tracked(members)
        case "membership": holdings.membershipChanged(members)
        case "registration": holdings.registrationChanged(members)
        case "mpn": operations.devices.changed(members)
        case "queue-exceeded":
            for client in holdings.functionOwners { context.report(.clientEvent(client, name: name, members: members)) }
        case "property":
            guard let property = members["name"]?.string else { return }
            guard property != "sessionId" else { return sessionIs(members["value"] ?? .null) }
            let about = members["value"]?["name"]?.string.map {
                $0.hasSuffix("*") ? AccessNames.unbounded : .these([$0])
            }
            context.report(.property(name: property, value: members["value"] ?? .null, about: about))
        default: break
        }
    }

    /// Takes the `sessionId` of a reply to an app's `register`, which the app reads there.
    func registered(in id: JSON) {
        if sessionID == nil || operations.holdings.functionOwners.count <= 1 { sessionID = id } else { sessionIs(id) }
    }

    /// The hub says it once for watching, once for having functions, and for each one that is registered again.
    func sessionIs(_ id: JSON) {
        guard exchange(&sessionID, with: id) != id else { return }
        context.report(.property(name: "sessionId", value: id))
        for client in operations.holdings.functionOwners {
            context.report(.clientEvent(client, name: "property", members: ["name": "sessionId", "value": id]))
        }
    }
}
