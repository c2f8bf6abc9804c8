import CShims
import CoreSupport
import Delivery
import Glibc
import ProxyCore
import UpstreamAPI

/// The apps' connections.
final class ClientSockets {
    private final class Connection {
        let id: ClientID
        let descriptor: Int32
        var interest = EventLoop.Events.readable
        var isOpen = true

        init(id: ClientID, descriptor: Int32) {
            self.id = id
            self.descriptor = descriptor
        }
    }

    var daemon: Daemon?
    var lastID = ClientID(0)
    /// Whether a write has found a socket full, or a connection has closed, since the owner last cleared it.
    var filledASocket = false
    var closedASocket = false
    /// The daemon reads nothing then, and the next process must find the requests of an app that leaves meanwhile.
    var isHandingOver = false

    private let loop: EventLoop
    private let buffer = UnsafeMutableBufferPointer<UInt8>.allocate(capacity: 32 * 1024)
    private var connections: [ClientID: Connection] = [:]
    private var secured: [ClientID: TLSStream] = [:]
    /// Descriptors by the low bits of the app's number, which spares each write a hash lookup.
    private var recent = [(id: ClientID, descriptor: Int32)?](repeating: nil, count: recentCount)
    private static let recentCount = 2048

    init(loop: EventLoop) { self.loop = loop }

    func accept(_ descriptor: Int32) {
        guard let peer = Peer(socket: descriptor) else {
            _ = Glibc.close(descriptor)
            return
        }
        lastID = ClientID(lastID.number + 1)
        if adopt(descriptor, as: lastID) { daemon?.clientConnected(lastID, peer: peer) }
    }

    /// For a connection whose HTTP request has been read.
    func takeOver(_ descriptor: Int32, tls: TLSStream?) -> ClientID? {
        lastID = ClientID(lastID.number + 1)
        secured[lastID] = tls
        return adopt(descriptor, as: lastID) ? lastID : nil
    }

    /// False, with the descriptor closed, if it cannot be watched.
    func adopt(_ descriptor: Int32, as id: ClientID) -> Bool {
        let connection = Connection(id: id, descriptor: descriptor)
        guard loop.watch(descriptor, for: .readable, handler: { [unowned self] in serve(connection, $0) }) else {
            release(connection)
            return false
        }
        connections[id] = connection
        return true
    }

    func descriptor(of id: ClientID) -> Int32? {
        let slot = id.number & (Self.recentCount - 1)
        if recent[slot]?.id != id { recent[slot] = connections[id].map { (id, $0.descriptor) } }
        return recent[slot]?.descriptor
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to id: ClientID) -> Int? {
        guard let descriptor = descriptor(of: id) else { return nil }
        let total = pieces.reduce(0) { $0 + $1.count }
        let written = tls(of: id)?.send(pieces) ?? Self.send(pieces, to: descriptor)
        if written >= 0 || errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM {
            if written < total { filledASocket = true }
            return max(written, 0)
        }
        // An app that wrote its requests and left without waiting for the replies still has them all carried out.
        // Its hang-up is reported after the last of them. One that only stopped reading would never be noticed.
        var next: UInt8 = 0
        return recv(descriptor, &next, 1, Int32(MSG_PEEK)) >= 0 || errno == ECONNRESET ? total : nil
    }

    private func tls(of id: ClientID) -> TLSStream? { secured.isEmpty ? nil : secured[id] }

    private static func send(_ pieces: UnsafeBufferPointer<OutputPiece>, to descriptor: Int32) -> Int {
        guard pieces.count > 1 else { return Glibc.send(descriptor, pieces[0].start, pieces[0].count, 0) }
        return pieces.withMemoryRebound(to: iovec.self) {
            // Unlike writev, this bypasses the file layer and its checks.
            var message = msghdr()
            (message.msg_iov, message.msg_iovlen) = (UnsafeMutablePointer(mutating: $0.baseAddress), $0.count)
            return sendmsg(descriptor, &message, 0)
        }
    }

    func watch(_ id: ClientID, reading: Bool, writing: Bool) {
        guard let connection = connections[id] else { return }
        connection.interest = reading ? .readable : []
        if writing { connection.interest.insert(.writable) }
        loop.setInterest(of: connection.descriptor, to: connection.interest)
    }

    func close(_ id: ClientID) {
        guard let connection = connections.removeValue(forKey: id) else { return }
        connection.isOpen = false
        recent[id.number & (Self.recentCount - 1)] = nil
        closedASocket = true
        loop.unwatch(connection.descriptor)
        release(connection)
    }

    private func release(_ connection: Connection) {
        if let tls = secured.removeValue(forKey: connection.id) {
            tls.close()
        } else {
            Glibc.close(connection.descriptor)
        }
    }

    /// Seven tries in a row without an answer take 25 s or more.
    func hasVanished(_ id: ClientID) -> Bool {
        var (state, size) = (tcp_info(), socklen_t(MemoryLayout<tcp_info>.size))
        return getsockopt(descriptor(of: id) ?? -1, rt_protocol_tcp, TCP_INFO, &state, &size) == 0
            && max(state.tcpi_retransmits, state.tcpi_probes) >= 7
    }

    func closeAll() {
        for id in Array(connections.keys) { close(id) }
    }

    private func serve(_ connection: Connection, _ events: EventLoop.Events) {
        let hasHungUp = !events.isDisjoint(with: .broken)
        if events.contains(.writable) { daemon?.clientBecameWritable(connection.id) }
        guard connection.isOpen, hasHungUp || events.contains(.readable) else { return }
        // What an app that has gone has left in its socket is read in any case, since no more can follow.
        guard connection.interest.contains(.readable) || (hasHungUp && !isHandingOver) else {
            return hasHungUp ? loop.unwatch(connection.descriptor) : ()
        }
        let count =
            tls(of: connection.id)?.receive(into: buffer)
            ?? recv(connection.descriptor, buffer.baseAddress, buffer.count, 0)
        if count > 0 {
            let bytes = UnsafeBufferPointer(rebasing: buffer[..<count])
            daemon?.client(connection.id, sent: bytes.span)
        } else if count == 0 || errno != EAGAIN {
            // This comes first even for an app that has gone, since its last line may lack a newline.
            daemon?.clientFinishedWriting(connection.id)
            if connection.isOpen, hasHungUp || count < 0 { hungUp(connection) }
        }
    }

    private func hungUp(_ connection: Connection) {
        loop.unwatch(connection.descriptor)
        daemon?.clientHungUp(connection.id)
    }
}

extension Peer {
    /// The credentials that the app had when it connected.
    fileprivate init?(socket: Int32) {
        var (pid, user, group): (pid_t, uid_t, gid_t) = (0, 0, 0)
        guard rt_peer_credentials(socket, &pid, &user, &group) else { return nil }
        var size: socklen_t = 0
        getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nil, &size)
        var groups = [gid_t](repeating: group, count: Int(size) / MemoryLayout<gid_t>.size)
        getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, &groups, &size)
        self.init(pid: pid, user: user, groups: [group] + groups.filter { $0 != group })
    }
}
