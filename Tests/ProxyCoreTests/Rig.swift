import Codecs
import CoreSupport
import ProxyCore
import ProxyProtocol
import Sessions
import UpstreamAPI

@testable import CoreTestSupport

/// The daemon with one scripted server, "s", on a clock that the test moves.
final class Rig: FakeMachine, Platform {
    var configuration: JSONObject
    /// Of the last hand-over.
    private(set) var savedSize = 0
    private var lastApp = 0
    private var made: Daemon?
    private var scripted: ScriptedUpstream?

    init(_ top: JSONObject = [:], server: JSONObject = [:], hasHistory: Bool = true) throws {
        configuration = top + ["servers": ["s": .object(["protocol": hasHistory ? "history" : "scripted"] + server)]]
        super.init()
        made = Daemon(settings: try reloadSettings(), platform: self, ownUser: 1)
        daemon.start()
        scripted = ScriptedUpstream.latest
    }

    var daemon: Daemon { made.unsafelyUnwrapped }
    var upstream: ScriptedUpstream { scripted.unsafelyUnwrapped }

    func connect(user: UInt32 = 1, groups: [UInt32] = []) -> ClientID {
        lastApp += 1
        let app = ClientID(lastApp)
        daemon.clientConnected(app, peer: Peer(pid: 1, user: user, groups: groups))
        return app
    }

    /// Returns what the app reads in consequence.
    @discardableResult func ask(_ app: ClientID, _ op: String, _ arguments: JSONObject = [:]) throws -> [JSON] {
        flood(app, op, arguments, times: 1)
        return try read(app)
    }

    /// Writes the request that many times at once, and ends no turn.
    func flood(_ app: ClientID, _ op: String, _ arguments: JSONObject = [:], times: Int) {
        let head: JSONObject = op == "unsubscribe" ? ["op": .string(op)] : ["op": .string(op), "server": "s"]
        let line = JSON.object(head + arguments).bytes + [0x0A]
        let bytes = Array(repeatElement(line, count: times).joined())
        daemon.client(app, sent: bytes.span)
    }

    /// What `status` says is in use.
    var memory: Int {
        daemon.heldResources.filter { $0.key.hasSuffix(" bytes") || ["kept", "backlogs"].contains($0.key) }.values
            .reduce(0, +)
    }

    func read(_ app: ClientID) throws -> [JSON] {
        advance(by: .zero)
        return try takeOutput(of: app).utf8.split(separator: 0x0A).map {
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
        var state: [UInt8] = []
        let apps = daemon.handOver { state += $0 }
        savedSize = state.count
        made = Daemon(settings: try reloadSettings(), platform: self, ownUser: 1)
        try daemon.takeOver(from: StateReader(state), clients: apps)
        daemon.start()
        scripted = ScriptedUpstream.latest
    }

    func unstick(_ app: ClientID) {
        stuck.remove(app)
        daemon.clientBecameWritable(app)
    }

    func reloadSettings() throws(ProxyError) -> ProxySettings { try ProxySettings(configuration) }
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
