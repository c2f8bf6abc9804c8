import ProxyProtocol
import UpstreamAPI

/// An app's operation, read and checked.
enum Request {
    /// How a request waits for its turn.
    struct Patience {
        /// Nil if the request does not say.
        let waitsForSession: Bool?
        let timeout: Duration

        init(reading options: inout OptionReader) throws(ProxyError) {
            waitsForSession = try options.bool("queue")
            timeout = try options.positiveDuration("timeout") ?? .seconds(30)
        }
    }

    private enum PresenceVerb: String, CaseIterable { case get, enter, update, leave }

    case send(Message, Destination, Patience)
    case call(Message, Destination, Patience)
    case listMembers(Destination, Patience)
    case ping
    case register(String)
    case unregister(String)
    case respond(call: Int, ClientFunctions.Reply, isTracked: Bool)
    case resetQueue

    static let kinds: [OperationKind] = [
        "send", "ping", "presence", "call", "register", "unregister",
        OperationKind(
            "respond",
            errorWithoutOwner: ProxyError(
                .badRequest, "there is no such open call; it may have been answered or have ended")),
        "resetqueue",
    ]

    var access: AccessNeed {
        switch self {
        case .send(_, let destination, _), .call(_, let destination, _): .grant(.send, destination.accessNames)
        case .listMembers(let destination, _): .grant(.subscribe, destination.accessNames)
        case .register(let name): .grant(.register, .these([name]))
        case .ping, .unregister, .respond: .anyGrant
        case .resetQueue: .administrator
        }
    }

    var isSend: Bool { if case .send = self { true } else { false } }

    var wakesServer: Bool {
        switch self {
        case .send, .call, .listMembers, .register, .ping: true
        case .unregister, .respond, .resetQueue: false
        }
    }

    init(_ operation: Operation) throws(ProxyError) {
        var options = operation.arguments
        switch operation.name {
        case "send": self = try Self.send(&options)
        case "call": self = try Self.call(&options)
        case "presence": self = try Self.presence(&options)
        case "ping": self = .ping
        case "register": self = .register(try options.requiredString("function"))
        case "unregister": self = .unregister(try options.requiredString("function"))
        case "respond": self = try Self.respond(&options)
        case "resetqueue": self = .resetQueue
        default: throw ProxyError(.unsupported, "dataBridges has no \(operation.name.quoted)")
        }
        try options.finish()
    }

    private static func send(_ options: inout OptionReader) throws(ProxyError) -> Request {
        let destination = try channel(options.requiredString("channel"))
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
            kind: .publish, subject: event, payload: Payload.read(from: &options), fence: destination.name,
            sequence: sequence?.isEmpty == true ? nil : sequence)
        return .send(message, destination, try Patience(reading: &options))
    }

    private static func call(_ options: inout OptionReader) throws(ProxyError) -> Request {
        let destination: Destination
        switch (try options.string("target"), try options.string("channel")) {
        case (let name?, nil): destination = try Destination(.rpcServer, named: name, key: "target")
        case (nil, let name?): destination = try channel(name)
        case (nil, nil): throw options.error("target", "or \"channel\" is required")
        case (_?, _?): throw options.error("target", "and \"channel\" are both set; keep one")
        }
        let function = try options.requiredString("function")
        guard !function.trimmed.isEmpty else { throw options.error("function", "must not be empty") }
        let message = Message(
            kind: destination.kind == .channel ? .channelCall : .rpcCall, subject: function,
            payload: Payload.read(from: &options),
            fence: destination.name)
        return .call(message, destination, try Patience(reading: &options))
    }

    private static func presence(_ options: inout OptionReader) throws(ProxyError) -> Request {
        let destination = try Destination(.channel, named: options.requiredString("channel"), key: "channel")
        guard try options.choice("action", of: PresenceVerb.self) ?? .get == .get else {
            throw options.error(
                "action", "must be \"get\": in dataBridges, joining a channel is what makes a member",
                code: .unsupported)
        }
        guard destination.hasPresence else {
            throw options.error("channel", "has no members; only prs: and sys: channels do")
        }
        return .listMembers(destination, try Patience(reading: &options))
    }

    private static func respond(_ options: inout OptionReader) throws(ProxyError) -> Request {
        guard let call = try options.int("call") else { throw options.missing("call") }
        let data = Payload.read(from: &options)
        let hasMore = try options.bool("more") ?? false
        let isTracked = try options.bool("track") ?? false
        if let text = options.object["exception"]?.string { options.object["exception"] = ["message": .string(text)] }
        guard var exception = try options.table("exception") else {
            return .respond(call: call, hasMore ? .part(data) : .last(data), isTracked: isTracked)
        }
        guard data.isEmpty, !hasMore else {
            throw options.error("exception", "ends the call, so leave out \"data\" and \"more\"")
        }
        let code = try exception.read("code", as: "a string or a whole number") { $0.string ?? $0.int.map(String.init) }
        let message = try exception.string("message") ?? ""
        try exception.finish()
        return .respond(call: call, .exception(code: code ?? "EXCEPTION", message: message), isTracked: isTracked)
    }

    private static func channel(_ name: String) throws(ProxyError) -> Destination {
        let destination = try Destination(.channel, named: name, key: "channel")
        guard destination.isWildcard else { return destination }
        throw VendorError("DBLIB_CHANNEL_CONNECT", "INVALID_CHANNELNAME").error(
            .badRequest, "\(name.quoted) can only be listened to; name one channel")
    }
}
