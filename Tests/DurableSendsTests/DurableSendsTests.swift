import Apps
import CoreSupport
import DurableSends
import Journal
import JournalStore
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// A disk that does one job when told to, and fails as the test says.
private final class ManualDisk: DiskIO {
    enum Fault: CaseIterable { case writeIsLost, writeIsKept }

    let folder = "/state"
    /// From that write on, each reports a failure.
    var failing: (from: Int, fault: Fault)?
    var pending: (job: DiskJob, answer: (DiskAnswer) -> Void)?
    private(set) var writes = 0
    private let database: Database

    init() throws { database = try Database(path: ":memory:") }

    func run(_ job: DiskJob, answer: @escaping (DiskAnswer) -> Void) { pending = (job, answer) }

    func doOneJob() throws {
        guard let (job, answer) = pending.take() else { return }
        if job.kind == .write { writes += 1 }
        guard job.kind == .write, let failing, writes >= failing.from else {
            return answer(.success(try database.run(job)))
        }
        if failing.fault == .writeIsKept, writes == failing.from { _ = try database.run(job) }
        answer(.failure(.unavailable("broken")))
    }
}

/// One process of the daemon.
private final class Run {
    let machine = FakeMachine()
    let environment: Environment
    let upstream: ScriptedUpstream
    private let disk: ManualDisk
    private let servers: ServerRegistry
    private let journal: Journal
    private let sends: DurableSends
    private let app: App

    init(on disk: ManualDisk, isOnline: Bool) throws {
        let settings = try ProxySettings(["servers": ["s": ["protocol": "scripted"]]])
        (self.disk, disk.pending, environment) = (disk, nil, machine.makeEnvironment())
        servers = ServerRegistry(settings: settings, platform: machine, environment: environment)
        let apps = AppRegistry(
            servers: servers, platform: machine, environment: environment, ownUser: 1, adminGroup: nil)
        journal = Journal(settings: settings, device: disk, servers: servers, apps: apps, environment: environment)
        sends = DurableSends(journal: journal, servers: servers, apps: apps, environment: environment)
        let state = App.State(id: ClientID(1), peer: Peer(pid: 1, user: 7, groups: []), connectedAt: 0)
        app = apps.add(state, encoder: WordEncoder())
        sends.start()
        servers.start()
        upstream = try XCTUnwrap(ScriptedUpstream.latest)
        setOnline(isOnline)
        try settle()
    }

    var sentCount: Int { upstream.wasWaking.count }
    var openCount: Int { servers.all[0].durableSends }

    func setOnline(_ isOnline: Bool) {
        upstream.context.report(.status(UpstreamStatus(isOnline ? .connected : .suspended)))
    }

    func send(answer: @escaping DurableSends.Answer = { _ in }) {
        var prepared = PreparedOperation(.grant(.send, .unbounded), isSend: true) { _ in }
        prepared.durability = Durability()
        sends.accept([:], as: prepared, for: servers.all[0], timeout: .seconds(8 * 3600), from: app, answer: answer)
    }

    func settle(after duration: Duration = .zero) throws {
        machine.advance(by: duration, in: environment)
        while disk.pending != nil {
            try disk.doOneJob()
            machine.advance(by: .zero, in: environment)
        }
    }
}

final class DurableSendsTests: XCTestCase {
    func testASendThatGotAnErrorNeverGoesOutWhicheverWriteFailedAndWhateverItLeft() throws {
        var refusals = 0
        for (write, fault) in (1...3).flatMap({ write in ManualDisk.Fault.allCases.map { (write, $0) } }) {
            let disk = try ManualDisk()
            let first = try Run(on: disk, isOnline: false)
            disk.failing = (write, fault)
            var answer: Result<JSONObject, ProxyError>?
            first.send { answer = $0 }
            try first.settle()
            disk.failing = nil
            let count = try Run(on: disk, isOnline: true).sentCount
            switch answer {
            case .failure(let error):
                refusals += 1
                XCTAssertEqual([error.code.rawValue, "\(count)"], ["disk", "0"], "write \(write), \(fault)")
            case .success: XCTAssertEqual(count, 1)
            case nil:
                XCTAssert(write == 2 && fault == .writeIsKept, "only a confirmation in doubt keeps the app waiting")
            }
        }
        XCTAssertEqual(refusals, 3)
    }

    func testNothingGoesOutUntilItsMarkIsOnDisk() throws {
        let disk = try ManualDisk()
        let run = try Run(on: disk, isOnline: true)
        disk.failing = (3, .writeIsLost)
        run.send()
        for _ in 0..<3 { try run.settle(after: .seconds(2)) }
        XCTAssertEqual([run.sentCount, run.openCount], [0, 1])
        disk.failing = nil
        try run.settle(after: .seconds(2))
        XCTAssertEqual([run.sentCount, run.openCount], [1, 0])
    }

    func testHoursOfSuspensionWriteNothingAndABacklogSharesItsCommits() throws {
        let disk = try ManualDisk()
        let run = try Run(on: disk, isOnline: false)
        for _ in 0..<3200 { run.send() }
        try run.settle()
        let writes = disk.writes
        for _ in 0..<7 { try run.settle(after: .seconds(3600)) }
        XCTAssertEqual([disk.writes, run.openCount], [writes, 3200])
        run.setOnline(true)
        try run.settle()
        XCTAssertEqual([run.sentCount, run.openCount], [3200, 0])
        XCTAssertLessThan(disk.writes, 130)
    }

    func testAServerThatGoesAwayWhileASendIsBeingMarkedLeavesItQueuedThroughACrash() throws {
        let disk = try ManualDisk()
        let run = try Run(on: disk, isOnline: false)
        run.send()
        try run.settle()
        run.setOnline(true)
        run.machine.advance(by: .zero, in: run.environment)
        XCTAssertNotNil(disk.pending)
        run.setOnline(false)
        try run.settle()
        XCTAssertEqual([run.sentCount, try Run(on: disk, isOnline: true).sentCount], [0, 1])
    }
}
