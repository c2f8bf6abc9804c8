import UpstreamAPI
import XCTest

@testable import CoreTestSupport
@testable import Delivery

final class FlowTests: XCTestCase {
    /// Tells its app of a loss as "lost N;".
    private final class Owner: FlowOwner, QueueOwner {
        let flow: Flow
        let holdsEvents = false
        var expectsNothing = false

        init(in queue: ClientQueue, isReplaceable: Bool = false, closesOnLoss: Bool = false) {
            flow = Flow(in: queue, isReplaceable: isReplaceable, closesOnLoss: closesOnLoss)
            (flow.owner, queue.owner) = (self, self)
        }

        func send(_ events: String...) {
            for event in events where flow.admits(event.utf8.count) { flow.append(copying: Array(event.utf8)) }
        }

        func catchUp() {
            flow.resume()
            flow.queue.notify(Array("lost \(flow.takeLoss());".utf8))
        }

        func flowLost(_ count: Int, isFirstLoss: Bool) {}
        func flowWasShed() {}
        func dropHeldEvents(while isShortOfMemory: () -> Bool) {}
    }

    private let machine = FakeMachine()
    private lazy var environment = machine.makeEnvironment { $0.clientBuffer = 20 }
    private lazy var scheduler = OutputScheduler(sockets: machine, environment: environment)
    private lazy var queue = scheduler.addQueue(for: ClientID(1), framing: WordEncoder())

    private func read(_ queue: ClientQueue) -> String {
        machine.room = .max
        queue.becameWritable()
        while scheduler.hasWork { scheduler.finishTurn() }
        return machine.takeOutput(of: queue.id)
    }

    func testPastItsBufferAFlowCountsItsLossesUntilTheAppReads() {
        let owner = Owner(in: queue)
        machine.room = 0
        owner.send("first one;", "next one;", "too much;", "x;")
        XCTAssertEqual(read(queue), "first one;next one;lost 2;")
        XCTAssertEqual([queue.lost, environment.ledger.buffered], [2, 0])
    }

    func testReplaceableEventsMakeWayButNoneIsCutInHalf() {
        for (written, expected) in [
            (0, "important one;lost 3;"), (2, "aaaa;important one;lost 2;"), (5, "aaaa;important one;lost 2;"),
        ] {
            let (prices, trades) = (Owner(in: queue, isReplaceable: true), Owner(in: queue))
            machine.room = written
            prices.send("aaaa;", "bbbb;", "cccc;")
            trades.send("important one;")
            XCTAssertEqual(read(queue), expected)
        }
    }

    func testACursorGoesWithTheDataBeforeIt() {
        let owner = Owner(in: queue)
        machine.room = 0
        queue.notify(Array("a;".utf8), with: (1, Array("@1".utf8)), of: owner.flow)
        owner.send("data;")
        queue.notify(Array("b;".utf8), with: (1, Array("@2".utf8)), of: owner.flow)
        queue.shed { _ in true }
        XCTAssertEqual(read(queue), "a@1;b;lost 1;")
    }

    func testAnAppCanAskToBeCutOffRatherThanLoseAnEvent() {
        var reasons: [String?] = []
        scheduler.onClose = { reasons.append($1) }
        machine.room = 0
        Owner(in: queue, closesOnLoss: true).send("first one;", "next one;", "too much;", "x;")
        XCTAssertEqual(reasons, ["it fell behind, and asked to be disconnected then"])
        XCTAssertEqual(environment.ledger.buffered, 0)
    }

    func testAnAppThatHasSaidAllIsClosedOnceNothingIsOpen() {
        let owner = Owner(in: queue)
        queue.inputEnded(isAllHandled: true)
        XCTAssertTrue(read(queue).isEmpty && !queue.isClosed)
        owner.expectsNothing = true
        queue.reply(Array("bye;".utf8))
        XCTAssertEqual(read(queue), "bye;")
        XCTAssertTrue(queue.isClosed)
    }
}
