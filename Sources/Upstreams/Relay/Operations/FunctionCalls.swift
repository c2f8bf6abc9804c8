import ProxyProtocol
import UpstreamAPI

/// Calls of the apps' functions. They get numbers of this daemon, since another server's might equal the hub's.
final class FunctionCalls {
    struct Call: Codable {
        fileprivate let number: Int
        fileprivate let client: ClientID
        /// Nil once the connection that it came on has closed.
        fileprivate var atHub: Int?
    }

    struct State: Codable {
        fileprivate var open: [Int: Call] = [:]
        /// The latest, for `tracker` events and so that a late answer gets the hub's own error.
        fileprivate var closed = Deque<Call>()
    }

    private static let mostClosed = 1000

    var state = State()
    private let connection: HubConnection
    private var context: any UpstreamContext { connection.context }

    init(connection: HubConnection) { self.connection = connection }

    var count: Int { state.open.count }

    func knows(_ number: Int) -> Bool { find(number) != nil }

    func called(_ members: JSONObject, for client: ClientID?) {
        guard let atHub = members["call"]?.int else { return }
        guard let client else { return raise("UNKNOWN_FUNCTION", "no app has registered this function", in: atHub) }
        guard context.hasRoom(client) else {
            return raise("CALLEE_BUSY", "the app that serves this function is not keeping up", in: atHub)
        }
        let call = Call(number: context.uniqueNumber(), client: client, atHub: atHub)
        state.open[call.number] = call
        tell(call, "call", members)
    }

    func tracked(_ members: JSONObject) {
        guard let atHub = members["call"]?.int,
            let call = state.open.values.first(where: { $0.atHub == atHub })
                ?? state.closed.last(where: { $0.atHub == atHub })
        else { return }
        tell(call, "tracker", members)
    }

    /// The hub's number for the call that a `respond` names.
    func hubsNumber(for number: Int?, answeredBy client: ClientID) throws(ProxyError) -> Int {
        guard let call = number.flatMap(find) else {
            throw ProxyError(.badRequest, "there is no such open call; it may have been answered or have ended")
        }
        guard call.client == client else {
            throw ProxyError(.forbidden, "only the app that got call \(call.number) may answer it")
        }
        guard let atHub = call.atHub else {
            throw ProxyError(.notConnected, "call \(call.number) ended with the connection to the hub")
        }
        return atHub
    }

    func finish(_ number: Int) {
        guard let call = state.open.removeValue(forKey: number) else { return }
        if state.closed.count == Self.mostClosed { state.closed.popFirst() }
        state.closed.append(call)
    }

    func clientLeft(_ client: ClientID) {
        for call in state.open.sortedValues where call.client == client {
            finish(call.number)
            call.atHub.map { raise("CALLEE_GONE", "the app that serves this function has left", in: $0) }
        }
    }

    func connectionClosed() {
        state.open.keys.sorted().forEach(finish)
        state.closed = Deque(state.closed.map { Call(number: $0.number, client: $0.client) })
    }

    private func find(_ number: Int) -> Call? { state.open[number] ?? state.closed.last { $0.number == number } }

    private func tell(_ call: Call, _ event: String, _ members: JSONObject) {
        var members = members
        members["call"] = JSON(call.number)
        context.report(.clientEvent(call.client, name: event, members: members))
    }

    private func raise(_ code: JSON, _ message: JSON, in call: Int) {
        connection.ask("respond", ["call": JSON(call), "exception": ["code": code, "message": message]])
    }
}
