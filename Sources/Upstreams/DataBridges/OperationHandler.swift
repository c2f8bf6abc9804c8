import ProxyProtocol
import UpstreamAPI

/// Takes the apps' operations: answers those that it can at once, and puts the others in the request queue.
struct OperationHandler {
    let connection: Connection
    let channels: Channels
    let functions: ClientFunctions
    let queue: RequestQueue
    let context: any UpstreamContext

    func perform(_ request: Request, for operation: Operation, isServerWaking: Bool) throws(ProxyError) {
        let (id, client) = (operation.id, operation.client)
        func enqueue(_ job: RequestQueue.Item.Job, at destination: Destination, _ patience: Request.Patience)
            throws(ProxyError)
        {
            let waits = patience.waitsForSession ?? isServerWaking
            try queue.add(
                RequestQueue.Item(job: job, operation: id, destination: destination, outlastsSession: waits),
                in: .app(client),
                timeout: patience.timeout)
        }
        switch request {
        case .send(let message, let destination, let patience):
            try checkJoinable(destination)
            try enqueue(.post(message), at: destination, patience)
        case .call(let message, let destination, let patience):
            try checkJoinable(destination)
            try enqueue(.call(message), at: destination, patience)
        case .listMembers(let destination, let patience):
            guard channels.isListed(destination) else {
                return try enqueue(.listMembers, at: destination, patience)
            }
            context.report(.reply(id, members: ["members": try channels.members(of: destination)]))
        case .ping:
            try queue.add(
                .init(job: .ping, operation: id), in: .upstream, timeout: connection.settings.connectionTimeout)
        case .register(let name):
            try checkFunctionsAreOn()
            try functions.register(name, for: client)
            context.report(.reply(id, members: ["sessionId": JSON(connection.sessionID)]))
        case .unregister(let name):
            try functions.unregister(name, for: client)
            context.report(.reply(id))
        case .respond(let call, let reply, let isTracked):
            let message = try functions.message(for: reply, to: call, from: client, isTracked: isTracked)
            try queue.add(.init(job: .post(message), operation: id), in: .app(client), timeout: nil)
            if message.isLast == true { functions.finish(call) }
        case .resetQueue:
            try checkFunctionsAreOn()
            try queue.add(
                .init(job: .post(Message(kind: .functionQueue)), operation: id), in: .app(client), timeout: nil)
            functions.finishAll(wereCutOff: false)
        }
    }

    private func checkJoinable(_ destination: Destination) throws(ProxyError) {
        guard destination.isSystem, channels.listeners[destination] == nil else { return }
        throw VendorError("DBLIB_CHANNEL_CONNECT", "INVALID_CHANNELNAME").error(
            .badRequest, "a sys: channel cannot be joined only to send; subscribe to \(destination.name.quoted) first")
    }

    private func checkFunctionsAreOn() throws(ProxyError) {
        guard !connection.settings.clientFunctions else { return }
        throw ProxyError(.unsupported, "client functions are off for this server; set clientFunctions = true")
    }
}
