import CoreSupport
import Delivery
import ProxyProtocol
import Sessions
import UpstreamAPI

/// A clock that the test moves, sockets that record, and a network that never answers.
class FakeMachine: LoopClock, LogOutput, ClientIO, LinkIO, UserDirectory {
    var now = Instant(microseconds: 0)
    var wallTime: Int { Int(now.microseconds / 1000) }
    /// How much time passes for each look at `preciseNow`. A test that sets it makes all work slow.
    var timeForEachLook = Duration.zero
    private var workTime = Instant(microseconds: 0)
    var preciseNow: Instant {
        workTime = workTime + timeForEachLook
        return workTime
    }
    let hostName = "rig"
    /// Apps whose sockets take nothing.
    var stuck: Set<ClientID> = []
    /// How many more bytes the sockets take.
    var room = Int.max
    private(set) var closed: Set<ClientID> = []
    private(set) var logged: [String] = []
    private(set) var openLinks: Set<LinkID> = []
    private var output: [ClientID: [UInt8]] = [:]

    func makeEnvironment(_ change: (inout Limits) -> Void = { _ in }) -> Environment {
        var limits = Limits()
        change(&limits)
        return Environment(platform: self, limits: limits, logLevel: .info)
    }

    /// Runs the environment's jobs and timers on the way.
    func advance(by duration: Duration, in environment: Environment) {
        let end = now + duration
        environment.settle()
        environment.finishAllWork()
        while let deadline = environment.timers.deadline, deadline <= end {
            now = max(now, deadline)
            environment.timers.fire(at: now)
            environment.settle()
            environment.finishAllWork()
        }
        now = end
    }

    /// What was written to the app since the last call.
    func takeOutput(of client: ClientID) -> String {
        String(decoding: output.removeValue(forKey: client) ?? [], as: UTF8.self)
    }

    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int? {
        guard !stuck.contains(client) else { return 0 }
        let bytes = pieces.flatMap { UnsafeBufferPointer(start: $0.start, count: $0.count) }.prefix(room)
        output[client, default: []] += bytes
        room -= bytes.count
        return bytes.count
    }

    func watch(_ client: ClientID, reading: Bool, writing: Bool) {}
    func close(_ client: ClientID) { closed.insert(client) }
    func hasVanished(_ client: ClientID) -> Bool { false }
    func log(_ entry: LogEntry) { logged.append(entry.message) }
    func userID(named name: String) -> UInt32? { UInt32(name) }
    func groupID(named name: String) -> UInt32? { UInt32(name) }
    func random() -> UInt64 { 1 << 20 }

    func open(_ link: LinkID, _ request: LinkRequest, network: NetworkSettings) { openLinks.insert(link) }
    func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {}
    func close(_ link: LinkID) { openLinks.remove(link) }
}

extension ProxySettings {
    /// Settings whose servers are scripted.
    init(_ configuration: JSONObject) throws(ProxyError) {
        try self.init(
            reading: OptionReader(configuration), protocols: [ScriptedUpstream.self, ScriptedHistory.self],
            directory: "/")
    }
}
