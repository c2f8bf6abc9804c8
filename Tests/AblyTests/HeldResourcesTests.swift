import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

final class HeldResourcesTests: XCTestCase {
    func testNothingIsHeldForAnAppThatHasLeftHoweverItsRequestsEnd() throws {
        let endings: [String: (Rig) -> Void] = [
            "outage": { rig in
                rig.cut()
                rig.advance(300)
            },
            "disconnect": { rig in
                rig.upstream.disconnect()
                rig.advance(3)
            },
            "hand-over": { _ = $0.upstream.handOver() },
        ]
        for (name, end) in endings {
            let rig = try Rig.attached()
            let requests = [
                rig.send("written"), rig.send("waiting"), rig.presence("enter", "bot"), rig.perform("ping"),
                rig.perform("history", ["channel": "room"]),
            ]
            for resource in ["written sends", "send bytes", "presence members", "pings", "history streams"] {
                XCTAssertNotNil(rig.held[resource], resource)
            }
            rig.upstream.clientLeft(ClientID(1))
            end(rig)
            XCTAssertEqual(requests.map { rig.replies(to: $0).count }, [1, 1, 1, 1, 1], name)
            XCTAssertEqual(rig.held, [:], name)
        }
    }
}
