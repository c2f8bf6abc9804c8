import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// The network and child processes, real or simulated. No method calls back into the daemon: whatever happens in
/// consequence, even a failure known at once, is reported later, from the loop.
public protocol LinkIO: AnyObject {
    var hostName: String { get }
    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings)
    /// Sends one message on a WebSocket that has opened. A link that is gone ignores it.
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID)
    /// No event of the link follows, even if it is in the middle of delivering some. A WebSocket still tries, briefly,
    /// to write what was sent on it and a close frame; a request is abandoned; a command is killed.
    func close(_ link: LinkID)
}

/// Passes on to apps what servers say apart from their feeds.
public protocol ServerObserver: AnyObject {
    /// An event for all that watch the server and may know these names.
    func server(_ server: Server, announces event: String, _ members: JSONObject, about names: AccessNames)
    /// An event for one app.
    func server(_ server: Server, tells client: ClientID, _ event: String, _ members: JSONObject)
    /// Whether the app is keeping up. After false, `ServerRegistry.clientHasRoom` is due once it is.
    func hasRoom(_ client: ClientID) -> Bool
    /// Nil if the app has left.
    func account(of client: ClientID) -> Account?
}

/// Sends that wait outside the sessions until their server is ready.
public protocol SendBacklog: AnyObject {
    func countOfSends(to server: Server) -> Int
    func statusChanged(of server: Server)
}

/// What all servers share.
final class SessionServices {
    let environment: Environment
    let platform: any LinkIO & UserDirectory
    let links = LinkRouter()
    let retiring: RetiringSessions
    var slots: SessionSlots
    /// No new session may begin.
    var isStopping = false
    weak var observer: (any ServerObserver)?
    weak var backlog: (any SendBacklog)?
    /// A session slot may have become free.
    var slotsChanged: () -> Void = {}
    /// Whether a server's name may be told to any app; nil for a server that is not this daemon's.
    var isOpenToAll: (String) -> Bool? = { _ in true }
    var crashNotesChanged: () -> Void = {}

    init(environment: Environment, platform: any LinkIO & UserDirectory, limit: SessionLimit) {
        (self.environment, self.platform) = (environment, platform)
        retiring = RetiringSessions(environment: environment)
        slots = SessionSlots(limit: limit)
    }
}
