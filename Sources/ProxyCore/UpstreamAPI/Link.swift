import ProxyProtocol

public struct HTTPHeader: Equatable, Sendable, Codable {
    public var name: String
    public var value: String

    public init(_ name: String, _ value: String) {
        self.name = name
        self.value = value
    }
}

/// An HTTP request or a WebSocket upgrade. No redirect is followed and no cookie is kept.
public struct HTTPRequest: Equatable, Sendable {
    /// `http` or `https`; for a WebSocket also `ws` or `wss`. It may hold a secret.
    public var url: String
    /// A WebSocket's subprotocol goes here, as `Sec-WebSocket-Protocol`.
    public var headers: [HTTPHeader]
    /// A body makes the request a POST.
    public var body: [UInt8]?
    /// What comes back may be cut after the first byte of this, even within a message, and passed on over some turns.
    public var cutMark: String?

    public init(url: String, headers: [HTTPHeader] = [], body: [UInt8]? = nil, cutMark: String? = nil) {
        self.cutMark = cutMark
        self.url = url
        self.headers = headers
        self.body = body
    }
}

public struct HTTPResponseHead: Equatable, Sendable {
    public var status: Int
    public var headers: [HTTPHeader]

    public init(status: Int, headers: [HTTPHeader] = []) {
        self.status = status
        self.headers = headers
    }

    public func values(of name: String) -> [String] {
        headers.filter { $0.name.lowercased() == name.lowercased() }.map(\.value)
    }
}

/// A child process, run without a shell.
public struct Command: Equatable, Sendable {
    public var arguments: [String]
    /// Secrets go here, never into `arguments`.
    public var input: [UInt8]
    public var timeout: Duration

    public init(arguments: [String], input: [UInt8] = [], timeout: Duration = .seconds(30)) {
        self.arguments = arguments
        self.input = input
        self.timeout = timeout
    }
}

/// What a link is opened for. Network links have no timeout of their own: their owner closes them.
public enum LinkRequest: Equatable, Sendable {
    /// `opened`, then one `received` per whole message, then `ended` or `failed`.
    case webSocket(HTTPRequest)
    /// `opened` whatever the status, then the body in pieces, then `ended` or `failed`.
    case http(HTTPRequest)
    /// Standard output in pieces (1 MiB at most), then `ended` on exit status 0, or `failed`.
    case command(Command)
    /// Resolves, connects and shakes hands for TLS, but sends no request: `ended` or `failed`.
    case probe(url: String)
}

public enum PayloadKind: Sendable { case text, binary }

/// Nothing follows `ended` or `failed`, and the link needs no closing then.
public enum LinkEvent: Equatable, Sendable {
    case opened(HTTPResponseHead)
    /// The orderly end. A WebSocket's close frame may give a code.
    case ended(closeCode: Int?)
    case failed(LinkFailure)
}

public struct LinkFailure: Error, Equatable, Sendable {
    public enum Cause: String, Sendable {
        case dns, connect, tls, proxy
        /// The server answered a WebSocket upgrade with something other than 101.
        case upgradeRefused
        /// The connection broke, or the peer broke the rules of HTTP or WebSocket.
        case broken
        case tooLarge, command
    }

    public var cause: Cause
    /// For people; holds no URL, header or output of a command.
    public var message: String
    /// The answer to a refused upgrade.
    public var response: HTTPResponseHead?
    /// Of a command that ran to its end.
    public var exitStatus: Int?

    public init(_ cause: Cause, _ message: String, response: HTTPResponseHead? = nil) {
        self.cause = cause
        self.message = message
        self.response = response
    }

    public var error: ProxyError { ProxyError(.notConnected, message) }
}

/// A certificate and its key, both in PEM.
public struct TLSIdentity: Equatable, Sendable {
    public let certificate: String
    public let key: String

    public init(certificate: String, key: String) { (self.certificate, self.key) = (certificate, key) }
}

/// How one server's links reach the network.
public struct NetworkSettings: Equatable, Sendable {
    public var caFile: String?
    /// What the daemon shows a server that asks for a certificate.
    public var identity: TLSIdentity?
    /// A URL such as `http://host:3128` or `socks5h://host:1080`; it may hold a user and password.
    public var proxy: String?
    public var proxyUser: String?
    public var proxyPassword: String?
    /// A larger WebSocket message fails its link with `tooLarge`.
    public var maxFrameSize = 16 << 20

    public init() {}
}
