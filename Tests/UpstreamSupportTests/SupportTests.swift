import ProxyProtocol
import TestSupport
import UpstreamAPI
import UpstreamSupport
import XCTest

final class BackoffTests: XCTestCase {
    func testWaitsHoldThenGrowToTheCap() {
        let backoff = Backoff(first: .seconds(2), cap: .seconds(60), steadyAttempts: 2)
        let waits = [1, 2, 3, 4, 8, Int.max].map { backoff.delay(attempt: $0, chance: 0).seconds }
        XCTAssertEqual(waits, [2, 2, 4, 8, 60, 60])
        XCTAssertEqual(backoff.delay(attempt: 9, chance: 0.5).seconds, 54, accuracy: 0.001)
    }

    func testPacerNeverFitsMoreThanTheRateIntoASecond() throws {
        var pacer = Pacer(rate: 10)
        var now = Instant(microseconds: 0)
        for _ in 0..<10 {
            XCTAssertTrue(pacer.allowsSend(at: now))
            pacer.noteSend(at: now)
            XCTAssertFalse(pacer.allowsSend(at: now))
            now = try XCTUnwrap(pacer.nextSend)
        }
        XCTAssertGreaterThan(now.microseconds, 1_000_000)
    }

    func testPacerReachesAHighRateThoughItIsAskedOnlyEachMillisecond() {
        var pacer = Pacer(rate: 10_000)
        pacer.noteSend(at: Instant(microseconds: 0))
        var sent = 0
        for now in (5000..<6000).map({ Instant(microseconds: $0 * 1000) }) {
            while pacer.allowsSend(at: now) {
                pacer.noteSend(at: now)
                sent += 1
            }
        }
        XCTAssertTrue((8500...10_000).contains(sent), "\(sent)")
    }
}

final class SendQueueTests: XCTestCase {
    private var queue = SendQueue<String>()

    private func add(_ names: String..., from client: Int, deadline: Int64? = nil) {
        for name in names { queue.append(name, in: .app(ClientID(client)), deadline: deadline.map(Instant.init)) }
    }

    private func drain(where isReady: (String) -> Bool = { _ in true }) -> [String] {
        var names: [String] = []
        while let entry = queue.next(where: isReady) { names.append(entry.payload) }
        return names
    }

    func testAppsTakeTurnsAndEachKeepsItsOrder() {
        add("a1", "a2", "a3", from: 1)
        add("b1", from: 2)
        add("c1", "c2", from: 3)
        XCTAssertEqual(drain(), ["a1", "b1", "c1", "a2", "c2", "a3"])
    }

    func testASendThatIsNotReadyHoldsBackOnlyItsOwnApp() {
        add("a1", "a2", from: 1)
        add("b1", from: 2)
        XCTAssertEqual(drain { $0 != "a1" }, ["b1"])
        XCTAssertEqual(drain(), ["a1", "a2"])
    }

    func testExpiredSendsNeverComeOut() {
        add("a1", from: 1, deadline: 30)
        add("a2", from: 1, deadline: 10)
        add("b1", from: 2, deadline: 20)
        XCTAssertEqual(queue.deadline, Instant(microseconds: 10))
        XCTAssertEqual(queue.removeExpired(at: Instant(microseconds: 20)).map(\.payload), ["a2", "b1"])
        XCTAssertEqual(drain(), ["a1"])
        XCTAssertNil(queue.deadline)
    }
}

final class LoginGateTests: XCTestCase {
    private let context = FakeContext()
    private var gate = LoginGate(command: Command(arguments: ["login"]))

    private func run(printing output: String) -> LoginGate.Answer {
        XCTAssertEqual(gate.fetch(context), .waiting)
        let bytes = Array(output.utf8)
        gate.received(bytes.span)
        return gate.reported(.ended(closeCode: nil), now: context.now)
    }

    func testAnAnswerIsKeptUntilItExpires() {
        XCTAssertEqual(run(printing: "\u{FEFF}{\"user\":\"a\",\"expiresIn\":60}\r\n"), .ready(["user": "a"]))
        context.now = context.now + .seconds(59)
        XCTAssertEqual(gate.fetch(context), .ready(["user": "a"]))
        context.now = context.now + .seconds(1)
        XCTAssertEqual(gate.fetch(context), .waiting)
    }

    func testRubbishIsRefusedWithoutBeingQuoted() {
        let error = ProxyError(.notConnected, "credentialsCommand failed: it must print one JSON object")
        XCTAssertEqual(run(printing: "password=hunter2"), .failed(error))
    }

    func testACommandWhoseOwnLoginIsRefusedCountsTowardsThePause() {
        var failure = LinkFailure(.command, "login ended")
        failure.exitStatus = 77
        let pauses = (0..<3).map { _ -> Instant? in
            XCTAssertEqual(gate.fetch(context), .waiting)
            guard case .refused = gate.reported(.failed(failure), now: context.now) else { return context.now }
            return gate.loginRefused(at: context.now)
        }
        XCTAssertEqual(pauses, [nil, nil, context.now + .seconds(900)])
    }

    func testAPauseIsCarriedOverWithoutTheCredentials() {
        _ = run(printing: #"{"password":"hunter2"}"#)
        gate.pausedUntil = context.now + .seconds(900)
        gate.state = gate.state.withoutCredentials
        XCTAssertEqual(gate.fetch(context), .waiting)
        XCTAssertEqual(gate.pause(at: context.now + .seconds(899)), context.now + .seconds(900))
        XCTAssertNil(gate.pause(at: context.now + .seconds(900)))
    }

    func testOnlyRefusalsOfFreshCredentialsCountTowardsThePause() {
        _ = run(printing: "{}")
        gate.loginAccepted()
        var pauses = [gate.loginRefused(at: context.now)]
        for _ in 0..<3 {
            _ = run(printing: "{}")
            pauses.append(gate.loginRefused(at: context.now))
        }
        XCTAssertEqual(pauses, [nil, nil, nil, context.now + .seconds(900)])
    }
}
