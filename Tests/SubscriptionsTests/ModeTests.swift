import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

/// What an app gets in each mode, in a wire format that is not the socket's.
final class ModeTests: XCTestCase {
    private let server = FakeSupplier()
    private let encoder = WordEncoder()
    private lazy var output = OutputScheduler(sockets: server.machine, environment: server.environment)
    private lazy var views = ViewTable(ledger: server.environment.ledger)
    private var apps: [App] = []

    override func setUp() { output.restSharedWriters = views.rest }

    override func tearDown() {
        for app in apps {
            _ = read(app)
            app.endAllRequests()
        }
        server.advance(31)
        output.finishTurn()
        XCTAssertEqual([views.count, server.environment.ledger.buffered, server.held.count], [0, 0, 0])
    }

    private func table(_ mode: SubscriptionMode, rate: Double? = nil) -> FeedRequest {
        let fields: [ExactString] = mode == .command ? ["key", "command", "v"] : ["v"]
        return .table(
            TableRequest(
                mode: mode, items: .list(["a"]), fields: .list(fields),
                frequency: rate.map(Frequency.atMost) ?? .unlimited))
    }

    private func subscribe(_ feed: FeedRequest, _ change: (inout SubscriptionOptions) -> Void = { _ in }) -> App {
        var options = SubscriptionOptions()
        options.wantsSnapshot = feed.table != nil
        change(&options)
        let state = App.State(id: ClientID(apps.count + 1), peer: Peer(pid: 1, user: 1, groups: []), connectedAt: 0)
        let app = App(state, encoder: encoder, output: output, views: views)
        apps.append(app)
        let demand = Demand(hub: server.hub, request: feed, scope: FeedScope())
        demand.place()
        app.subscribe(SubscriptionRequest(feed: feed, scope: FeedScope(), options: options), with: demand).open()
        server.advance(0.02)
        return app
    }

    private func read(_ app: App) -> String {
        server.machine.stuck.remove(app.id)
        app.queue.becameWritable()
        while output.hasWork { output.finishTurn() }
        return server.machine.takeOutput(of: app.id)
    }

    private func endSnapshot() { server.report(.snapshotEnded(item: 0), about: "a") }

    func testAnUpdateIsEncodedOnceForAllAppsOfAView() {
        let readers = (1...50).map { _ in subscribe(table(.merge)) }
        for value in ["1", "2", "2", "3"] { server.update("a", value) }
        XCTAssertEqual(Set(readers.map(read)), ["live;snapshot 1;2;3;"])
        XCTAssertEqual(encoder.encodedUpdates, 3)
    }

    func testMergeAtTheAppsOwnPaceEndsWithTheLatestValue() {
        let app = subscribe(table(.merge, rate: 1))
        for value in ["1", "2", "3"] { server.update("a", value) }
        server.advance(5)
        XCTAssertEqual(read(app), "live;snapshot 1;3;")
    }

    func testASlowMergeAppGetsACountAndTheCurrentState() {
        server.environment.limits.clientBuffer = 20
        let app = subscribe(table(.merge))
        server.machine.stuck.insert(app.id)
        for value in 1...9 { server.update("a", String(value)) }
        XCTAssertEqual(read(app), "live;snapshot 1;2;3;gap slow 6;snapshot 9;")
    }

    func testALateCommandAppGetsTheRowsAsTheyAreNow() {
        let early = subscribe(table(.command))
        endSnapshot()
        for (key, command, value) in [("x", "ADD", "1"), ("y", "ADD", "2"), ("x", "DELETE", nil), ("y", "UPDATE", "3")]
        {
            server.update("a", key, command, value)
        }
        XCTAssertEqual(read(early), "live;end;x ADD 1;y ADD 2;x DELETE -;y UPDATE 3;")
        XCTAssertEqual(read(subscribe(table(.command))), "live;snapshot y ADD 3;end;")
    }

    func testACommandAppWithoutSnapshotGetsAnUnknownRowAsAnAdd() {
        _ = subscribe(table(.command))
        server.update("a", "x", "ADD", "1")
        endSnapshot()
        let late = subscribe(table(.command)) { $0.wantsSnapshot = false }
        for value in ["2", "3"] { server.update("a", "x", "UPDATE", value) }
        XCTAssertEqual(read(late), "live;x ADD 2;x UPDATE 3;")
    }

    func testDistinctAtTheAppsOwnPaceLosesNothingAndAGapKeepsItsPlace() {
        let app = subscribe(table(.distinct, rate: 1))
        endSnapshot()
        for value in ["1", "2"] { server.update("a", value) }
        server.report(.gap(.upstream, lost: 4, item: 0), about: "a")
        XCTAssertEqual(read(app), "live;end;1;")
        server.advance(1)
        XCTAssertEqual(read(app), "2;gap upstream 4;")
    }

    func testAChannelGivesMembersThenRewoundMessagesThenOnlyTheWantedNames() {
        let channel = FeedRequest.channel(ChannelRequest(name: "c"))
        func publish(_ names: String...) {
            for name in names { server.report(.message(ChannelMessage(name: name, body: [:])), about: "c") }
        }
        let plain = subscribe(channel)
        server.report(.presence(PresenceChange(action: .enter, key: "k", member: "bot")), about: "c")
        publish("buy", "sell")
        let late = subscribe(channel) { ($0.wantsPresence, $0.rewind, $0.names) = (true, .count(2), ["buy"]) }
        publish("sell", "buy")
        XCTAssertEqual([read(plain), read(late)], ["live;buy;sell;sell;buy;", "live;present bot;rewound buy;buy;"])
    }

    func testANewSessionsSnapshotEndsAQuietSpellOnlyIfItChangesAValue() {
        let app = subscribe(table(.merge)) { $0.staleAfter = .seconds(5) }
        server.update("a", "1")
        server.advance(6)
        XCTAssertEqual(read(app), "live;snapshot 1;quiet;")
        for (value, expected) in [("1", "snapshot 1;"), ("2", "live;snapshot 2;")] {
            server.startNewSession()
            server.update("a", value)
            XCTAssertEqual(read(app), "stale;gap reconnect;quiet;" + expected)
        }
    }

    func testANewSessionsTableDoesNotEndAQuietSpell() {
        let app = subscribe(table(.command)) { $0.staleAfter = .seconds(5) }
        endSnapshot()
        server.advance(6)
        server.startNewSession()
        server.update("a", "x", "ADD", "1")
        server.advance(0)
        endSnapshot()
        server.update("a", "x", "UPDATE", "2")
        XCTAssertEqual(
            read(app), "live;end;quiet;stale;gap reconnect;quiet;clear;snapshot x ADD 1;end;live;x UPDATE 2;")
    }
}
