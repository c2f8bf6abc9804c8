import Codecs
import Delivery
import FrontDoor
import JSONLines
import ProxyProtocol
import UpstreamAPI

/// What the two ends of a member's stream say to each other beside the socket protocol.
///
/// A member sends the commands as lines. The leader sends its notes as JSON in text messages, and the protocol's bytes
/// in binary ones.
enum StreamWire {
    static let path = "/v1/fleet/socket"
    /// The member is about to restart, and wants a `parked` note.
    static let park = Array("!park".utf8)
    static let leave = Array("!leave".utf8)

    struct Note: Codable {
        /// In the first note. If it is the one that the member has shown, the stream goes on.
        var ticket: String?
        /// How many of the member's lines have been taken. It may forget those, and repeats the others after a pause.
        var read: Int?
        /// What ends the vendor's session if the leader dies.
        var crashNotes: String?
        /// Nothing follows on this link, and the stream can be resumed on another.
        var parked: Bool?
    }
}

/// The way from a leader to one member: a WebSocket, or a call if the member is the leader itself.
protocol StreamOutlet: AnyObject {
    var hasRoom: Bool { get }
    /// Returns how many bytes it has taken.
    func send(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int
    func send(text: [UInt8])
    var isReading: Bool { get set }
    func close()
}

extension WebPipe: StreamOutlet {}

/// One member as an app of the inner daemon. Both ends count what has passed, so the stream can go on over another
/// link, in another process or at another leader, with nothing lost and no request carried out twice.
final class MemberStream {
    struct State: Codable {
        let member: String
        let client: ClientID
        let ticket: String
        fileprivate(set) var linesRead = 0
        fileprivate(set) var bytesWritten = 0
    }

    private static let bytesBetweenReceipts = 64 << 10
    private static let mostUnread = 1 << 20
    /// The member's own limit, and the inner daemon's, are lower.
    private static let longestLine = 1 << 30

    private(set) var state: State
    var wanted = (reading: true, writing: false)
    private(set) var outlet: (any StreamOutlet)?
    /// The member's, when it got the outlet.
    private(set) var lease: Int?
    /// When it last took a request, or got or lost its outlet.
    private(set) var lastActive: Instant
    private(set) var hasLeft = false
    private var splitter = LineSplitter()
    private var unread = Deque<[UInt8]>()
    private var unreadSize = 0
    private var readSinceReceipt = 0
    private var isParkDue = false

    init(_ state: State, now: Instant) { (self.state, lastActive) = (state, now) }

    func attach(_ new: any StreamOutlet, lease: Int, crashNotes: [UInt8], at now: Instant) {
        (outlet, self.lease, lastActive) = (new, lease, now)
        tell(StreamWire.Note(ticket: state.ticket, read: state.linesRead, crashNotes: Base64.encode(crashNotes)))
    }

    /// Lines that have not been taken are dropped, since the member still has them.
    @discardableResult func detach(at now: Instant) -> (any StreamOutlet)? {
        (splitter, unread, unreadSize, isParkDue) = (LineSplitter(), Deque(), 0, false)
        if outlet != nil { lastActive = now }
        return outlet.take()
    }

    func tell(_ note: StreamWire.Note) { outlet?.send(text: Saving.bytes(of: note)) }

    func received(_ text: [UInt8]) {
        splitter.append(text.span)
        while case .line(let line)? = splitter.next(limit: Self.longestLine) {
            if line == StreamWire.park {
                isParkDue = true
            } else if line == StreamWire.leave {
                hasLeft = true
            } else {
                unread.append(line)
                unreadSize += line.count
            }
        }
        if unreadSize > Self.mostUnread { outlet?.isReading = false }
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int {
        let taken = outlet?.send(pieces) ?? 0
        state.bytesWritten += taken
        return taken
    }

    var hasWork: Bool {
        hasLeft || isParkDue || (wanted.reading && !unread.isEmpty) || (wanted.writing && outlet?.hasRoom == true)
    }

    /// Returns whether the member wants to be parked.
    func work(with daemon: any InnerDaemon, at now: Instant) -> Bool {
        if wanted.writing, outlet?.hasRoom == true { daemon.clientBecameWritable(state.client) }
        while wanted.reading || hasLeft, var line = unread.popFirst() {
            (unreadSize, readSinceReceipt) = (unreadSize - line.count, readSinceReceipt + line.count)
            (state.linesRead, lastActive) = (state.linesRead + 1, now)
            line.append(UInt8(ascii: "\n"))
            daemon.client(state.client, sent: line.span)
        }
        if unread.isEmpty, outlet?.isReading == false { outlet?.isReading = true }
        if readSinceReceipt >= Self.bytesBetweenReceipts {
            readSinceReceipt = 0
            tell(StreamWire.Note(read: state.linesRead))
        }
        return isParkDue
    }
}
