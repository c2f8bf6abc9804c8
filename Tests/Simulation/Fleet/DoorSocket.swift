import Codecs
import UpstreamAPI

/// One member's WebSocket at another's door: messages at the link's end, and the bytes of frames at the door's.
final class DoorSocket: Client {
    let id: ClientID
    private let connection: Connection
    private let machine: Machine
    private let world: World
    /// How many bytes may be under way before the socket is full.
    private let capacity: Int
    private var underWay = 0
    private var written: [UInt8] = []
    private var message: [UInt8] = []
    private var unread: [UInt8] = []
    private var interest = (reading: true, writing: false)
    private var hasHead = false
    private var isKnownToDaemon = true
    private var hasHungUp = false
    private var isDue = false

    init(id: ClientID, connection: Connection, machine: Machine) {
        (self.id, self.connection, self.machine, world) = (id, connection, machine, machine.world)
        capacity = world.dice.pick([4000, 1 << 16, 1 << 20])
        connection.onMessage = { [self] in send($1 == .text ? .text : .binary, $0) }
        connection.onClose = { [self] in
            hasHungUp = true
            wake()
        }
    }

    // MARK: The door's end

    func take(_ bytes: [UInt8]) -> Int? {
        guard !hasHungUp else { return nil }
        let taken = bytes.prefix(max(capacity - underWay, 0))
        written += taken
        if !hasHead { readHead() }
        while hasHead, readFrame() {}
        return taken.count
    }

    func watched(reading: Bool, writing: Bool) {
        interest = (reading, writing)
        wake()
    }

    func closedByDaemon() {
        isKnownToDaemon = false
        if connection.isOpenAtServer { connection.refuse(LinkFailure(.broken, "the connection was closed")) }
    }

    func processChanged(keepingSocket: Bool) {
        if keepingSocket { watched(reading: true, writing: false) } else { closedByDaemon() }
    }

    private func wake() {
        guard !isDue, isKnownToDaemon else { return }
        isDue = true
        world.after(0) { [self] in machine.whenAwake(act) }
    }

    private func act() {
        isDue = false
        guard isKnownToDaemon, let daemon = machine.wakeDaemon() else { return }
        if interest.writing, underWay < capacity { daemon.clientBecameWritable(id) }
        if interest.reading, !unread.isEmpty {
            let piece = Array(unread.prefix(world.dice.chance(20) ? world.dice.roll(1...unread.count) : .max))
            unread.removeFirst(piece.count)
            daemon.client(id, sent: piece.span)
            if !unread.isEmpty || hasHungUp { wake() }
        } else if hasHungUp {
            daemon.clientHungUp(id)
        }
    }

    // MARK: The link's end

    /// A mask of zeros leaves the payload as it is.
    private func send(_ opcode: WebSocketWire.Opcode, _ payload: [UInt8]) {
        WebSocketWire.header(opcode, size: payload.count, isMasked: true) { unread.append($0) }
        unread += [0, 0, 0, 0] + payload
        wake()
    }

    private func readHead() {
        guard let end = written.indices.first(where: { written[$0...].starts(with: "\r\n\r\n".utf8) }) else { return }
        let lines = written[..<end].split { $0 == 13 || $0 == 10 }.map { Array($0).text }
        world.require(lines[0].hasPrefix("HTTP/1.1 101"), .socketProtocol, "a door took over with \(lines)")
        let headers = lines.dropFirst().map { $0.split(separator: ": ", maxSplits: 1).map(String.init) }
        connection.open(status: 101, headers: headers.map { HTTPHeader($0[0], $0[1]) })
        written.removeFirst(end + 4)
        hasHead = true
    }

    private func readFrame() -> Bool {
        guard written.count >= 2 else { return false }
        let start = 2 + ([126: 2, 127: 8][written[1]] ?? 0)
        guard written.count >= start else { return false }
        let size = start == 2 ? Int(written[1]) : written[2..<start].reduce(0) { $0 << 8 | Int($1) }
        guard written.count >= start + size else { return false }
        let (first, payload) = (written[0], Array(written[start..<start + size]))
        written.removeFirst(start + size)
        switch WebSocketWire.Opcode(rawValue: first & 0x7F) {
        case .text, .continuation:
            message += payload
            if first & 0x80 != 0 { pass(exchange(&message, with: []), as: .text) }
        case .binary: pass(payload, as: .binary)
        case .ping: send(.pong, payload)
        case .close:
            send(.close, payload)
            connection.end(closeCode: payload.prefix(2).reduce(0) { $0 << 8 | Int($1) })
        default: world.fail(.socketProtocol, "a door wrote a frame that begins with \(first)")
        }
        return true
    }

    private func pass(_ message: [UInt8], as kind: PayloadKind) {
        underWay += message.count
        connection.send(message, as: kind) { [self, sentAt = world.now] in
            underWay -= message.count
            machine.site.fleet?.relayed(to: connection.machine, whatWasSentAt: sentAt)
            if interest.writing { wake() }
        }
    }
}
