import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

final class SeamTests: XCTestCase {
    func testAFullPoolStillServesThoseWhoHoldLittle() {
        let asked = [(999, 999), (1000, 1000), (1000, 24), (1000, 25), (1099, 0), (1100, 0)]
        XCTAssertEqual(
            asked.map { FairShare.admits(total: $0, own: $1, limit: 1000) }, [true, false, true, false, true, false])
    }

    func testARowAbsorbsOnlyItsOwnFieldsOfAWiderOne() {
        let row = FieldRow(["b", "a"])
        XCTAssertFalse(row.absorb(FieldRow(["a", "other", "b"]), through: [2, 0]))
        XCTAssertTrue(row.absorb(FieldRow([nil, "other", "b"]), through: [2, 0]))
        XCTAssertEqual(row.values, ["b", nil])
        XCTAssertEqual([row.hasChange(among: [0]), row.hasChange(among: [1])], [false, true])
    }

    func testASchemasFieldsAreNumberedAndATakenSecondLevelNameGetsADollar() {
        XCTAssertEqual(
            TableRequest.Names.expandedByServer("all").labels(count: 3, secondLevel: ["2"]), ["1", "2", "$2"])
    }

    func testTheStepAfterAnOperationRunsAlsoIfItFails() {
        var steps: [String] = []
        let operation = PreparedOperation(.anyGrant, isSend: true) { isWaking throws(ProxyError) in
            steps.append("run \(isWaking)")
            throw ProxyError(.refused, "no")
        }.followed { steps.append("after") }
        XCTAssertThrowsError(try operation.run(true))
        XCTAssertEqual(steps, ["run true", "after"])
        XCTAssertTrue(operation.isSend)
    }
}
