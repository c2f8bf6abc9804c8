import UpstreamAPI

/// One WebSocket or HTTP exchange between a daemon and a server, and all that a network can do to it.
final class Connection {
    private enum Packet {
        case request, close
        case event(LinkEvent)
        case data([UInt8], PayloadKind, arrived: (() -> Void)?)
    }

    private final class Lane {
        var packets: [(due: Int, packet: Packet)] = []
        var isBroken = false
        var isScheduled = false
    }

    let id: LinkID
    let request: HTTPRequest
    let isWebSocket: Bool
    let host: any Host
    let machine: Machine
    /// Set by the server: whose connection this is, and the session that streams on it.
    var account: Account?
    var streamingSession: String?
    /// Whether messages that are under way together may arrive as one.
    var joinsMessages = false
    var onMessage: ([UInt8], PayloadKind) -> Void = { _, _ in }
    var onClose: () -> Void = {}
    private(set) var isOpenAtDaemon = true
    private(set) var isOpenAtServer = true

    private let world: World
    private let process: Int
    private let latency: Int
    private let (up, down) = (Lane(), Lane())
    private var pausedUntil = 0

    init(id: LinkID, request: HTTPRequest, isWebSocket: Bool, host: any Host, machine: Machine) {
        self.id = id
        self.request = request
        self.isWebSocket = isWebSocket
        self.host = host
        self.machine = machine
        world = machine.world
        process = machine.processes
        latency = world.dice.roll(1...(host is Server ? machine.plan.latency : machine.site.fleet?.latency ?? 1))
        put(.request, on: up)
    }

    // MARK: The daemon's end

    func daemonSent(_ bytes: [UInt8], as kind: PayloadKind) { put(.data(bytes, kind, arrived: nil), on: up) }

    func daemonClosed() {
        isOpenAtDaemon = false
        put(.close, on: up)
    }

    // MARK: The server's end

    func open(status: Int, headers: [HTTPHeader] = []) {
        put(.event(.opened(HTTPResponseHead(status: status, headers: headers))), on: down)
    }

    /// `arrived` runs just before the daemon gets the last byte.
    func send(_ text: String, arrived: (() -> Void)? = nil) { send(Array(text.utf8), as: .text, arrived: arrived) }

    func send(_ bytes: [UInt8], as kind: PayloadKind, arrived: (() -> Void)? = nil) {
        if isOpenAtServer { put(.data(bytes, kind, arrived: arrived), on: down) }
    }

    func end(closeCode: Int = 1000) {
        if isOpenAtServer { put(.event(.ended(closeCode: isWebSocket ? closeCode : nil)), on: down) }
        isOpenAtServer = false
    }

    func answer(status: Int, _ body: String, arrived: (() -> Void)? = nil) {
        open(status: status, headers: [HTTPHeader("Content-Type", "application/json")])
        send(body, arrived: arrived)
        end()
    }

    func refuse(_ failure: LinkFailure) {
        put(.event(.failed(failure)), on: down)
        isOpenAtServer = false
    }

    // MARK: Faults

    /// Nothing moves for a while; then all that was held arrives, even if the daemon has given the connection up.
    func pause(for duration: Int) { pausedUntil = max(pausedUntil, world.now + duration) }

    /// Each side gets some of what was under way, and hears of the cut in its own time.
    func cut() {
        guard !down.isBroken else { return }
        let dice = world.dice
        let lost = down.packets.dropFirst(dice.roll(0...down.packets.count))
        down.packets.removeLast(lost.count)
        if !isWebSocket, case .data(let bytes, let kind, _)? = lost.first?.packet, bytes.count > 1 {
            put(.data(Array(bytes.prefix(dice.roll(1...bytes.count - 1))), kind, arrived: nil), on: down)
        }
        put(.event(.failed(LinkFailure(.broken, "the connection was reset"))), on: down)
        up.packets.removeLast(dice.roll(0...up.packets.count))
        put(.close, on: up, delay: dice.pick([0, 0, 3000, 20000]))
        (up.isBroken, down.isBroken) = (true, true)
    }

    /// Nothing arrives any more, in one direction or both, until the kernels give up.
    func silence(bothWays: Bool) {
        guard !down.isBroken else { return }
        down.packets = []
        put(.event(.failed(LinkFailure(.broken, "the connection timed out"))), on: down, delay: 120_000)
        down.isBroken = true
        guard bothWays else { return }
        up.packets = []
        put(.close, on: up, delay: 30000)
        up.isBroken = true
    }

    // MARK: Carrying

    private func put(_ packet: Packet, on lane: Lane, delay: Int = 0) {
        guard !lane.isBroken else { return }
        lane.packets.append((world.now + latency + delay, packet))
        schedule(lane)
    }

    /// TCP keeps what a partition or a frozen process holds up.
    private func heldUntil(_ lane: Lane) -> Int {
        let partition = machine.site.fleet?.endOfPartition(between: machine.host, and: host.host) ?? 0
        return max(pausedUntil, partition, lane === up ? host.asleepUntil : machine.asleepUntil)
    }

    private func schedule(_ lane: Lane) {
        guard !lane.isScheduled, let due = lane.packets.first?.due else { return }
        lane.isScheduled = true
        world.after(max(due, heldUntil(lane)) - world.now) { [self] in
            while let next = lane.packets.first, max(next.due, heldUntil(lane)) <= world.now {
                lane.packets.removeFirst()
                if lane === up { reachServer(next.packet) } else { reachDaemon(next.packet) }
            }
            lane.isScheduled = false
            schedule(lane)
        }
    }

    private func reachServer(_ packet: Packet) {
        guard isOpenAtServer else { return }
        switch packet {
        case .request: host.reach(self)
        case .data(let bytes, let kind, _):
            if !isOpenAtDaemon { world.count("request on an abandoned connection") }
            onMessage(bytes, kind)
        case .close, .event:
            isOpenAtServer = false
            onClose()
        }
    }

    private func reachDaemon(_ packet: Packet) {
        guard process == machine.processes, isOpenAtDaemon || machine.plan.deliversLateEvents else { return }
        let daemon = machine.wakeDaemon()
        switch packet {
        case .event(let event):
            machine.trace("link \(id) < \(event)")
            if case .failed = event, isOpenAtDaemon, streamingSession != nil, let account, account.lastHeardOn == id {
                world.after(2) { [machine] in for app in machine.apps { app.witness.checkNothingIsLive(on: account) } }
            }
            if case .opened = event {} else { isOpenAtDaemon = false }
            daemon?.link(id, reported: event)
        case .data(var bytes, let kind, let arrived):
            if isOpenAtDaemon { arrived?() }
            while joinsMessages, let next = down.packets.first, next.due <= world.now, world.dice.chance(70),
                case .data(let more, _, let arrived) = next.packet
            {
                down.packets.removeFirst()
                bytes += more
                if isOpenAtDaemon { arrived?() }
            }
            machine.trace("link \(id) < \(isOpenAtDaemon ? "" : "(abandoned) ")\(bytes.text)")
            if isOpenAtDaemon, let account { (account.lastHeard, account.lastHeardOn) = (world.now, id) }
            let split = isWebSocket || bytes.count < 2 ? 0 : world.dice.roll(0...bytes.count - 1)
            for piece in split == 0 ? [bytes] : [Array(bytes[..<split]), Array(bytes[split...])] {
                daemon?.link(id, received: piece.span, as: kind)
            }
        case .request, .close: break
        }
    }
}
