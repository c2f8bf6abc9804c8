import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// What an upstream says to an operation.
public enum OperationAnswer {
    /// More follows.
    case part(JSONObject)
    case last(JSONObject, error: ProxyError?)
}

/// The operations that one session has yet to answer, within the limits on waiting requests.
final class OpenOperations {
    private struct Entry {
        let client: ClientID
        let identity: Identity
        let access: AccessNeed
        /// The size of the request, if it is a send.
        let sendSize: Int?
        let answer: (OperationAnswer) -> Void
    }

    private let serverName: String
    private let environment: Environment
    private var entries: [OperationID: Entry] = [:]
    private var sends = SendBudget()

    init(serverName: String, environment: Environment) {
        (self.serverName, self.environment) = (serverName, environment)
    }

    var count: Int { entries.count }
    var isEmpty: Bool { entries.isEmpty }
    var waitingSends: Int { sends.count }

    func add(
        _ operation: Operation, needing access: AccessNeed, as identity: Identity, sendSize: Int?,
        answer: @escaping (OperationAnswer) -> Void
    ) throws(ProxyError) {
        let limits = environment.limits
        if let sendSize {
            guard sends.admits(sendSize, from: operation.client, limits: limits) else {
                let cause = "too many sends are waiting for \(serverName.quoted) (maxWaitingSends, maxWaitingSendSize)"
                throw ProxyError(.limit, "\(cause); this one was not sent")
            }
            sends.add(sendSize, from: operation.client)
        } else if count - waitingSends >= limits.waitingSends {
            throw ProxyError(.limit, "too many requests are waiting for \(serverName.quoted) (maxWaitingSends)")
        }
        entries[operation.id] = Entry(
            client: operation.client, identity: identity, access: access, sendSize: sendSize, answer: answer)
    }

    /// Those that need a grant which the rules do not give, even if their app has left.
    func forbidden(by rules: ServerAccess) -> Set<OperationID> {
        Set(entries.filter { $1.access != .anyGrant && !rules.allows($1.access, to: $1.identity) }.keys)
    }

    func pass(part members: JSONObject, to id: OperationID) { entries[id]?.answer(.part(members)) }

    func finish(_ id: OperationID, members: JSONObject = [:], error: ProxyError?) {
        guard let entry = entries.removeValue(forKey: id) else { return }
        if let size = entry.sendSize { sends.remove(size, from: entry.client) }
        entry.answer(.last(members, error: error))
    }

    func abandonAll() {
        let error = ProxyError(.outcomeUnknown, "the session with \(serverName.quoted) ended before the answer came")
        for id in entries.keys.sorted() { finish(id, error: error) }
    }
}
