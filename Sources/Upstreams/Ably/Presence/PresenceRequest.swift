import ProxyProtocol
import UpstreamAPI

/// A checked `presence` operation.
struct PresenceRequest {
    enum Action: String, CaseIterable { case enter, update, leave, get }

    let operation: OperationID
    let client: ClientID
    let channel: ChannelName
    let action: Action
    /// Nil only in a `get` of everyone.
    let member: ExactString?
    /// `data`, `encoding` and `extras`, as they go on the wire.
    let content: JSONObject
    let deadline: Instant?
    var isServerWaking = false

    init(_ operation: Operation, identity: String?, in environment: Environment) throws(ProxyError) {
        var options = operation.arguments
        (self.operation, client) = (operation.id, operation.client)
        channel = try ChannelName(options.requiredString("channel"))
        guard let action: Action = try options.choice("action") else { throw options.missing("action") }
        self.action = action
        let name = try options.string("member") ?? (action == .get ? nil : identity)
        member = name.map { ExactString($0) }
        var content = try options.payload(for: channel, in: environment).fields
        content["extras"] = try options.extras()
        self.content = content
        deadline = try options.positiveDuration("timeout").map { environment.now + $0 }
        try options.finish()
        guard name != nil || action == .get else {
            throw options.error("member", "is required, since \(environment.name) has no clientId")
        }
        guard name != "", name != "*" else { throw options.error("member", "must name one member") }
    }
}
