import ProxyProtocol
import UpstreamAPI

/// Takes the apps' operations: answers those that it can at once, and puts the others in the outbox.
struct RequestDesk {
    let connection: Connection
    let channels: Channels
    let functions: ClientFunctions
    let outbox: Outbox
    let context: any UpstreamContext

    func perform(_ request: Request, for operation: Operation, isServerWaking: Bool) throws(ProxyError) {
        let (id, client) = (operation.id, operation.client)
        func enqueue(_ job: Outbox.Item.Job, at place: Place, _ patience: Request.Patience) throws(ProxyError) {
            let waits = patience.waitsForSession ?? isServerWaking
            try outbox.add(
                Outbox.Item(job: job, operation: id, place: place, outlastsSession: waits), in: .app(client),
                timeout: patience.timeout)
        }
        switch request {
        case .send(let message, let place, let patience):
            try checkJoinable(place)
            try enqueue(.post(message), at: place, patience)
        case .call(let message, let place, let patience):
            try checkJoinable(place)
            try enqueue(.call(message), at: place, patience)
        case .listMembers(let place, let patience):
            guard channels.isListed(place) else {
                return try enqueue(.listMembers, at: place, patience)
            }
            context.report(.reply(id, members: ["members": try channels.members(of: place)]))
        case .ping:
            try outbox.add(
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
            try outbox.add(.init(job: .post(message), operation: id), in: .app(client), timeout: nil)
            if message.isLast == true { functions.finish(call) }
        case .resetQueue:
            try checkFunctionsAreOn()
            try outbox.add(
                .init(job: .post(Message(kind: .functionQueue)), operation: id), in: .app(client), timeout: nil)
            functions.finishAll(wereCutOff: false)
        }
    }

    private func checkJoinable(_ place: Place) throws(ProxyError) {
        guard place.isSystem, channels.listeners[place] == nil else { return }
        throw VendorError("DBLIB_CHANNEL_CONNECT", "INVALID_CHANNELNAME").error(
            .badRequest, "a sys: channel cannot be joined only to send; subscribe to \(place.name.quoted) first")
    }

    private func checkFunctionsAreOn() throws(ProxyError) {
        guard !connection.settings.clientFunctions else { return }
        throw ProxyError(.unsupported, "client functions are off for this server; set clientFunctions = true")
    }
}
