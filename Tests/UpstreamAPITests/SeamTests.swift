import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

final class SeamTests: XCTestCase {
    func testASavedRowKeepsItsValuesAndWhichOfThemChanged() throws {
        let row = FieldRow(["1", nil, "é", ""])
        row.beginUpdate()
        row.set(2, to: String(repeating: "long", count: 20))
        row.set(3, to: "")
        let copy = try Saving.load(FieldRow.self, from: Saving.bytes(of: row))
        XCTAssertEqual(copy.values, row.values)
        XCTAssertEqual((0..<4).filter(copy.isChanged), [2])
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
