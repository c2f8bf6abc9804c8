import ProxyProtocol
import Subscriptions
import TestSupport
import UpstreamAPI
import XCTest

@testable import Journal

final class StreamStateTests: XCTestCase {
    private func makeLayout(_ mode: SubscriptionMode) -> StreamLayout {
        let feed = FeedRequest.table(
            TableRequest(mode: mode, items: .list(["a", "b"]), fields: .list(["x", "y", "z"])))
        let layout = StreamLayout(of: StreamLayout.Subject(feed), followsLoss: false)
        layout.adopt(
            SubscriptionRequest(feed: feed, scope: FeedScope(), options: SubscriptionOptions()), at: "s", after: 0)
        return layout
    }

    private func rows(of state: StreamState) -> [String: [String?]] {
        var rows: [String: [String?]] = [:]
        for (item, table) in state.tables.enumerated() {
            for row in table.rows.values { rows["\(item) \(row.key?.text ?? "")"] = row.values.values }
        }
        return rows
    }

    func testAStateThatIsWrittenDownEqualsAPlainModelOfItsRecords() {
        var random = SeededRandom(seed: 17)
        let layout = makeLayout(.command)
        let state = StreamState(layout)
        var model: [String: [String?]] = [:]
        for step in 0..<2000 {
            let (item, key) = (Int.random(in: 0..<2, using: &random), "k\(Int.random(in: 0..<20, using: &random))")
            let (deletes, field) = (Int.random(in: 0..<6, using: &random) == 0, Int.random(in: 0..<3, using: &random))
            let value = [nil, "", "é\"\n", String(repeating: "v", count: step)].randomElement(using: &random) ?? nil
            RecordWriter.record(.update) { out in
                out.put(step)
                out.put((deletes ? [.hasKey, .deletes] : UpdateFlags.hasKey).rawValue)
                out.put(item)
                out.put(text: key)
                out.put(field)
                out.put(text: value)
            }.withRecord(state.apply)
            model["\(item) \(key)", default: [nil, nil, nil]][field] = value
            if deletes { model["\(item) \(key)"] = nil }
            guard step.isMultiple(of: 100) else { continue }
            let copy = StreamState(layout)
            state.restate { bytes in Array(bytes).withRecord(copy.apply) }
            XCTAssertEqual(rows(of: copy), model)
        }
    }

    func testBytesThatAreNoRecordsReachNothingOutsideTheLayout() {
        var random = SeededRandom(seed: 18)
        let state = StreamState(makeLayout(.merge))
        for _ in 0..<20_000 {
            let body = (0..<Int.random(in: 0..<20, using: &random)).map { _ in
                UInt8.random(in: Bool.random(using: &random) ? 0...3 : 0...255, using: &random)
            }
            ([UInt8.random(in: 1...6, using: &random), UInt8(body.count)] + body).withRecord(state.apply)
        }
        XCTAssertEqual(state.rows.count, 2)
        XCTAssertLessThanOrEqual(state.tables.count, 2)
    }
}
