import Ably
import Codecs
import CoreSupport
import DataBridges
import Delivery
import FrontDoor
import Lightstreamer
import ProxyCore
import ProxyProtocol
import Relay
import Sessions
import TestSupport
import UpstreamAPI

/// The real daemon with one server, "s", and one app, driven by a script. The first byte of each line says what happens:
///
///     A  the app sends the rest, as a line      T, B  the server sends it on its WebSocket, as text or binary
///     H  it answers an HTTP request with it     E     likewise, with status 401
///     X  the oldest link breaks                 W     time passes: a second for each byte of the line, up to 60
///     S  the app stops or starts reading        R     the daemon restarts with a hand-over
///     G  an HTTP request comes                  F     its client sends the rest, with each "\\n" as a newline
///
/// The run traps if the app ever gets a line that is not a JSON object, or the daemon never comes to rest.
final class Stage: Platform {
    enum Vendor: CaseIterable {
        case lightstreamer, ably, dataBridges, relay

        init(selectedBy byte: UInt8) { self = Self.allCases[Int(byte) % Self.allCases.count] }
    }

    static let app = ClientID(1)

    private(set) var now = Instant(microseconds: 1_000_000)
    var wallTime: Int { 1_700_000_000_000 + Int(now.microseconds / 1000) }
    var preciseNow: Instant { now }
    let hostName = "stage"
    private(set) var lines: [JSON] = []
    private(set) var webOutput: [UInt8] = []
    private(set) var logged: [String] = []
    private(set) lazy var daemon = makeDaemon()

    private let vendor: Vendor
    private var generator = SeededRandom(seed: 1)
    private var links: [(id: LinkID, request: LinkRequest, isOpen: Bool)] = []
    private var output: [UInt8] = []
    private var isStuck = false
    private var webClient = Stage.app

    init(_ vendor: Vendor) { self.vendor = vendor }

    func begin() {
        daemon.start()
        daemon.clientConnected(Self.app, peer: Peer(pid: 1, user: 0, groups: []))
    }

    func play(_ script: some Collection<UInt8>) {
        for line in script.split(separator: 0x0A).prefix(300) {
            pass(.zero)
            act(line.first.map(Unicode.Scalar.init), on: Array(line.dropFirst()))
        }
        pass(.zero)
    }

    /// Closing everything frees the daemon, so that a long campaign stays small.
    func finish() {
        daemon.clientHungUp(Self.app)
        daemon.stop()
        pass(.seconds(5))
    }

    private func act(_ action: Unicode.Scalar?, on bytes: [UInt8]) {
        switch action {
        case "A":
            let line = bytes + [0x0A]
            daemon.client(Self.app, sent: line.span)
        case "T", "B":
            guard let link = links.last(where: \.isOpen) else { return }
            let message = vendor == .relay && action == "T" ? bytes + [0x0A] : bytes
            daemon.link(link.id, received: message.span, as: action == "T" ? .text : .binary)
        case "H", "E":
            guard let link = links.first(where: { !$0.isOpen }) else { return }
            let head = HTTPResponseHead(
                status: action == "H" ? 200 : 401, headers: [HTTPHeader("Content-Type", "application/json")])
            let body = vendor == .lightstreamer ? bytes + [0x0D, 0x0A] : bytes
            daemon.link(link.id, reported: .opened(head))
            daemon.link(link.id, received: body.span, as: .binary)
            close(link.id)
            daemon.link(link.id, reported: .ended(closeCode: nil))
        case "X":
            if !links.isEmpty { daemon.link(links.removeFirst().id, reported: .failed(LinkFailure(.broken, "cut"))) }
        case "W": pass(.seconds(min(bytes.count + 1, 60)))
        case "S":
            isStuck.toggle()
            if !isStuck { daemon.clientBecameWritable(Self.app) }
        case "R": restart()
        case "G":
            guard case .takeOver(let begin) = daemon.answer(WebRequest(script: bytes)) else { return }
            webClient = ClientID(webClient.number + 1)
            begin(webClient)
        case "F":
            let sent = Array(
                bytes.split(separator: "\\n".utf8, omittingEmptySubsequences: false).joined(separator: [0x0A]))
            if webClient != Self.app { daemon.client(webClient, sent: sent.span) }
        default: break
        }
    }

