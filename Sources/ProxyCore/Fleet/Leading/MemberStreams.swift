import Codecs
import CoreSupport
import FrontDoor
import UpstreamAPI

/// The streams of one term of leadership: one for each member.
final class MemberStreams {
    /// What a member shows to go on with its stream.
    struct Resumption {
        let ticket: String
        let bytesReceived: Int
    }

    struct Caller {
        let name: String
        let lease: Int
        let resumption: Resumption?
    }

    /// Until then a member that has gone keeps its functions and presence members.
    private static let timeToResume = Duration.seconds(5)
    /// A member asks for the status twice in this time, so one that is silent for so long has been cut off.
    private static let longestSilence = Duration.seconds(20)

    private(set) var crashNotes: [UInt8]
    private let services: FleetServices
    private let farewells: Farewells
    /// There are few.
    private var all: [MemberStream]
    /// Those that the inner daemon has yet to hear of, and to hear that they have gone.
    private var arrived: [ClientID] = []
    private var departed: [ClientID] = []

    init(_ saved: [MemberStream.State], crashNotes: [UInt8], farewells: Farewells, services: FleetServices) {
        (self.services, self.farewells, self.crashNotes) = (services, farewells, crashNotes)
        all = saved.map { MemberStream($0, now: services.now) }
    }

    subscript(client: ClientID) -> MemberStream? { all.first { $0.state.client == client } }

    /// Goes on with the member's stream if it has had all of it, and otherwise starts another.
    func attach(_ caller: Caller, to outlet: any StreamOutlet) -> MemberStream {
        let resuming = caller.resumption
        // Two daemons that have the same name by mistake must not throw each other out.
        let old =
            all.first { $0.state.ticket == resuming?.ticket }
            ?? all.first { $0.state.member == caller.name && ($0.outlet == nil || $0.lease == caller.lease) }
        if let old {
            old.detach(at: services.now)?.close()
            if old.state.ticket == resuming?.ticket, old.state.bytesWritten == resuming?.bytesReceived, !old.hasLeft {
                old.attach(outlet, lease: caller.lease, crashNotes: crashNotes, at: services.now)
                return old
            }
            end(old)
        }
        // An app's number may be in the kept messages and in the upstream's state, so none is used twice.
        let client = ClientID(Int(services.environment.clock.random() >> 12) + 1)
        let ticket = String(services.environment.clock.random(), radix: 36)
        let stream = MemberStream(
            MemberStream.State(member: caller.name, client: client, ticket: ticket), now: services.now)
        all.append(stream)
        arrived.append(client)
        stream.attach(outlet, lease: caller.lease, crashNotes: crashNotes, at: services.now)
        return stream
    }

    func attach(_ caller: Caller, to pipe: WebPipe) {
        let stream = attach(caller, to: pipe as any StreamOutlet)
        pipe.onText = { [unowned pipe] in if stream.outlet === pipe { stream.received($0) } }
        pipe.onClose = { [unowned pipe, services] in
            // Its last requests are still carried out if it has said goodbye.
            if stream.outlet === pipe, !stream.hasLeft { stream.detach(at: services.now) }
        }
    }

    func share(crashNotes notes: [UInt8]) {
        crashNotes = notes
        for stream in all { stream.tell(StreamWire.Note(crashNotes: Base64.encode(notes))) }
    }

    // MARK: Turns

    var deadline: Instant? {
        guard arrived.isEmpty, departed.isEmpty, !all.contains(where: \.hasWork) else { return services.now }
        return all.lazy.map(Self.expiry).min()
    }

    private static func expiry(of stream: MemberStream) -> Instant {
        stream.lastActive + (stream.outlet == nil ? timeToResume : longestSilence)
    }

    func work(with daemon: any InnerDaemon) {
        for client in exchange(&arrived, with: []) { daemon.clientConnected(client, peer: Peer(.unix(0))) }
        for stream in all {
            if stream.hasWork, stream.work(with: daemon, at: services.now) { park(stream) }
            if stream.hasLeft || Self.expiry(of: stream) <= services.now { end(stream) }
        }
        for client in exchange(&departed, with: []) { daemon.clientHungUp(client) }
    }

    // MARK: Endings

    /// The inner daemon has closed it.
    func remove(_ client: ClientID) {
        let outlet = self[client]?.detach(at: services.now)
        all.removeAll { $0.state.client == client }
        outlet?.close()
    }

    func closeAll() {
        for stream in all { remove(stream.state.client) }
    }

    /// Tells every member to come again. Nothing is written or read from here on.
    func parkAll() { all.forEach(park) }

    func states(of clients: [ClientID]) -> [MemberStream.State] { clients.compactMap { self[$0]?.state } }

    private func park(_ stream: MemberStream) {
        guard let outlet = stream.detach(at: services.now) else { return }
        outlet.send(text: Saving.bytes(of: StreamWire.Note(read: stream.state.linesRead, parked: true)))
        if let pipe = outlet as? WebPipe { farewells.add(pipe) }
    }

    private func end(_ stream: MemberStream) {
        remove(stream.state.client)
        departed.append(stream.state.client)
    }
}

/// The sockets of parked members, until those have read the rest. Closing one with unread input could lose that.
final class Farewells {
    private static let patience = Duration.milliseconds(500)

    private let environment: Environment
    private var count = 0

    init(environment: Environment) { self.environment = environment }

    var isEmpty: Bool { count == 0 }

    func add(_ pipe: WebPipe) {
        guard pipe.isOpen else { return }
        count += 1
        let timer = environment.after(Self.patience, pipe.close)
        pipe.isReading = true
        pipe.onClose = { [self] in
            count -= 1
            timer.cancel()
        }
    }
}
