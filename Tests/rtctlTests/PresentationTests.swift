import ProxyProtocol
import RTProxyClient
import XCTest

@testable import rtctl

final class PresentationTests: XCTestCase {
    func testFormulasAreDefusedAndNumbersAreNot() {
        for number in ["-3.5", "+2", "-1e-9", "-.5", "0", "plain", "a-b"] { XCTAssertEqual(CSV.cell(number), number) }
        for formula in ["=1+1", "-1+1", "+A1", "@SUM(A1)", "-", "-inf", "-0x1", " =1", "=\u{301}1"] {
            XCTAssertEqual(CSV.cell(formula), "'" + formula)
        }
        XCTAssertEqual(CSV.cell("\t=1"), "\"'\t=1\"")
        XCTAssertEqual(CSV.row(["a\"\u{301}b", "x\r\ny", "1;=2"]), "\"a\"\"\u{301}b\",\"x\r\ny\",\"1;=2\"")
    }

    func testTablesFitAnyWidthInColumnsOfTheTerminal() {
        let table = Table(headings: ["A", "B"], rows: [["日本語のとても長い名前", "1"], ["e\u{301}\u{1B}[2J", "22"]])
        for width in 10...30 {
            let lines = table.lines(width: width)
            XCTAssertLessThanOrEqual(lines.map { $0.map(\.text).joined().columns }.max() ?? 0, width)
            XCTAssertEqual(Set(lines.map { $0.prefix(4).map(\.text).joined().columns }).count, 1)
        }
        XCTAssertEqual(table.lines()[2][1].text, "e\u{301}\\u001b[2J")
        XCTAssertEqual("12345".clipped(to: 4), "123…")
    }

    func testTextIsWrappedAtSpacesOrElseAnywhere() {
        XCTAssertEqual("one two three".wrapped(to: 7), ["one two", "three"])
        XCTAssertEqual("日本語abc".wrapped(to: 5), ["日本", "語abc"])
        XCTAssertEqual("日本".wrapped(to: 1), ["日", "本"])
    }

    func testAnItemIsFrozenOnlyIfAllItsFeedsAre() {
        func verdicts(ages: [Int]) -> [Finding.Verdict] {
            let entries = ages.map { age -> JSON in
                ["server": "s", "item": "a", "mode": "MERGE", "state": "live", "clients": [1], "age": JSON(age)]
            }
            return SubscriptionDiagnosis.findings(entries, frozenAfter: .seconds(60)).map(\.verdict)
        }
        XCTAssertEqual(verdicts(ages: [600, 59]), [.ok])
        XCTAssertEqual(verdicts(ages: [600, 60]), [.problem])
    }

    func testAMarkShowsTheDirectionAndFades() throws {
        var rows = BoardRows(["items": ["a"], "fields": ["up", "down", "same", "text"]])
        let start = Deadline.now
        let updates: [JSON] = [
            ["item": "a", "time": 1, "fields": ["up": "9", "down": "2", "same": "3", "text": "x"]],
            ["item": "a", "time": 2, "fields": ["text": "y", "up": "10", "down": "-2", "same": "3"]],
        ]
        for update in updates { try JSONView.of(update.bytes) { rows.apply($0, now: start) } }
        func cells(after time: Duration) -> [String] {
            rows.table(rows: 0..<1, isStale: false, now: start + time).rows[0][1...4].map(\.text)
        }
        XCTAssertEqual(cells(after: .zero), ["10▲", "-2▼", "3 ", "y•"])
        XCTAssertEqual(cells(after: .seconds(2)), ["10 ", "-2 ", "3 ", "y "])
    }

    func testRatesSurviveACounterThatStartsAgain() {
        var rates = Rates<String>()
        for total in [100, 110, 180, 0, 140] { rates.add([("a", total)], seconds: 2) }
        XCTAssertEqual(rates.latest("a"), 70)
        XCTAssertEqual(rates.sparkline("a", width: 5), "▂▄▁▇ ")
    }

    func testATimeColumnMovesOnWithTheSecond() {
        var column = TimeColumn.iso8601
        var buffer = TextBuffer()
        for time in [5, 50, 1000, 999] { column.write(time, to: &buffer) }
        XCTAssertEqual(
            buffer.text, ["00.005", "00.050", "01.000", "00.999"].map { "1970-01-01T00:00:\($0)Z" }.joined())
    }

    func testNoControlCharacterOrStrayByteIsVisibleAtAnyOffset() {
        for padding in (0...33).map({ String(repeating: "x", count: $0) }) {
            let bytes = Array((padding + "é\u{9B}\u{61C}日\u{202E}\n\u{7F}").utf8) + [0x9B, 0xC3]
            var buffer = TextBuffer()
            bytes.withUnsafeBufferPointer { buffer.put(visible: $0) }
            XCTAssertEqual(buffer.bytes, Array((padding + #"é\u009b\u061c日\u202e\n\u007f"# + "\u{FFFD}\u{FFFD}").utf8))
        }
    }

    func testTextQuotesWhatCouldBeMisreadAndMarksWhatChanged() throws {
        let update = #"{"item":"a","fields":{"n":"1","s":"x y","e":"","w":"null","z":null,"b":"\\"},"changed":["n"]}"#
        func line(usesColours: Bool) throws -> String {
            var text = EventText(usesColours: usesColours)
            var buffer = TextBuffer()
            try JSONView.of(Array(update.utf8)) { text.write($0, "update", at: 0, to: &buffer) }
            return buffer.text
        }
        XCTAssertTrue(try line(usesColours: false).hasSuffix(#".000  a  n=1  s="x y"  e=""  w="null"  z=null  b=\"#))
        XCTAssertTrue(try line(usesColours: true).contains("\u{1B}[36ma\u{1B}[0m  \u{1B}[1mn=1\u{1B}[0m  s="))
    }

    func testAPayloadIsShownWithoutItsPublishersSpacesAndEscapes() throws {
        let shown = try JSONView.of(Array(#"{ "a" : [ 1.10, "\u00e9\/\n", {} ] }"#.utf8)) { view in
            view.withShownText { String(decoding: $0, as: UTF8.self) }
        }
        XCTAssertEqual(shown, #"{"a":[1.10,"é/\n",{}]}"#)
    }

    func testNoTimeFromOutsideTraps() {
        XCTAssertEqual(TimeColumn.iso8601.text(1_798_714_000_123), "2026-12-31T10:46:40.123Z")
        XCTAssertEqual([59.9, 61, 3720, 90000].map(Units.age(seconds:)), ["59s", "1m01s", "1h02m", "1d01h"])
        for time in [Int.min, -1, Int.max] {
            XCTAssertFalse(
                (TimeColumn.local.text(time) + TimeColumn.iso8601.text(time) + Units.age(since: time)).isEmpty)
        }
    }
}
