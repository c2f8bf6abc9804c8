import CoreSupport
import DurableSends
import Journal
import ProxyProtocol
import Sessions
import UpstreamAPI

/// `send` with `durable`, and `send-status`.
struct DurableSendRequests {
    /// Beyond its line.
    private static let sizeOfRequest = 600

    let sends: DurableSends
    let journal: Journal
    let servers: ServerRegistry
    let environment: Environment

    func send(_ request: inout Request) throws(ProxyError) {
        let server = try request.server(among: servers)
        guard let timeout = try request.arguments.positiveDuration("timeout") else {
            throw request.arguments.error(
                "timeout", "is required with \"durable\": how long may it wait, such as \"8h\"?")
        }
        guard try request.arguments.bool("queue") != false else {
            throw request.arguments.error("queue", "cannot be false with \"durable\", which always waits")
        }
        var operation = Operation(
            id: OperationID(environment.nextNumber()), client: request.app.id, name: request.name,
            arguments: request.arguments)
        operation.isDurable = true
        let prepared = try server.requests.prepare(operation)
        try request.require(prepared.access, on: server)
        sends.accept(
            request.arguments.unread, as: prepared, for: server, timeout: timeout, from: request.app,
            answer: try awaitAnswer(to: request))
    }

    func status(_ request: inout Request) throws(ProxyError) {
        let id = try request.arguments.requiredString("sendId")
        let waits = try request.arguments.bool("wait") ?? false
        try request.arguments.finish()
        sends.lookUp(id, waits: waits, for: request.app, answer: try awaitAnswer(to: request))
    }

    private func awaitAnswer(to request: Request) throws(ProxyError) -> DurableSends.Answer {
        let charge = Charge(Self.sizeOfRequest + request.size, to: request.app.account)
        if let refusal = request.app.account.refusal { throw refusal }
        let answer = request.responder.awaitAnswers(charge: charge)
        return { [journal, app = request.app] result in
            switch result {
            case .success(let members): answer(.last(members, error: nil))
            case .failure(let error): answer(.last([:], error: journal.readers.wording(of: error, for: app)))
            }
        }
    }
}
