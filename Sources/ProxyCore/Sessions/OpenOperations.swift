import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// What an upstream says to an operation.
public enum OperationAnswer {
    /// More follows.
    case part(JSONObject)
    case last(JSONObject, error: ProxyError?)
    /// Also a last answer.
    case list(LongList)
}

/// The operations that one session has yet to answer, within the limits on waiting requests.
final class OpenOperations {
    private struct Entry {
        let client: ClientID
        let identity: Identity
        let access: AccessNeed
        let isSend: Bool
        /// Of the request.
        let size: Int
        let tally: Tally?
        let answer: (OperationAnswer) -> Void
    }

    private struct Load: Equatable {
        var sends = 0
        var sendSize = 0
        var others = 0
        var otherSize = 0

        mutating func count(_ entry: Entry, sign: Int) {
            if entry.isSend {
                (sends, sendSize) = (sends + sign, sendSize + sign * entry.size)
            } else {
                (others, otherSize) = (others + sign, otherSize + sign * entry.size)
            }
        }

        /// Nil stands for no load.
        static func count(_ entry: Entry, sign: Int, in load: inout Load?) {
            var new = load ?? Load()
            new.count(entry, sign: sign)
            load = new == Load() ? nil : new
        }
    }

    private let serverName: String
    private let environment: Environment
    private var entries: [OperationID: Entry] = [:]
    private var total = Load()
    private var byClient: [ClientID: Load] = [:]

    init(serverName: String, environment: Environment) {
        (self.serverName, self.environment) = (serverName, environment)
    }

    var count: Int { entries.count }
    var isEmpty: Bool { entries.isEmpty }
    var waitingSends: Int { total.sends }

    func load(of client: ClientID) -> (count: Int, size: Int) {
        byClient[client].map { ($0.sends + $0.others, $0.sendSize + $0.otherSize) } ?? (0, 0)
    }

    func add(
        _ operation: Operation, _ prepared: PreparedOperation, as identity: Identity, size: Int, countIn tally: Tally?,
        answer: @escaping (OperationAnswer) -> Void
    ) throws(ProxyError) {
        let (limits, own) = (environment.limits, byClient[operation.client] ?? Load())
        if prepared.isSend {
            guard FairShare.admits(total: total.sends, own: own.sends, limit: limits.waitingSends),
                FairShare.admits(size, total: total.sendSize, own: own.sendSize, limit: limits.waitingSendSize)
            else {
                let cause = "too many sends are waiting for \(serverName.quoted) (maxWaitingSends, maxWaitingSendSize)"
                throw ProxyError(.limit, "\(cause); this one was not sent")
            }
        } else if !FairShare.admits(total: total.others, own: own.others, limit: limits.waitingSends) {
            throw ProxyError(.limit, "too many requests are waiting for \(serverName.quoted) (maxWaitingSends)")
        }
        let entry = Entry(
            client: operation.client, identity: identity, access: prepared.access, isSend: prepared.isSend, size: size,
            tally: tally, answer: answer)
        entries[operation.id] = entry
        count(entry, sign: 1)
    }

    /// Those that need a grant which the rules do not give, even if their app has left.
    func forbidden(by rules: ServerAccess) -> Set<OperationID> {
        Set(entries.filter { $1.access != .anyGrant && !rules.allows($1.access, to: $1.identity) }.keys)
    }

    func pass(part members: JSONObject, to id: OperationID) { entries[id]?.answer(.part(members)) }

    func finish(_ id: OperationID, members: JSONObject = [:], error: ProxyError?) {
        finish(id, with: .last(members, error: error))
    }

    func finish(_ id: OperationID, with answer: OperationAnswer) {
        guard let entry = entries.removeValue(forKey: id) else { return }
        count(entry, sign: -1)
        if case .last(_, let error) = answer { entry.tally?.countSend(SendOutcome(error: error), durable: false) }
        entry.answer(answer)
    }

    func abandonAll() {
        let error = ProxyError(.outcomeUnknown, "the session with \(serverName.quoted) ended before the answer came")
        for id in entries.keys.sorted() { finish(id, error: error) }
    }

    private func count(_ entry: Entry, sign: Int) {
        total.count(entry, sign: sign)
        Load.count(entry, sign: sign, in: &byClient[entry.client])
    }
}
