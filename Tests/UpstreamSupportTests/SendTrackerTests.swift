import ProxyProtocol
import UpstreamAPI
import UpstreamSupport
import XCTest

final class SendTrackerTests: XCTestCase {
    private let tracker = SendTracker<String, String>()
    private let cut = ProxyError(.notConnected, "the connection was cut")
    private let isReady = { (_: String) in true }
    private var outcomes: [String: [SendOutcome]] = [:]

    override func setUp() {
        tracker.onSettled = { [unowned self] in outcomes[$0.payload, default: []].append($1) }
    }

    override func tearDown() {
        XCTAssertEqual(tracker.heldResources.filter { $0.value != 0 }, [:])
        XCTAssertNil(tracker.deadline)
    }

    private func add(_ names: String...) {
        for name in names { tracker.add(name, size: 10, in: .upstream, deadline: Instant(microseconds: 100)) }
    }

    private func write() { XCTAssertTrue(tracker.writeNext(where: isReady) { .awaitsAnswer($0.payload) }) }

    func testOnlyAWrittenSendHasAnUnknownOutcome() {
        add("written", "waiting")
        write()
        XCTAssertEqual(tracker.waitingSize, 10)
        tracker.giveUpAll(because: cut)
        XCTAssertEqual(outcomes, ["written": [.unknown(cause: cut)], "waiting": [.neverSent(cause: cut)]])
    }

    func testASendThatHasTimedOutIgnoresALateAnswer() {
        add("written", "waiting")
        write()
        tracker.expire(at: Instant(microseconds: 99))
        XCTAssertEqual(outcomes, [:])
        tracker.expire(at: Instant(microseconds: 100))
        tracker.answer("written")
        let timeout = SendOutcome.timeout
        XCTAssertEqual(outcomes, ["written": [.unknown(cause: timeout)], "waiting": [.neverSent(cause: timeout)]])
    }

    func testEveryOtherWayOutSettlesOnce() {
        add("answered", "done", "rejected")
        write()
        tracker.answer("answered", with: ["serial": 1])
        tracker.giveUp("answered", because: cut)
        XCTAssertTrue(tracker.writeNext(where: isReady) { _ in .done([:]) })
        XCTAssertTrue(tracker.writeNext(where: isReady) { _ throws(ProxyError) in throw cut })
        XCTAssertEqual(
            outcomes,
            [
                "answered": [.answered(["serial": 1], nil)], "done": [.answered([:], nil)],
                "rejected": [.neverSent(cause: cut)],
            ])
    }

    func testALaneHasSendsUntilItsLastIsSettled() {
        var hadSends: [Bool] = []
        tracker.onSettled = { [unowned self] send, _ in hadSends.append(tracker.hasSends(in: send.lane)) }
        add("one", "two")
        tracker.giveUpAll(because: cut)
        XCTAssertEqual(hadSends, [true, false])
    }
}
