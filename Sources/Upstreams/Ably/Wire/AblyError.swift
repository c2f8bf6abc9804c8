import ProxyProtocol

/// Ably's ErrorInfo, from the server or made here with the code that Ably's own clients use.
struct AblyError: Error, Equatable {
    var code: Int
    var status: Int
    var message: String

    init(_ code: Int, status: Int = 400, _ message: String) {
        self.code = code
        self.status = status
        self.message = message
    }

    static let rateLimitedDelivery = 80020
    static let clockSkew = 40104
    static let tokenConnectionLimit = 40151
    static let noCapability = 40160

    /// Ably's codes for temporary failures, besides server trouble, rate limits and most connection codes.
    private static let passingCodes: Set = [
        40007, 40014, 40033,  // A failover or a cancelled operation.
        clockSkew, 40105,  // The time or the nonce of a token request.
        40111, 40112, 40114, 40115, 40150, tokenConnectionLimit,  // Limits of the account, application or token.
        40170,  // The token server failed.
        71001, 71204,  // A forced new attachment.
        80021, 90021,  // The rate of new connections or channels.
        90001, 90003, 90004, 90005, 90007,  // A channel's state, continuity or timeout.
        91001, 91003, 91005, 91006, 91007,  // A presence set that is full or out of step.
    ]
    /// The connection codes that are about the client, and not about the state of one connection.
    private static let lastingConnectionCodes: Set = [80013, 80015, 80019, 80024, 80030]

    var isTokenError: Bool { status == 401 && (40140...40149).contains(code) }
    var isServerTrouble: Bool { (500...599).contains(status) || (50000...59999).contains(code) }
    var isRateLimit: Bool { status == 429 || (42900...42999).contains(code) }
    /// The server cannot go on with this connection, but would with a new one.
    var endsConnectionState: Bool {
        code == 40007
            || ((80000...80999).contains(code) && code != 80021 && !Self.lastingConnectionCodes.contains(code))
    }
    /// Whether the failure is temporary.
    var isPassing: Bool {
        isServerTrouble || isRateLimit || status == 408 || endsConnectionState || Self.passingCodes.contains(code)
    }
    /// The credentials or their capability were turned down, or name no application.
    var isDenial: Bool { [401, 403, 404].contains(status) && !isPassing }
    /// The key is malformed, wrong, unknown, revoked or expired.
    var isWrongKey: Bool { [40005, 40101, 40130, 40131, 40132].contains(code) }
    /// The token is revoked or has expired, and will stay so.
    var isSpentToken: Bool { code == 40141 || code == 40142 }

    /// `lead` says what failed.
    func reported(as kind: ErrorCode, _ lead: String) -> ProxyError {
        let upstream: JSONObject = ["code": JSON(code), "statusCode": JSON(status), "message": .string(message)]
        return ProxyError(kind, "\(lead): \(message) (\(code))\(advice.map { "; " + $0 } ?? "")", upstream: upstream)
    }

    private var advice: String? {
        switch code {
        case 40101, 40130...40132: "check the key or token in the configuration"
        case Self.clockSkew: "check this machine's clock"
        case 40111: "the account has no free connection"
        case 40112, 40114, 40115: "the account is at one of its limits"
        case Self.noCapability: "check the capability of the key or token"
        case 40171: "configure a key, authUrl or credentialsCommand, so that tokens can be renewed"
        default: nil
        }
    }
}
