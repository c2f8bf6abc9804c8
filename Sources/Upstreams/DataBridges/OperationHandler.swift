import ProxyProtocol
import UpstreamAPI

/// Reads the apps' operations. Running one answers it at once, or puts it in the request queue.
struct OperationHandler {
    private enum PresenceVerb: String, CaseIterable { case get, enter, update, leave }

    static let kinds: [OperationKind] = [
        "send", "ping", "presence", "call", "register", "unregister", "resetqueue",
        OperationKind(
            "respond",
            errorWithoutOwner: ProxyError(
                .badRequest, "there is no such open call; it may have been answered or have ended")),
    ]

    let connection: Connection
    let channels: Channels
    let functions: ClientFunctions
    let queue: RequestQueue

    static func access(toRegister name: String) -> AccessNeed { .grant(.register, .these([name])) }

    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        var options = operation.arguments
        let prepared =
            switch operation.name {
            case "send": try send(operation, &options)
            case "call": try call(operation, &options)
            case "presence": try listMembers(operation, &options)
            case "ping": ping(operation)
            case "register": register(try options.requiredString("function"), operation)
            case "unregister": unregister(try options.requiredString("function"), operation)
            case "respond": try respond(operation, &options)
            case "resetqueue": resetQueue(operation)
            default: throw ProxyError(.unsupported, "dataBridges has no \(operation.name.quoted)")
            }
        try options.finish()
        return prepared
    }

    // MARK: Channels and RPC servers

    private func send(_ operation: Operation, _ options: inout OptionReader) throws(ProxyError) -> PreparedOperation {
        let channel = try Self.channel(options.requiredString("channel"))
        let event = try options.string("name") ?? "message"
        guard !event.trimmed.isEmpty, !event.lowercased().hasPrefix("dbridges:") else {
            throw VendorError("DBLIB_CHANNEL_PUBLISH", "INVALID_SUBJECT").error(
                .badRequest, "\"name\" must not be empty or begin with \"dbridges:\"")
        }
        // Sends are always kept in order, which satisfies any sequence.
        _ = try options.string("sequence")
        let sequence = try options.read("seqno", as: "a string or a whole number") {
            $0.string ?? $0.int.map(String.init)
        }
        let message = Message(
            kind: .publish, subject: event, payload: Payload.read(from: &options), fence: channel.name,
            sequence: sequence?.isEmpty == true ? nil : sequence)
        let run = try enqueuing(.post(message), at: channel, operation, &options)
        var prepared = PreparedOperation(.grant(.send, channel.accessNames), isSend: true, run: run)
        // One channel's join can fail while the next is online.
        if operation.isDurable { prepared.durability = Durability(route: channel.name) }
        return prepared
    }

    private func call(_ operation: Operation, _ options: inout OptionReader) throws(ProxyError) -> PreparedOperation {
        let destination: Destination
        switch (try options.string("target"), try options.string("channel")) {
        case (let name?, nil): destination = try Destination(.rpcServer, named: name, key: "target")
        case (nil, let name?): destination = try Self.channel(name)
        case (nil, nil): throw options.error("target", "or \"channel\" is required")
        case (_?, _?): throw options.error("target", "and \"channel\" are both set; keep one")
        }
        let function = try options.requiredString("function")
        guard !function.trimmed.isEmpty else { throw options.error("function", "must not be empty") }
        let message = Message(
            kind: destination.kind == .channel ? .channelCall : .rpcCall, subject: function,
            payload: Payload.read(from: &options), fence: destination.name)
        let label = "\(function.quoted) on \(destination.label)"
        let call = Calls.Call(operation: operation.id, client: operation.client, destination: destination, label: label)
        let run = try enqueuing(.call(message, call), at: destination, operation, &options)
        return PreparedOperation(.grant(.send, destination.accessNames), run: run)
    }

    private func listMembers(_ operation: Operation, _ options: inout OptionReader) throws(ProxyError)
        -> PreparedOperation
    {
        let channel = try Destination(channel: options.requiredString("channel"))
        guard try options.choice("action", of: PresenceVerb.self) ?? .get == .get else {
            let problem = "must be \"get\": in dataBridges, joining a channel is what makes a member"
            throw options.error("action", problem, code: .unsupported)
        }
        guard channel.hasPresence else {
            throw options.error("channel", "has no members; only prs: and sys: channels do")
        }
        let enqueue = try enqueuing(.listMembers(channel), at: channel, operation, &options)
        return PreparedOperation(.grant(.subscribe, channel.accessNames)) { isServerWaking throws(ProxyError) in
            guard channels.isListed(channel) else { return try enqueue(isServerWaking) }
            connection.context.reply(to: operation.id, with: try channels.members(of: channel))
        }
    }

    private func ping(_ operation: Operation) -> PreparedOperation {
        PreparedOperation(.anyGrant) { isServerWaking throws(ProxyError) in
            try queue.add(
                .init(job: .ping, operation: operation.id, outlastsSession: isServerWaking), in: .upstream,
                timeout: connection.settings.connectionTimeout)
        }
    }

    /// Reads how long the job may wait, and returns the step that queues it.
    private func enqueuing(
        _ job: RequestQueue.Item.Job, at destination: Destination, _ operation: Operation, _ options: inout OptionReader
    ) throws(ProxyError) -> PreparedOperation.Run {
        let waits = try options.bool("queue")
        let timeout = try options.positiveDuration("timeout") ?? .seconds(30)
        return { isServerWaking throws(ProxyError) in
            var item = RequestQueue.Item(job: job, operation: operation.id, destination: destination)
            (item.outlastsSession, item.isDurable) = (waits ?? isServerWaking, operation.isDurable)
            if destination.isSystem, item.message != nil, channels.listeners[destination] == nil {
                throw VendorError("DBLIB_CHANNEL_CONNECT", "INVALID_CHANNELNAME").error(
                    .badRequest,
                    "a sys: channel cannot be joined only to send; subscribe to \(destination.name.quoted) first")
            }
            try queue.add(item, in: .app(operation.client), timeout: timeout)
        }
    }

    private static func channel(_ name: String) throws(ProxyError) -> Destination {
        let channel = try Destination(channel: name)
        guard channel.isWildcard else { return channel }
        throw VendorError("DBLIB_CHANNEL_CONNECT", "INVALID_CHANNELNAME").error(
            .badRequest, "\(name.quoted) can only be listened to; name one channel")
    }

    // MARK: Client functions

    private func register(_ name: String, _ operation: Operation) -> PreparedOperation {
        PreparedOperation(Self.access(toRegister: name)) { _ throws(ProxyError) in
            try checkFunctionsAreOn()
            try functions.register(name, for: operation.client)
            reply(to: operation, ["sessionId": JSON(connection.sessionID)])
        }
    }

    private func unregister(_ name: String, _ operation: Operation) -> PreparedOperation {
        PreparedOperation(.anyGrant, wakesServer: false, effect: .releases) { _ throws(ProxyError) in
            try functions.unregister(name, for: operation.client)
            reply(to: operation, [:])
        }
    }

    private func respond(_ operation: Operation, _ options: inout OptionReader) throws(ProxyError) -> PreparedOperation
    {
        guard let call = try options.int("call") else { throw options.missing("call") }
        let reply = try Self.reply(reading: &options)
        let isTracked = try options.bool("track") ?? false
        return PreparedOperation(.anyGrant, wakesServer: false, effect: .releases) { _ throws(ProxyError) in
            let message = try functions.message(for: reply, to: call, from: operation.client, isTracked: isTracked)
            try post(message, for: operation)
            if message.isLast == true { functions.finish(call) }
        }
    }

    private static func reply(reading options: inout OptionReader) throws(ProxyError) -> ClientFunctions.Reply {
        let data = Payload.read(from: &options)
        let hasMore = try options.bool("more") ?? false
        if let text = options.object["exception"]?.string { options.object["exception"] = ["message": .string(text)] }
        guard var exception = try options.table("exception") else { return hasMore ? .part(data) : .last(data) }
        guard data.isEmpty, !hasMore else {
            throw options.error("exception", "ends the call, so leave out \"data\" and \"more\"")
        }
        let code = try exception.read("code", as: "a string or a whole number") { $0.string ?? $0.int.map(String.init) }
        let message = try exception.string("message") ?? ""
        try exception.finish()
        return .exception(code: code ?? "EXCEPTION", message: message)
    }

    private func resetQueue(_ operation: Operation) -> PreparedOperation {
        PreparedOperation(.administrator, wakesServer: false) { _ throws(ProxyError) in
            try checkFunctionsAreOn()
            try post(Message(kind: .functionQueue), for: operation)
            functions.finishAll(wereCutOff: false)
        }
    }

    private func checkFunctionsAreOn() throws(ProxyError) {
        guard !connection.settings.clientFunctions else { return }
        throw ProxyError(.unsupported, "client functions are off for this server; set clientFunctions = true")
    }

    private func post(_ message: Message, for operation: Operation) throws(ProxyError) {
        try queue.add(.init(job: .post(message), operation: operation.id), in: .app(operation.client), timeout: nil)
    }

    private func reply(to operation: Operation, _ members: JSONObject) {
        connection.context.report(.reply(operation.id, members: members))
    }
}
