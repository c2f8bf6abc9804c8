import Glibc
import UpstreamAPI

protocol LinkListener: AnyObject {
    /// How many apps will be written to when this turn ends.
    var appsAwaitingOutput: Int { get }
    func link(_ link: LinkID, reported event: LinkEvent)
    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind)
    /// The bytes that follow were read at that time, and have had to wait for their turn.
    func link(_ link: LinkID, isBehindSince arrival: Instant)
}

protocol Link: AnyObject {
    /// The owner has lost interest. Reports nothing more, and calls `Links.forget` now or soon.
    func abandon()
    func send(_ payload: [UInt8], as kind: PayloadKind)
}

extension Link {
    /// Only a WebSocket takes messages.
    func send(_ payload: [UInt8], as kind: PayloadKind) {}
}

/// All open WebSockets, requests and commands, and what they share.
final class Links {
    let loop: EventLoop
    let curl: CurlMulti
    let children: Children
    /// Lent to one link at a time, for one read.
    let buffer = UnsafeMutableRawBufferPointer.allocate(byteCount: ReadBudget.largest, alignment: 16)
    var readBudget = ReadBudget()
    var listener: (any LinkListener)?

    private var open: [LinkID: any Link] = [:]

    init(loop: EventLoop) throws(SystemError) {
        self.loop = loop
        children = try Children(loop: loop)
        curl = try CurlMulti(loop: loop)
    }

    /// False while a closed WebSocket is still sending its last bytes, too.
    var isEmpty: Bool { open.isEmpty }

    func open(_ id: LinkID, _ request: LinkRequest, network: NetworkSettings) {
        do {
            switch request {
            case .webSocket(let request): open[id] = try WebSocketLink(id, request, network: network, links: self)
            case .http(let request): open[id] = try HTTPLink(id, request, network: network, links: self)
            case .probe(let url): open[id] = try HTTPLink(id, probing: url, network: network, links: self)
            case .command(let command): open[id] = try CommandLink(id, command, links: self)
            }
        } catch {
            open[id] = StillbornLink(id, failure: error, links: self)
        }
    }

    func send(_ payload: [UInt8], as kind: PayloadKind, on id: LinkID) {
        open[id]?.send(payload, as: kind)
    }

    func close(_ id: LinkID) {
        let link = open[id]
        link?.abandon()
    }

    func closeAll() {
        for link in Array(open.values) { link.abandon() }
    }

    func forget(_ id: LinkID) { open[id] = nil }
}

/// How much to read from one upstream in a turn.
///
/// A large read saves system calls, but an app's socket takes only so much in a turn. Reading more than that would
/// build a backlog for an app that is well able to keep up.
struct ReadBudget {
    static let largest = 128 * 1024
    /// A whole TLS record.
    static let smallest = 16 * 1024

    private(set) var bytes = largest

    mutating func turnEnded(filledASocket: Bool) {
        bytes = filledASocket ? max(Self.smallest, bytes / 2) : min(Self.largest, bytes + 1024)
    }
}

/// Reports, from the loop, a failure that was known when the link was opened.
private final class StillbornLink: Link {
    private let id: LinkID
    private unowned let links: Links

    init(_ id: LinkID, failure: LinkFailure, links: Links) {
        self.id = id
        self.links = links
        links.loop.later { [weak self] in
            guard let self else { return }
            abandon()
            links.listener?.link(id, reported: .failed(failure))
        }
    }

    func abandon() { links.forget(id) }
}
