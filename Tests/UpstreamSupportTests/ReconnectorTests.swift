import ProxyProtocol
import TestSupport
import UpstreamAPI
import UpstreamSupport
import XCTest

/// The test is the whole of a protocol's part.
final class ReconnectorTests: XCTestCase, SessionOpener {
    private let context = FakeContext()
    private let broken = Reconnector.Failure(kind: .connectionBreak, error: ProxyError(.notConnected, "reset"))
    private let refused = Reconnector.Failure(kind: .loginRefused, error: ProxyError(.refused, "wrong key"))
    private var attempts = 0

    func prepareLogin(with credentials: JSONObject) -> SlotClaim? { SlotClaim(host: "server.test:443") }
    func openSession() { attempts += 1 }

    private func connecting(_ keys: JSONObject = [:]) throws -> Reconnector {
        var options = OptionReader(["minReconnectionDelay": 1] + keys)
        let reconnector = Reconnector(policy: try ReconnectionPolicy(reading: &options), command: nil, context: context)
        reconnector.opener = self
        _ = reconnector.connect()
        return reconnector
    }

    private func wake(_ reconnector: Reconnector) throws -> Reconnector.Event? {
        context.now = try XCTUnwrap(reconnector.deadline)
        return reconnector.wake()
    }

    func testOnlyASessionThatLastsStartsTheRetriesAfresh() throws {
        let reconnector = try connecting()
        for retries in 1...2 {
            reconnector.opened()
            XCTAssertEqual(reconnector.failed(broken), .lost)
            XCTAssertNil(try wake(reconnector))
            XCTAssertEqual([reconnector.retries, attempts], [retries, retries + 1])
        }
        reconnector.opened()
        XCTAssertEqual(try wake(reconnector), .established)
        XCTAssertEqual(reconnector.retries, 0)
        XCTAssertEqual(context.status.state, .connected)
    }

    func testNothingIsOpenedWithoutASlot() throws {
        context.slotAnswer = .blocked(ProxyError(.sessionLimit, "no slot"))
        XCTAssertTrue(try connecting().hasFailed)
        XCTAssertEqual(attempts, 0)
    }

    func testALoginThatHasNeverWorkedIsNotRetried() throws {
        XCTAssertEqual(try connecting().failed(refused), .stopped(refused.error))
    }

    func testOnlyASecondConnectCutsAnInheritedPauseShort() throws {
        let reconnector = try connecting()
        reconnector.opened()
        for _ in 0..<2 {
            _ = reconnector.failed(refused)
            _ = try wake(reconnector)
        }
        _ = reconnector.failed(refused)
        reconnector.close()
        _ = reconnector.connect()
        _ = reconnector.networkChanged()
        XCTAssertEqual(context.status.retryAt, context.now + LoginGate.pauseLength)
        XCTAssertEqual(attempts, 3)
        _ = reconnector.connect()
        XCTAssertEqual(attempts, 4)
        XCTAssertNil(reconnector.gate.pausedUntil)
    }
}
