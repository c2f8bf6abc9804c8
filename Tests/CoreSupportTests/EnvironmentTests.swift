import CoreSupport
import UpstreamAPI
import XCTest

@testable import CoreTestSupport

final class EnvironmentTests: XCTestCase {
    private let machine = FakeMachine()
    private lazy var environment = machine.makeEnvironment { $0.totalBuffer = 100 }

    func testTimersFireInOrderOfTimeAndThenOfArrivalUnlessCancelled() {
        var fired: [String] = []
        for (name, delay) in [("late", 2), ("first", 1), ("second", 1)] {
            environment.after(.seconds(delay)) { fired.append(name) }
        }
        environment.after(.zero) { fired.append("cancelled") }.cancel()
        XCTAssertEqual(environment.timers.deadline, machine.now + .seconds(1))
        machine.advance(by: .seconds(2), in: environment)
        XCTAssertEqual(fired, ["first", "second", "late"])
        XCTAssertNil(environment.timers.deadline)
    }

    func testAJobNeverRunsInsideAnother() {
        var steps: [String] = []
        environment.later { [environment] in
            environment.later { steps.append("inner") }
            environment.settle()
            steps.append("outer")
        }
        XCTAssertEqual(steps, [])
        environment.settle()
        XCTAssertEqual(steps, ["outer", "inner"])
    }

    func testAFloodOfDebugEntriesIsCutShortAndHidesNoWarning() {
        environment.log.setAll(to: .debug)
        for _ in 0..<250 { environment.log(.debug, .stream, "noise") }
        environment.log(.warning, .stream, "trouble")
        machine.now = machine.now + .seconds(10)
        environment.log(.debug, .stream, "calm")
        XCTAssertEqual(machine.logged.dropFirst(200), ["trouble", "50 entries of this category were left out", "calm"])
    }

    func testRoomIsMadeOnlyPastTheLimitWhichAReloadChanges() {
        var calls = 0
        let ledger = environment.ledger
        ledger.makeRoom = { calls += 1 }
        (ledger.backlogs, ledger.kept) = (60, 40)
        ledger.makeRoomIfNeeded()
        XCTAssertEqual(calls, 0)
        environment.limits.totalBuffer = 99
        ledger.makeRoomIfNeeded()
        XCTAssertEqual(calls, 1)
    }

    func testNumbersCarryOnAfterARestartAndOneNearOverflowIsRefused() throws {
        _ = environment.nextNumber()
        let next = machine.makeEnvironment()
        try next.restore(environment.state)
        XCTAssertEqual(next.nextNumber(), 2)
        var absurd = next.state
        absurd.lastNumber = .max
        XCTAssertThrowsError(try next.restore(absurd))
    }
}
