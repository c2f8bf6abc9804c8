import Codecs
import CoreSupport
import Delivery
import ProxyProtocol
import Relay
import Sessions
import UpstreamAPI

/// A relay's line to whichever member leads its server, this one included. It is the other end of a `MemberStream`.
final class LeaderLine: HubLine, LinkUser {
    /// A stream that the leader may still have.
    private struct Stream: Codable {
        let ticket: String
        var bytesReceived = 0
        /// How many lines the leader is known to have taken, and those after them.
        var linesRead = 0
        var unconfirmed = Deque<[UInt8]>()
    }

    private enum Way {
        case link(LinkID)
        case own(OwnOutlet)
    }

    private static let backoff = Backoff(first: .milliseconds(20), cap: .seconds(1), factor: 1.5)
    private static let timeToOpen = Duration.seconds(3)
    /// After a leader has parked the stream, and after the link has ended without that.
    private static let timeToResume = Duration.seconds(5)
    private static let timeToMend = Duration.milliseconds(500)
    /// For what the last leader has yet to say after etcd has named the next.
    private static let timeToDrain = Duration.milliseconds(500)
    /// A leader that has just been elected turns members away for a moment, which is no news for apps.
    private static let timeToSettle = Duration.seconds(2)

    weak var listener: (any HubLineListener)?
    private let server: SharedServer
    private let services: FleetServices
    private var isWanted = false
    private var isParking = false
    private var way: Way?
    /// Whom `way` leads to, or has last been tried.
    private var leader: LeaderRecord?
    private var stream: Stream?
    private var isAttached = false
    private var failures = 0
    private var trouble: ProxyError?
    private var quietUntil = Instant(microseconds: 0)
    private var retryAt: Instant?
    /// When `way` is given up.
    private var cutAt: Instant?
    private var resumeBy: Instant?
    private var reported: UpstreamStatus?

    init(of server: SharedServer, services: FleetServices) { (self.server, self.services) = (server, services) }

    // MARK: The relay's calls

    func connect() {
        if !exchange(&isWanted, with: true) { (quietUntil, reported) = (services.now + Self.timeToSettle, nil) }
        if way == nil { retryAt = services.now }
    }

    func close() {
        if isAttached { write(StreamWire.leave) }
        leaveWay()
        (isWanted, stream, retryAt, resumeBy, trouble) = (false, nil, nil, nil, nil)
    }

    func drop(because error: ProxyError) {
        stream = nil
        wayEnded(because: error)
    }

    func send(_ line: [UInt8]) {
        stream?.unconfirmed.append(line)
        if isAttached, !isParking { write(line) }
    }

    var silence: ProxyError { server.membership.doubt ?? failure("does not answer") }
    var deadline: Instant? { .earliest(retryAt, cutAt, resumeBy) }

    func wake() {
        if let cutAt, cutAt <= services.now { wayEnded(because: silence) }
        if let resumeBy, resumeBy <= services.now {
            if stream != nil { leaveWay() }
            (stream, self.resumeBy, retryAt) = (nil, nil, isWanted ? services.now : nil)
            // An on-demand server may have had no app at a restart.
            isWanted ? reportClosed() : listener?.line(reported: .closed(UpstreamStatus(.closed)))
        }
        if let retryAt, retryAt <= services.now { dial() }
    }

    func networkChanged() { if isWanted { connect() } }

    // MARK: Finding the leader

    /// Call it when the records, the lease or this member's own term may have changed.
    func review() {
        guard isWanted else { return }
        guard way != nil else {
            if server.leader != leader || server.leadership.term != nil {
                (failures, trouble, retryAt) = (0, nil, services.now)
            }
            return reportClosed()
        }
        // Without a lease this member knows nothing new, and a leader that has none closes the link.
        guard server.membership.isValid, server.leader != leader else { return }
        let mayBePlanned =
            isAttached && server.leader != nil && server.leader?.lease != leader?.lease
            && server.leader?.predecessor != nil
        cutAt = .earliest(cutAt, services.now + (mayBePlanned ? Self.timeToDrain : .zero))
    }

    private func dial() {
        (retryAt, leader) = (nil, server.leader)
        guard let leader, !isParking else { return reportClosed() }
        let resumption = stream.map { MemberStreams.Resumption(ticket: $0.ticket, bytesReceived: $0.bytesReceived) }
        if leader.lease == server.membership.lease {
            guard let term = server.leadership.term, term.phase == .acting else { return }
            let outlet = OwnOutlet(to: self, environment: services.environment)
            way = .own(outlet)
            let caller = MemberStreams.Caller(name: server.membership.name, lease: leader.lease, resumption: resumption)
            return outlet.open(to: term.streams.attach(caller, to: outlet))
        }
        var query = [("server", server.name), ("revision", String(leader.revision))]
        if let resumption { query += [("ticket", resumption.ticket), ("received", String(resumption.bytesReceived))] }
        guard let request = server.membership.request(to: leader.member, StreamWire.path, query, isWebSocket: true)
        else {
            return wayEnded(because: failure(DoorChecks.insecure))
        }
        way = .link(services.open(.webSocket(request), network: server.membership.settings.memberNetwork, for: self))
        cutAt = services.now + Self.timeToOpen
    }

    private func failure(_ what: String) -> ProxyError { failure(ProxyError(.notConnected, what)) }

    private func failure(_ trouble: ProxyError) -> ProxyError {
        ProxyError(trouble.code, "the leader, \(leader?.member ?? ""), \(trouble.message)")
    }

    // MARK: The leader's end

