import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Reads requests on the relay's side, so that this daemon can share them and apply its own access rules.
public protocol RequestRules {
    func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope
    /// The result is never run.
    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation
    var probeURL: String? { get }
}

/// The rules for a hub whose vendor is not known beforehand. The hub checks the rest. Where a vendor might read a name
/// as another, it counts as any name.
struct GeneralRules: RequestRules {
    static let operations: [OperationKind] = [
        "send", "ping", "options", "set", "cookies", "presence", "history", "call", "register", "unregister", "respond",
        "resetqueue", "mpn.register", "mpn.subscribe", "mpn.modify", "mpn.unsubscribe", "mpn.resetBadge", "mpn.list",
        "mpn.find", "mpn.watch",
    ]

    let probeURL: String?

    func scope(for feed: FeedRequest, options: inout OptionReader) throws(ProxyError) -> FeedScope {
        switch feed {
        case .table(let table):
            var scope = try TableKeys.scope(of: table, reading: &options)
            scope.snapshotLength = TableKeys.usualSnapshotLength
            return scope
        case .channel(let channel):
            let params = try options.table("params")?.object.members.sorted { $0.key < $1.key } ?? []
            return FeedScope(
                options: params.isEmpty ? [:] : ["params": .object(JSONObject(members: params))],
                accessNames: Self.names(channel.name))
        }
    }

    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        var options = operation.arguments
        let (channel, target) = (try options.string("channel"), try options.string("target"))
        let place = channel != nil && target != nil ? .unbounded : Self.names(channel ?? target)
        let action = try options.string("action")?.trimmed.lowercased() ?? "get"
        func need(_ access: AccessNeed, effect: PreparedOperation.Effect? = nil) -> PreparedOperation {
            PreparedOperation(access, isSend: operation.name == "send", effect: effect) { _ in }
        }
        return switch operation.name {
        case "ping": need(.anyGrant)
        case "respond", "unregister": need(.anyGrant, effect: .releases)
        case "options": need(.localGrant)
        case "send", "call": need(.grant(.send, place))
        case "history": need(.grant(.subscribe, place))
        case "presence" where action == "get": need(.grant(.subscribe, place))
        case "presence": need(.grant(.send, place), effect: action == "leave" ? .releases : nil)
        case "register": need(.grant(.register, .these([try options.requiredString("function")])))
        case "mpn.subscribe":
            need(.grant(.subscribe, try options.strings("items").map(AccessNames.these) ?? .unbounded))
        case "mpn.list", "mpn.find", "mpn.watch": need(.grant(.subscribe, .unbounded))
        case "mpn.register", "mpn.modify", "mpn.resetBadge": need(.grant(.send, .unbounded))
        case "mpn.unsubscribe" where !options.isGiven("filter"): need(.grant(.send, .unbounded))
        default: need(.administrator)
        }
    }

    private static func names(_ name: String?) -> AccessNames {
        guard let name, !name.utf8.starts(with: "[".utf8), name.utf8.last != UInt8(ascii: "*") else {
            return .unbounded
        }
        return .these([name])
    }
}
