import ProxyProtocol
import XCTest

final class KeptInputTests: XCTestCase {
    func testEveryKeptInputRunsToItsEnd() {
        for target in FuzzTarget.allCases {
            XCTAssertFalse(target.inputs.isEmpty, "\(target) has no inputs")
            for input in target.inputs { target.run(input.bytes) }
        }
    }

    /// A seed that no longer gets through would leave the fuzzer at the front door.
    func testTheSeedsReachApps() {
        for target in [FuzzTarget.tlcp, .ably, .socketio, .relay] {
            for seed in target.inputs where seed.name.hasPrefix("seed") {
                let lines = target.run(seed.bytes)?.lines ?? []
                XCTAssertTrue(
                    lines.contains { $0["event"] == "update" || $0["event"] == "message" },
                    "\(target) \(seed.name): \(lines)")
            }
        }
        for seed in FuzzTarget.http.inputs where seed.name.hasPrefix("seed") {
            let output = String(decoding: FuzzTarget.http.run(seed.bytes)?.webOutput ?? [], as: UTF8.self)
            XCTAssertTrue(output.contains(#""event":"update""#), "\(seed.name): \(output)")
        }
        for seed in FuzzTarget.stateSeeds { XCTAssertNotNil(FuzzTarget.state.run(seed)) }
    }
}
