import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import ProxyCore

final class UpdateEncoderTests: XCTestCase {
    private let pieces = [
        "", "1", "3.06", "\"", "\\", "\n", "é", "\u{2028}", "😀", ",", String(repeating: "long ", count: 20),
    ]

    func testTheFastEncoderWritesWhatThePlainOneDoes() {
        var random = SeededRandom(seed: 1)
        func text() -> String {
            (0..<Int.random(in: 0..<3, using: &random)).map { _ in pieces.randomElement(using: &random) ?? "" }.joined()
        }
        for round in 0..<200 {
            let map = Array(Array(0..<6).shuffled(using: &random).prefix(.random(in: 1...6, using: &random)))
            let names = map.map { "f\($0)" + text() }
            let key = View.Key(
                mode: .merge, fields: .list(names.map { ExactString($0) }), isChangedOnly: round % 2 == 0)
            let item = text()
            let layout = Layout(view: ViewTable().acquire(key, above: 0, ledger: MemoryLedger()), item: item, map: map)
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
                let shown = key.isChangedOnly ? changed : Array(zip(names, map))
                let expected: JSONObject = [
                    "event": "update", "sub": 1, "item": .string(item), "snapshot": false, "time": JSON(time),
                    "fields": .object(JSONObject(shown.map { ($0, JSON(values[$1])) })),
                    "changed": JSON(changed.map(\.0)),
                ]
                XCTAssertEqual(
                    UpdateEncoder().bytes(of: Update(row: row, time: time), as: layout), expected.line, "\(expected)")
            }
        }
    }

    func testBytesThatAreNotUTF8BecomeReplacementCharacters() {
        let row = FieldRow(fieldCount: 1)
        let bytes: [UInt8] = [0x61, 0xFF]
        row.set(0, to: bytes.span)
        let view = ViewTable().acquire(View.Key(mode: .merge, fields: .list(["f"])), above: 0, ledger: MemoryLedger())
        let line = UpdateEncoder().bytes(of: Update(row: row, time: 1), as: Layout(view: view, item: "i", map: [0]))
        XCTAssertEqual(
            String(validating: line, as: UTF8.self),
            #"{"event":"update","sub":1,"item":"i","snapshot":false,"time":1,"fields":{"f":"a\#u{FFFD}"},"changed":["f"]}"#
                + "\n")
    }
}
