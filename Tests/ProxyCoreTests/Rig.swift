import Codecs
import CoreSupport
import Delivery
import ProxyCore
import ProxyProtocol
import Sessions
import UpstreamAPI

/// The daemon with one scripted server, "s", on a clock that the test moves.
final class Rig: Platform {
    var now = Instant(microseconds: 0)
    var wallTime: Int { Int(now.microseconds / 1000) }
    let hostName = "rig"
    var configuration: JSONObject
    /// Apps whose sockets take nothing.
    var stuck: Set<ClientID> = []
    private(set) var closed: Set<ClientID> = []
    private(set) var logged: [String] = []

    private var output: [ClientID: [UInt8]] = [:]
    private var made: Daemon?
    private var scripted: ScriptedUpstream?

    init(_ top: JSONObject = [:], server: JSONObject = [:], hasHistory: Bool = true) throws {
        configuration = top + ["servers": ["s": .object(["protocol": hasHistory ? "history" : "scripted"] + server)]]
        made = Daemon(settings: try reloadSettings(), platform: self, ownUser: 1)
        daemon.start()
        scripted = ScriptedUpstream.latest
    }

    var daemon: Daemon { made.unsafelyUnwrapped }
    var upstream: ScriptedUpstream { scripted.unsafelyUnwrapped }

    func connect(user: UInt32 = 1, groups: [UInt32] = []) -> ClientID {
        let app = ClientID(output.count + 1)
        output[app] = []
        daemon.clientConnected(app, peer: Peer(pid: 1, user: user, groups: groups))
        return app
    }

    /// Returns what the app reads in consequence.
    @discardableResult func ask(_ app: ClientID, _ op: String, _ arguments: JSONObject = [:]) throws -> [JSON] {
        let line = JSON.object(["op": .string(op), "server": "s"] + arguments).bytes + [0x0A]
        daemon.client(app, sent: line.span)
        return try read(app)
    }

    func read(_ app: ClientID) throws -> [JSON] {
        advance(by: .zero)
        return try (output.updateValue([], forKey: app) ?? []).split(separator: 0x0A).map {
            try JSONReader.parse(Array($0))
        }
    }

    func advance(by duration: Duration) {
        let end = now + duration
        while let deadline = daemon.endTurn(), deadline <= end { now = max(now, deadline) }
        now = end
    }

    func handOver() throws {
        daemon.prepareHandOver()
        advance(by: .zero)
        let (state, apps) = daemon.handOver()
        made = Daemon(settings: try reloadSettings(), platform: self, ownUser: 1)
        try daemon.takeOver(state, clients: apps)
        daemon.start()
        scripted = ScriptedUpstream.latest
    }

    func unstick(_ app: ClientID) {
        stuck.remove(app)
        daemon.clientBecameWritable(app)
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        guard !stuck.contains(client) else { return 0 }
        let bytes = pieces.flatMap { UnsafeBufferPointer(start: $0.start, count: $0.count) }
        output[client]? += bytes
        return bytes.count
    }

    func reloadSettings() throws(ProxyError) -> ProxySettings {
        try ProxySettings(
            reading: OptionReader(configuration), protocols: [ScriptedUpstream.self, ScriptedHistory.self],
            directory: "/")
    }

    func close(_ client: ClientID) { closed.insert(client) }
    func log(_ entry: LogEntry) { logged.append(entry.message) }
    func userID(named name: String) -> UInt32? { UInt32(name) }
    func groupID(named name: String) -> UInt32? { UInt32(name) }
    func random() -> UInt64 { 1 << 20 }

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) {}
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {}
    func close(_ link: LinkID) {}
    func watch(_ client: ClientID, reading: Bool, writing: Bool) {}
    func keepCrashNotes(_ notes: [UInt8]) {}
}

extension [JSON] {
    /// Each line in a word or two: an update's field "v", a message's data, a gap's reason and count, a state, or the outcome.
    var gist: [String] {
        map { line in
            switch line["event"]?.string {
            case "update": (line["snapshot"] == true ? "snapshot " : "") + (line["fields"]?["v"]?.string ?? "null")
            case "message": line["data"]?.string ?? "null"
            case "gap": "gap \(line["reason"]?.string ?? "") \(line["lost"] ?? .null)"
            case "subscription" where line["state"] == "failed": line["error"]?["code"]?.string ?? ""
            case "subscription": (line["reason"] ?? line["state"])?.string ?? ""
            case let event?: event
            case nil: line["error"]?["code"]?.string ?? "ok"
            }
        }
    }
}
