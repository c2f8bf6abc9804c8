import CoreSupport
import TestSupport
import XCTest

@testable import CoreTestSupport

final class WorkerTests: XCTestCase {
    private let machine = FakeMachine()
    private lazy var environment = machine.makeEnvironment()

    func testALongQueueIsWorkedOffInOrderAndHoldsUpNoOtherWorker() {
        machine.timeForEachLook = .microseconds(100)
        let (busy, modest) = (Worker(in: environment), Worker(in: environment))
        var done: [Int] = []
        for job in 0..<1000 { busy.run { done.append(job) } }
        modest.run { done.append(-1) }
        XCTAssertEqual(done.last, -1)
        while environment.hasWaitingWork {
            let before = done.count
            environment.beginTurn()
            environment.runWorkers()
            XCTAssertTrue((1...30).contains(done.count - before))
        }
        XCTAssertEqual(done.filter { $0 >= 0 }, Array(0..<1000))
    }

    func testALittleWorkIsDoneAtOnceHoweverSlowTheMachineIs() {
        machine.timeForEachLook = .seconds(1)
        let worker = Worker(in: environment)
        var done = 0
        for _ in 0..<10 { worker.run { done += 1 } }
        XCTAssertEqual(done, 10)
    }

    func testCancelledTimersLeaveAtOnceAndTheRestFireInOrder() {
        var random = SeededRandom(seed: 1)
        var fired: [Int] = []
        let delays = (0..<500).map { _ in Int.random(in: 0..<100, using: &random) }
        let timers = delays.map { delay in environment.after(.seconds(delay)) { fired.append(delay) } }
        let cancelled = Set(delays.indices.shuffled(using: &random).prefix(300))
        for index in cancelled { timers[index].cancel() }
        XCTAssertEqual(environment.timers.count, 200)
        machine.advance(by: .seconds(100), in: environment)
        XCTAssertEqual(fired, delays.indices.filter { !cancelled.contains($0) }.map { delays[$0] }.sorted())
    }
}
