import Apps
import CoreSupport
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class AppRegistryTests: XCTestCase {
    private let machine = FakeMachine()
    private let encoder = WordEncoder()
    private lazy var environment = machine.makeEnvironment { ($0.connections, $0.connectionsPerUser) = (3, 2) }
    private lazy var servers = ServerRegistry(settings: ProxySettings(), platform: machine, environment: environment)
    private lazy var apps = AppRegistry(
        servers: servers, platform: machine, environment: environment, ownUser: 1, adminGroup: "60")
    private lazy var report = StatusReport(servers: servers, apps: apps, environment: environment)

    private func configure(
        _ names: [String] = ["s"], granting grants: JSON = ["subscribe", "register"], adminGroup: String = "60"
    ) throws {
        let server: JSON = ["protocol": "scripted", "allow": [["user": 7, "grant": grants]]]
        servers.apply(try ProxySettings(["servers": .object(JSONObject(names.map { ($0, server) }))]))
        apps.applyRules(adminGroup: adminGroup)
        environment.settle()
    }

    private func peer(_ user: UInt32) -> Peer { Peer(pid: 1, user: user, groups: user == 9 ? [60] : []) }

    private func connect(_ user: UInt32 = 7) -> App {
        apps.add(App.State(id: ClientID(environment.nextNumber()), peer: peer(user), connectedAt: 0), encoder: encoder)
    }

    private func read(_ app: App) -> String {
        apps.output.finishTurn()
        return machine.takeOutput(of: app.id)
    }

    private func demand(_ items: ExactString...) -> (SubscriptionRequest, Demand) {
        let feed = FeedRequest.table(TableRequest(mode: .merge, items: .list(items), fields: .list(["v"])))
        let demand = Demand(hub: servers.all[0].hub, request: feed, scope: FeedScope())
        demand.place()
        return (SubscriptionRequest(feed: feed, scope: FeedScope(), options: SubscriptionOptions()), demand)
    }

    private func subscribe(_ app: App, _ wish: (request: SubscriptionRequest, demand: Demand)) {
        app.subscribe(wish.request, with: wish.demand).open()
    }

    private func register(_ app: App) throws {
        let operation = UpstreamAPI.Operation(
            id: OperationID(1), client: app.id, name: "register", arguments: OptionReader(["function": "f"]))
        servers.all[0].requests.run(
            try servers.all[0].requests.prepare(operation), for: operation, as: app.identity, size: 1
        ) { _ in }
    }

    func testConnectionsAreLimitedForEachUserAndInAll() {
        let first = [connect(), connect()][0]
        XCTAssertEqual([7, 8].map { apps.refusal(of: peer($0))?.code }, [.limit, nil])
        _ = connect(8)
        XCTAssertNotNil(apps.refusal(of: peer(9)))
        first.queue.close(because: nil)
        environment.settle()
        XCTAssertNil(apps.refusal(of: peer(7)))
        XCTAssertEqual(machine.closed, [first.id])
    }

    func testAWatcherHearsOnlyOfServersThatItChoseAndMaySee() throws {
        try configure()
        let (all, one, stranger) = (connect(), connect(), connect(8))
        apps.watch(servers.all, all: true, for: all)
        apps.watch(servers.all, all: false, for: one)
        apps.watch([], all: true, for: stranger)
        try configure(["s", "t"])
        XCTAssertEqual(
            [all, one, stranger].map(read), ["state s connected;state t connected;", "state s connected;", ""])
    }

    func testEachKindOfLastingAccessEndsWithItsGrant() throws {
        try configure()
        let (reader, worker) = (connect(), connect())
        subscribe(reader, demand("a"))
        var failure: ErrorCode?
        let (request, demand) = demand("b")
        GetRequest(request, with: demand, for: reader, allowsStale: false, timeout: .seconds(10)) {
            if case .failure(let error) = $0 { failure = error.code }
        }
        try register(worker)
        try configure(granting: ["register"])
        XCTAssertEqual([read(reader), failure?.rawValue], ["forbidden;", "forbidden"])
        XCTAssertEqual(machine.closed, [])
        try configure(granting: ["send"])
        XCTAssertEqual(machine.closed, [worker.id])
    }

    func testAFormerAdministratorLosesWhatNoRuleGrants() throws {
        try configure()
        let app = connect(9)
        subscribe(app, demand("a"))
        try configure()
        XCTAssertEqual(read(app), "")
        try configure(adminGroup: "61")
        XCTAssertEqual(read(app), "forbidden;")
    }

    func testTheReportNamesWhoReadsEachItemAndNothingIsHeldOnceTheyHaveLeft() throws {
        try configure()
        let (wide, narrow) = (connect(), connect())
        subscribe(wide, demand("a", "b"))
        subscribe(narrow, demand("b"))
        try register(narrow)
        let entries = report.subscriptions(of: servers.all, limit: 10)["subscriptions"]?.array
        let (first, second) = (JSON(wide.id.number), JSON(narrow.id.number))
        XCTAssertEqual(entries?.map { $0["clients"] }, [[first], [first, second]])
        XCTAssertEqual(report.heldResources["demands of s"], 2)
        XCTAssertTrue(Metrics(of: servers.all, in: report).text.contains("rtproxy_subscriptions{server=\"s\"} 2\n"))
        for app in [wide, narrow] { app.queue.close(because: nil) }
        environment.settle()
        XCTAssertEqual(report.heldResources, [:])
    }
}