    func handOver() -> (state: [UInt8], clients: [ClientID]) {
        daemon.prepareHandOver()
        while !daemon.isFinished { pass(.milliseconds(500)) }
        defer { links = [] }
        var state: [UInt8] = []
        let clients = daemon.handOver { state += $0 }
        return (state, clients)
    }

    private func restart() {
        let (state, clients) = handOver()
        daemon = makeDaemon()
        do { try daemon.takeOver(from: StateReader(state), clients: clients) } catch {
            preconditionFailure("its own state was refused: \(error)")
        }
        daemon.start()
    }

    /// WebSockets open at once. A timer that a server has made very short slows the clock down rather than the run.
    private func pass(_ duration: Duration) {
        let end = now + duration
        var (turns, turnsAtThisInstant) = (0, 0)
        while true {
            let deadline = daemon.endTurn()
            if let index = links.firstIndex(where: { if case .webSocket = $0.request { !$0.isOpen } else { false } }) {
                links[index].isOpen = true
                daemon.link(links[index].id, reported: .opened(HTTPResponseHead(status: 101)))
            } else if let deadline, deadline <= end, turns < 200 || deadline <= now {
                if deadline > now { (now, turns, turnsAtThisInstant) = (deadline, turns + 1, 0) }
            } else {
                now = end
                return
            }
            turnsAtThisInstant += 1
            precondition(turnsAtThisInstant < 1000, "the daemon spins")
        }
    }

    private func makeDaemon() -> Daemon {
        do { return Daemon(settings: try reloadSettings(), platform: self, ownUser: 0) } catch {
            preconditionFailure(error.message)
        }
    }

    func reloadSettings() throws(ProxyError) -> ProxySettings {
        let server: JSON =
            switch vendor {
            case .lightstreamer: ["protocol": "lightstreamer", "address": "http://server.test", "maxSubscriptions": 6]
            case .ably: ["protocol": "ably", "address": "https://server.test", "key": "app.id:secret"]
            case .dataBridges:
                ["protocol": "databridges", "address": "https://server.test/a", "appKey": "k", "appSecret": "s"]
            case .relay: ["protocol": "rtproxy", "address": "https://server.test", "token": "0123456789abcdef"]
            }
        let table: JSONObject = [
            "clientBuffer": 4096, "maxFrameSize": "1MiB", "maxKeptEvents": 8, "http": ["listen": ":1"],
            "tokens": ["t": ["token": "0123456789abcdef"]],
            "servers": ["s": .object((server.object ?? [:]) + ["allow": [["token": "t", "grant": "subscribe"]]])],
        ]
        let protocols: [any Upstream.Type] = [
            LightstreamerUpstream.self, AblyUpstream.self, DataBridgesUpstream.self, RelayUpstream.self,
        ]
        return try ProxySettings(reading: OptionReader(table), protocols: protocols, directory: "/")
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        guard !isStuck else { return 0 }
        guard client == Self.app else {
            for piece in pieces { webOutput += UnsafeBufferPointer(start: piece.start, count: piece.count) }
            return pieces.reduce(0) { $0 + $1.count }
        }
        for piece in pieces { output += UnsafeBufferPointer(start: piece.start, count: piece.count) }
        let complete = output.lastIndex(of: 0x0A).map { $0 + 1 } ?? 0
        for line in output[..<complete].split(separator: 0x0A) where checksLines {
            guard let value = try? JSONReader.parse(Array(line), maxDepth: 200), value.object != nil else {
                preconditionFailure("the app got \(String(decoding: line, as: UTF8.self))")
            }
            lines.append(value)
        }
        output.removeFirst(complete)
        return pieces.reduce(0) { $0 + $1.count }
    }

    /// A saved state holds finished lines, which a fuzzer is free to garble.
    var checksLines = true

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) { links.append((link, request, false)) }
    func close(_ link: LinkID) { links.removeAll { $0.id == link } }
    func random() -> UInt64 { generator.next() }
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {}
    func watch(_ client: ClientID, reading: Bool, writing: Bool) {}
    func close(_ client: ClientID) {}
    func log(_ entry: LogEntry) { logged.append(entry.message) }
    func userID(named name: String) -> UInt32? { nil }
    func groupID(named name: String) -> UInt32? { nil }
    func keepCrashNotes(_ notes: [UInt8]) {}
}
