import ProxyProtocol
import Sharing
import TestSupport
import UpstreamAPI
import XCTest

@testable import JSONLines
@testable import Subscriptions

final class UpdateEncoderTests: XCTestCase {
    private let pieces = [
        "", "1", "3.06", "\"", "\\", "\n", "é", "\u{2028}", "😀", ",", String(repeating: "long ", count: 20),
    ]

    private func encoder(item: String, names: [String], map: [Int], isChangedOnly: Bool = false) -> ItemEncoder {
        let table = TableRequest(mode: .merge, items: .list([]), fields: .list(names.map { ExactString($0) }))
        var key = View.Key(SubscriptionRequest(feed: .table(table), scope: FeedScope(), options: SubscriptionOptions()))
        key.isChangedOnly = isChangedOnly
        return JSONLinesEncoder().updateEncoder(sub: 1, for: key).encoder(forItem: item, map: map)
    }

    func testTheFastEncoderWritesWhatThePlainOneDoes() {
        var random = SeededRandom(seed: 1)
        func text() -> String {
            (0..<Int.random(in: 0..<3, using: &random)).map { _ in pieces.randomElement(using: &random) ?? "" }.joined()
        }
        for round in 0..<200 {
            let map = Array(Array(0..<6).shuffled(using: &random).prefix(.random(in: 1...6, using: &random)))
            let names = map.map { "f\($0)" + text() }
            let item = text()
            let isChangedOnly = round % 2 == 0
            let encoder = encoder(item: item, names: names, map: map, isChangedOnly: isChangedOnly)
            var row = FieldRow(fieldCount: 6)
            var values = row.values
            for time in 0..<10 {
                let before = values
                if time == 5 { row = FieldRow(copying: row) }
                row.beginUpdate()
                for field in 0..<6 where Bool.random(using: &random) {
                    values[field] = Int.random(in: 0..<5, using: &random) == 0 ? nil : text()
                    row.set(field, to: values[field])
                }
                let changed = zip(names, map).filter { values[$1] != before[$1] }
                let shown = isChangedOnly ? changed : Array(zip(names, map))
                let expected: JSONObject = [
                    "event": "update", "sub": 1, "item": .string(item), "snapshot": false, "time": JSON(time),
                    "fields": .object(JSONObject(shown.map { ($0, JSON(values[$1])) })),
                    "changed": JSON(changed.map(\.0)),
                ]
                // The third time, values come from their kept escaped form.
                for _ in 0..<3 {
                    XCTAssertEqual(encoder.bytes(of: Update(row: row, time: time)), expected.line, "\(expected)")
                }
            }
        }
    }

    func testBytesThatAreNotUTF8BecomeReplacementCharacters() {
        let row = FieldRow(fieldCount: 1)
        let bytes: [UInt8] = [0x61, 0xFF]
        row.set(0, to: bytes.span)
        let line = encoder(item: "i", names: ["f"], map: [0]).bytes(of: Update(row: row, time: 1))
        XCTAssertEqual(
            String(validating: line, as: UTF8.self),
            #"{"event":"update","sub":1,"item":"i","snapshot":false,"time":1,"fields":{"f":"a\#u{FFFD}"},"changed":["f"]}"#
                + "\n")
    }
}