    func link(_ link: LinkID, reported event: LinkEvent) {
        guard case .link(link)? = way else { return }
        switch event {
        case .opened: break
        case .ended: wayEnded(because: failure("has closed the connection"))
        case .failed(let cause):
            wayEnded(because: failure(DoorChecks.trouble(status: cause.response?.status, cause: cause.message)))
        }
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        guard case .link(link)? = way else { return }
        kind == .binary ? received(bytes) : take(note: bytes.withUnsafeBufferPointer(Array.init))
    }

    fileprivate func received(_ bytes: Span<UInt8>) {
        guard isAttached else { return }
        stream?.bytesReceived += bytes.count
        server.noteArrival()
        listener?.line(received: bytes)
    }

    fileprivate func take(note bytes: [UInt8]) {
        guard let note = try? Saving.load(StreamWire.Note.self, from: bytes) else { return }
        if let notes = note.crashNotes.flatMap(Base64.decode) { server.leadership.crashNotes = notes }
        if note.ticket == nil || note.ticket == stream?.ticket, let read = note.read {
            while stream?.linesRead ?? read < read, stream?.unconfirmed.popFirst() != nil { stream?.linesRead += 1 }
        }
        if let ticket = note.ticket { attach(with: ticket) }
        guard note.parked == true else { return }
        leaveWay()
        (failures, retryAt) = (0, services.now)
        interrupt(for: Self.timeToResume, because: nil)
    }

    private func attach(with ticket: String) {
        let isResumed = ticket == stream?.ticket
        if !isResumed, stream.take() != nil {
            listener?.line(reported: .closed(UpstreamStatus(.connecting)))
            guard isWanted else { return }
        }
        (isAttached, cutAt, resumeBy, failures, trouble, reported) = (true, nil, nil, 0, nil, nil)
        quietUntil = services.now
        stream = stream ?? Stream(ticket: ticket)
        stream?.unconfirmed.forEach(write)
        listener?.line(reported: isResumed ? .resumed : .opened)
        review()
    }

    fileprivate func wayEnded(because error: ProxyError) {
        let wasAttached = isAttached
        leaveWay()
        (failures, trouble) = (failures + 1, error)
        let hasNewLeader = server.leader != leader
        retryAt =
            services.now
            + (hasNewLeader ? .zero : Self.backoff.delay(attempt: failures, chance: services.environment.chance()))
        if wasAttached, stream != nil { interrupt(for: Self.timeToMend, because: server.membership.doubt ?? error) }
        reportClosed()
    }

    private func interrupt(for patience: Duration, because cause: ProxyError?) {
        resumeBy = services.now + patience
        listener?.line(reported: .interrupted(cause))
    }

    private func reportClosed() {
        guard isWanted, stream == nil else { return }
        let isQuiet = services.now < quietUntil
        let error = server.membership.error ?? (isQuiet ? nil : server.leader == nil ? Self.noLeader : trouble)
        let status = UpstreamStatus(error == nil ? .connecting : .disconnected, error: error)
        if exchange(&reported, with: status) != status { listener?.line(reported: .closed(status)) }
    }

    private static let noLeader = ProxyError(.notConnected, "no member of the fleet leads this server just now")

    private func write(_ line: [UInt8]) {
        switch way {
        case .link(let link)?: services.platform.send(line, as: .text, on: link)
        case .own(let outlet)?: outlet.stream?.received(line + [UInt8(ascii: "\n")])
        case nil: break
        }
    }

    private func leaveWay() {
        switch way.take() {
        case .link(let link)?: services.close(link)
        case .own(let outlet)?: outlet.detach()
        case nil: break
        }
        (isAttached, cutAt) = (false, nil)
    }

    // MARK: Restarts

    func prepareHandOver() {
        if isAttached { write(StreamWire.park) } else { leaveWay() }
        isParking = true
        if isAttached { cutAt = services.now + Self.timeToDrain }
    }

    var isReadyForHandOver: Bool { !isAttached }

    func handOver() -> [UInt8]? {
        leaveWay()
        return stream.map(Saving.bytes)
    }

    func takeOver(_ saved: [UInt8]) throws {
        stream = try Saving.load(Stream.self, from: saved)
        resumeBy = services.now + Self.timeToResume
    }
}

/// The leader's way to its own relay.
private final class OwnOutlet: StreamOutlet {
    /// All of it is fanned out before the loop turns.
    private static let bytesInATurn = 256 << 10

    private(set) weak var stream: MemberStream?
    var isReading = true
    private weak var line: LeaderLine?
    private let environment: Environment
    private var firstNote: [UInt8]?
    private var spent = (turn: 0, bytes: 0)

    init(to line: LeaderLine, environment: Environment) { (self.line, self.environment) = (line, environment) }

    /// The line answers the first note, for which it needs the stream.
    func open(to stream: MemberStream) {
        self.stream = stream
        firstNote.take().map(send)
    }

    func detach() {
        line = nil
        if let stream, stream.outlet === self, !stream.hasLeft { stream.detach(at: environment.now) }
    }

    var hasRoom: Bool { spent.turn != environment.turn || spent.bytes < Self.bytesInATurn }

    func send(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int {
        if spent.turn != environment.turn { spent = (environment.turn, 0) }
        let before = spent.bytes
        for piece in pieces where hasRoom {
            guard let line else { break }
            spent.bytes += piece.count
            let bytes = UnsafeBufferPointer(start: piece.start, count: piece.count)
            line.received(bytes.span)
        }
        return spent.bytes - before
    }

    func send(text: [UInt8]) {
        if stream == nil { firstNote = text } else { line?.take(note: text) }
    }

    func close() { line?.wayEnded(because: ProxyError(.notConnected, "this member no longer leads the server")) }
}
