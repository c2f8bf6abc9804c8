public enum ErrorCode: String, Sendable, Codable, CaseIterable {
    case badRequest = "bad_request"
    case unknownOp = "unknown_op"
    case unknownServer = "unknown_server"
    case unknownSub = "unknown_sub"
    case unknownStream = "unknown_stream"
    case unknownSend = "unknown_send"
    case unsupported
    /// The token or ticket is missing, wrong or revoked.
    case unauthorized
    case forbidden
    case tooLarge = "too_large"
    case limit
    case sessionLimit = "session_limit"
    /// The request was not sent and never will be.
    case notConnected = "not_connected"
    /// The upstream said no.
    case refused
    /// For a send: it was not sent and never will be.
    case timeout
    /// The request was sent, and no answer came.
    case outcomeUnknown = "outcome_unknown"
    /// The consumer has another connection.
    case inUse = "in_use"
    /// The journal cannot be written or read just now.
    case disk
}

/// The `error` of a reply, a subscription or a server. It reaches apps and logs, so it holds no secret.
public struct ProxyError: Error, Sendable, Equatable, Codable, CustomStringConvertible {
    /// For a message that may name items or channels which some of its readers may not use.
    public struct Discretion: Sendable, Equatable, Codable {
        public var names: [String]
        /// What those readers get instead.
        public var message: String

        public init(names: [String], message: String) { (self.names, self.message) = (names, message) }
    }

    public var code: ErrorCode
    /// Names the cause and what to do about it.
    public var message: String
    /// The upstream's own `code` and `message`, and whatever else it gave.
    public var upstream: JSONObject?
    /// The keys that lead to the option at fault, from which the configuration reader finds the line.
    public var keyPath: [String]
    public var discretion: Discretion?

    public init(_ code: ErrorCode, _ message: String, upstream: JSONObject? = nil, keyPath: [String] = []) {
        self.code = code
        self.message = message
        self.upstream = upstream
        self.keyPath = keyPath
    }

    /// Reads what `json` gives. A code of a later version counts as `refused`.
    public init(_ json: JSON) {
        let code = json["code"]?.string.flatMap(ErrorCode.init) ?? .refused
        self.init(code, json["message"]?.string ?? "", upstream: json["upstream"]?.object)
    }

    public var description: String { message }

    /// The error as a reader gets it who `mayKnow` only some names.
    public func told(to mayKnow: ([String]) -> Bool) -> ProxyError {
        guard let discretion else { return self }
        guard !mayKnow(discretion.names) else { return ProxyError(code, message, upstream: upstream) }
        return ProxyError(code, discretion.message, upstream: upstream?["code"].map { ["code": $0] })
    }

    public var json: JSON {
        var object: JSONObject = ["code": .string(code.rawValue), "message": .string(message)]
        object["upstream"] = upstream.map(JSON.object)
        return .object(object)
    }
}
