import ProxyProtocol
import UpstreamAPI

/// All the I/O that the daemon needs, real or simulated. No method calls back into the daemon: whatever happens
/// in consequence, even a failure known at once, is reported later, from the loop.
public protocol Platform: AnyObject {
    /// Read once per event or turn, not at each call.
    var now: Instant { get }
    /// Unix time in milliseconds, read likewise. It may jump.
    var wallTime: Int { get }
    var hostName: String { get }
    /// Good enough for nonces and initialisation vectors.
    func random() -> UInt64

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings)
    /// Sends one message on a WebSocket that has opened. A link that is gone ignores it.
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID)
    /// No event of the link follows, even if it is in the middle of delivering some. A WebSocket still tries, briefly,
    /// to write what was sent on it and a close frame; a request is abandoned; a command is killed.
    func close(_ link: LinkID)

    /// Writes without blocking. Returns how many bytes were taken (0 if the socket is full), or nil if the app is gone.
    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int?
    /// Called only on a change. A new client is read and not watched for writing. A hang-up is reported regardless.
    func watch(_ client: ClientID, reading: Bool, writing: Bool)
    func close(_ client: ClientID)

    func log(_ entry: LogEntry)
    /// Reads the configuration file again; the error gives file, line and cause.
    func reloadSettings() throws(ProxyError) -> ProxySettings
    /// Like `reloadSettings`, but changes nothing.
    func checkSettings() throws(ProxyError) -> ProxySettings
    /// Why the settings in use are not the file's: a restart or a reload has refused it, and no reload has worked since.
    var settingsRefusal: ProxyError? { get }
    /// The numbers behind the names in access rules; nil for an unknown name.
    func userID(named name: String) -> UInt32?
    func groupID(named name: String) -> UInt32?
    /// Keeps a few secret bytes, in memory only, for the next process in case this one crashes.
    func keepCrashNotes(_ notes: [UInt8])
}

extension Platform {
    public func checkSettings() throws(ProxyError) -> ProxySettings { try reloadSettings() }
    public var settingsRefusal: ProxyError? { nil }
}

/// Laid out as an `iovec`, so that a list of them (1,024 at most) goes to the kernel as it is.
public struct OutputPiece {
    public var start: UnsafePointer<UInt8>
    public var count: Int
}

/// Who is at the other end of a local connection, as the kernel reports it.
public struct Peer: Equatable, Sendable, Codable {
    public var pid: Int32
    public var user: UInt32
    /// The primary group and the supplementary ones.
    public var groups: [UInt32]

    public init(pid: Int32, user: UInt32, groups: [UInt32]) {
        self.pid = pid
        self.user = user
        self.groups = groups
    }
}

/// An entry that has passed the level filter and the rate limit. Its text may hold control characters from outside.
public struct LogEntry: Equatable, Sendable {
    public var level: LogLevel
    public var category: LogCategory
    public var server: String?
    public var message: String

    public init(level: LogLevel, category: LogCategory, server: String? = nil, message: String) {
        self.level = level
        self.category = category
        self.server = server
        self.message = message
    }
}
