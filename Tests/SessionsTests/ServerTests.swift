import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class ServerTests: XCTestCase, ServerObserver {
    private let machine = FakeMachine()
    private lazy var environment = machine.makeEnvironment { $0.waitingSends = 2 }
    private var states: [String] = []
    private var answers: [String] = []

    func server(_ server: Server, announces event: String, _ members: JSONObject, about names: AccessNames) {
        states.append("\(server.name) \(members["state"]?.string ?? "")")
    }
    func server(_ server: Server, tells client: ClientID, _ event: String, _ members: JSONObject) {}
    func hasRoom(_ client: ClientID) -> Bool { true }
    func account(of client: ClientID) -> Account? { nil }

    private func settings(_ servers: JSONObject) throws -> ProxySettings {
        try ProxySettings(["servers": .object(servers)])
    }

    private func start(_ options: JSONObject = [:]) throws -> (ServerRegistry, Server, ScriptedUpstream) {
        let settings = try settings(["s": .object(["protocol": "scripted"] + options)])
        let registry = ServerRegistry(settings: settings, platform: machine, environment: environment)
        registry.tell(self)
        registry.start()
        _ = registry.deadline
        return (registry, registry.all[0], try XCTUnwrap(ScriptedUpstream.latest))
    }

    private func ask(_ server: Server, _ name: String, client: Int = 1) throws {
        let operation = UpstreamAPI.Operation(
            id: OperationID(environment.nextNumber()), client: ClientID(client), name: name,
            arguments: OptionReader([:]))
        let identity = Identity(peer: Peer(pid: 1, user: 0, groups: []), isAdministrator: true)
        server.requests.run(try server.requests.prepare(operation), for: operation, as: identity, size: 10) { [self] in
            if case .last(_, let error) = $0 { answers.append(error?.code.rawValue ?? "ok") }
        }
    }

    func testAnOnDemandServerWakesForASendAndSleepsOnceItsAppHasLeft() throws {
        let (registry, server, upstream) = try start(["connect": "on-demand", "linger": 5])
        upstream.connectsAtOnce = false
        try ask(server, "unregister")
        XCTAssertEqual(states, [])
        try ask(server, "send")
        upstream.context.report(.status(UpstreamStatus(.connected)))
        try ask(server, "send")
        XCTAssertEqual(upstream.wasWaking, [false, true, false])
        machine.advance(by: .seconds(60), in: environment)
        XCTAssertEqual(states, ["s connecting", "s connected"])
        registry.clientLeft(ClientID(1))
        machine.advance(by: .seconds(5), in: environment)
        XCTAssertEqual(states.last, "s closed")
        XCTAssertEqual(server.heldResources.values.max(), 0)
    }

    func testASendToAnOnDemandServerThatIsClosingWaitsForItsNextSession() throws {
        let (registry, server, upstream) = try start(["connect": "on-demand", "linger": 5])
        (upstream.connectsAtOnce, upstream.closesAtOnce) = (false, false)
        try ask(server, "send")
        registry.clientLeft(ClientID(1))
        machine.advance(by: .seconds(5), in: environment)
        try ask(server, "send", client: 2)
        XCTAssertEqual(answers, ["ok"])
        upstream.context.report(.status(UpstreamStatus(.closed)))
        environment.settle()
        XCTAssertEqual(states, ["s connecting", "s closing", "s closed", "s connecting"])
        XCTAssertEqual(answers, ["ok", "ok"])
        XCTAssertEqual(upstream.wasWaking, [true, true])
    }

    func testSendsAndOtherRequestsHaveALimitEach() throws {
        let (registry, server, upstream) = try start()
        upstream.answers = false
        for name in ["send", "send", "send", "register", "register", "register"] { try ask(server, name) }
        XCTAssertEqual(answers, ["limit", "limit"])
        XCTAssertTrue(registry.isBusy)
    }

    func testARemovedServerAnswersWhatWasOpenAndClosesItsLinks() throws {
        let (registry, server, upstream) = try start()
        upstream.answers = false
        try ask(server, "send")
        _ = upstream.context.open(.probe(url: "https://server.test"))
        registry.apply(try settings(["t": ["protocol": "scripted"]]))
        XCTAssertEqual(states, ["s connected", "s closed", "t connected"])
        XCTAssertEqual(answers, ["outcome_unknown"])
        XCTAssertTrue(machine.openLinks.isEmpty && !registry.isBusy && registry["s"] == nil)
    }

    func testAReloadKeepsAServerUnlessItsProtocolChanges() throws {
        let (registry, server, _) = try start()
        registry.apply(try settings(["s": ["protocol": "scripted", "linger": 1]]))
        XCTAssertTrue(registry["s"] === server && server.settings.linger == .seconds(1))
        registry.apply(try settings(["s": ["protocol": "history"]]))
        XCTAssertFalse(registry["s"] === server)
        XCTAssertEqual(states, ["s connected", "s closed", "s connected"])
    }

    func testAnOperationThatTheProtocolLacksIsUnsupported() throws {
        let (registry, server, _) = try start()
        XCTAssertThrowsError(try ask(server, "history")) { XCTAssertEqual(($0 as? ProxyError)?.code, .unsupported) }
        XCTAssertFalse(registry.isBusy)
    }
}
