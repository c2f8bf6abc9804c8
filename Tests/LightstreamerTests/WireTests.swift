import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class WireTests: XCTestCase {
    private func parse(_ text: String) throws -> ServerLine {
        let bytes = Array(text.utf8)
        return try ServerLine(bytes.span)
    }

    private func split(_ pieces: [[UInt8]], limit: Int = 100) -> (lines: [[UInt8]], outcome: LineSplitter.Outcome) {
        var splitter = LineSplitter()
        var lines: [[UInt8]] = []
        for piece in pieces {
            let outcome = splitter.split(piece.span, limit: limit) { line in
                lines.append(line.withUnsafeBufferPointer { Array($0) })
                return true
            }
            if outcome != .finished { return (lines, outcome) }
        }
        return (lines, .finished)
    }

    private func patch(_ steps: String, on previous: String, limit: Int = 1 << 20) throws -> String {
        String(decoding: try JSONPatch.apply(Array(steps.utf8), to: Array(previous.utf8), limit: limit), as: UTF8.self)
    }

    func testAPatchThatChangesNothingKeepsTheSpellingOfKeys() throws {
        let document = #"{"caf\u00e9":{"a\/b":1},"\u0061":2}"#
        let steps = #"[{"op":"replace","path":"/café/a~1b","value":1},{"op":"test","path":"/a","value":2}]"#
        XCTAssertEqual(try patch(steps, on: document), document)
    }

    func testOnlyCRLFEndsALineWhereverTheInputIsCut() {
        let lines = ["U,1,1,caffè €|😀", "", "a\nb\rc\u{2028}\0", "\n", "x\r", "PROBE"]
        let bytes = Array((lines.joined(separator: "\r\n") + "\r\nunfinished").utf8)
        for first in 0...bytes.count {
            for second in first...bytes.count {
                let pieces = [bytes[..<first], bytes[first..<second], bytes[second...]].map { Array($0) }
                XCTAssertEqual(split(pieces).lines, lines.map { Array($0.utf8) }, "cut at \(first) and \(second)")
            }
        }
    }

    func testTheLineLimitHoldsToTheByteHoweverALineArrives() {
        for (length, outcome) in [(10, LineSplitter.Outcome.finished), (11, .lineTooLong)] {
            let bytes = Array((String(repeating: "x", count: length) + "\r\n").utf8)
            XCTAssertEqual(split([bytes], limit: 10).outcome, outcome)
            XCTAssertEqual(split(bytes.map { [$0] }, limit: 10).outcome, outcome)
        }
        XCTAssertEqual(split([Array(repeating: 65, count: 12)], limit: 10).outcome, .lineTooLong)
    }

    func testArgumentsAreSplitBeforeTheyAreDecoded() throws {
        XCTAssertEqual(
            try parse("CONERR,-7,closed%2C call 100%25, a+b %zz%4"),
            .bindRefused(ServerFault(code: -7, text: "closed, call 100%, a+b %zz%4")))
        XCTAssertEqual(try parse("MSGDONE,s,3"), .messageDone(sequence: "s", number: 3, response: ""))
        XCTAssertEqual(try parse("MSGDONE,*,3,a,b%0A"), .messageDone(sequence: "*", number: 3, response: "a,b\n"))
        XCTAssertEqual(try parse("REQOK"), .accepted(request: nil))
        XCTAssertEqual(try parse("CONF,2,3.496,filtered"), .subscription(2, .granted(frequency: 3.496, filtered: true)))
        XCTAssertEqual(try parse("FUTURE,1,2"), .unknown)
    }

    func testMalformedLinesAreRefusedWithoutQuotingThem() {
        for text in ["CONOK,Ssecret,x,1,*", "CONOK,,1,1,*", "LOOP,-1", "PROG,99999999999999999999", "EOS,1", "END"] {
            XCTAssertThrowsError(try parse(text), text) { XCTAssertFalse("\($0)".contains("secret")) }
        }
    }

    func testUsersTextCannotLeaveItsParameter() {
        let form: Form = ["a": "x&LS_op=destroy\r\n+% é", "skipped": nil, "b": ""]
        XCTAssertEqual(form.text, "a=x%26LS_op%3Ddestroy%0D%0A%2B%25%20%C3%A9&b=")
    }

    func testRatesHaveNoExponent() {
        XCTAssertEqual(
            [2, 3.5, 1e-5, 1e-300, 1e300].map(Form.decimal), ["2", "3.5", "0.00001", "0.000001", "1000000000"])
    }

    func testATextDiffCountsUTF16UnitsAndCannotSplitACharacter() throws {
        XCTAssertEqual(try TextDiff.apply(Array("db!".utf8), to: Array("😀éx".utf8)), Array("😀é!".utf8))
        for diff in ["b", "ZZZZZZZZZZZZZZZZZZZZz", "B", "acx"] {
            XCTAssertThrowsError(try TextDiff.apply(Array(diff.utf8), to: Array("😀".utf8)), diff)
        }
    }

    func testAPatchKeepsDigitsAndNulls() throws {
        let steps = """
            [{"op":"test","path":"/o","value":{"y":2.0,"x":1}},{"op":"add","path":"/l/1","value":null},
             {"op":"add","path":"/~01","value":1.10},{"op":"move","from":"/l/0","path":"/l/-"}]
            """
        XCTAssertEqual(
            try patch(steps, on: #"{"n":12345678901234567890.10,"l":[1,2],"o":{"x":1,"y":2}}"#),
            #"{"n":12345678901234567890.10,"l":[null,2,1],"o":{"x":1,"y":2},"~1":1.10}"#)
    }

    func testAPatchDropsSpacingOnlyBetweenTokens() throws {
        let steps = #"[{"op":"copy","from":"/a~1b","path":"/"},{"op":"add","path":"//-","value":{ "y" : "\" " }}]"#
        XCTAssertEqual(
            try patch(steps, on: "{ \"a\\/b\" :\n[ 1 , \" \" ] }"), #"{"a\/b":[1," "],"":[1," ",{"y":"\" "}]}"#)
    }

    func testPatchesThatRFC6902RefusesFail() {
        let steps = [
            #"{"op":"test","path":"/l/0","value":2}"#, #"{"op":"add","path":"/l/3","value":1}"#,
            #"{"op":"add","path":"/l/01","value":1}"#, #"{"op":"replace","path":"/new","value":1}"#,
            #"{"op":"remove","path":"/l/-"}"#, #"{"op":"move","from":"/l","path":"/l/0"}"#,
            #"{"op":"add","path":"/x"}"#, #"{"op":"add","path":"x","value":1}"#, #"{"op":"swap","path":""}"#,
            #"{"op":"add","path":"/a/b","value":1}"#,
        ]
        for step in steps { XCTAssertThrowsError(try patch("[\(step)]", on: #"{"l":[1,2]}"#), step) }
    }

    func testASmallPatchCannotBuildAHugeOrDeepValue() {
        let repeated = { (step: String) in "[" + Array(repeating: step, count: 500).joined(separator: ",") + "]" }
        for step in [#"{"op":"copy","from":"","path":"/-"}"#, #"{"op":"copy","from":"","path":"/0/0"}"#] {
            XCTAssertThrowsError(try patch(repeated(step), on: "[[]]", limit: 100_000)) {
                XCTAssert("\($0)".contains("too large or too deep"), "\($0)")
            }
        }
    }

    func testAControlLinkIsCompletedAndNeverDowngradesTLS() throws {
        let cases: [(String, String, String?)] = [
            ("node2", "https://push.example.com", "https://node2"),
            ("node2", "https://push.example.com:8443/feed", "https://node2:8443"),
            ("node2/own", "https://push.example.com/feed", "https://node2/own"),
            ("node2:9000", "wss://push.example.com:8443", "https://node2:9000"),
            ("http://node2:80", "https://push.example.com", "https://node2:80"),
            ("https://node2", "http://push.example.com", "https://node2"),
            ("[::1]", "http://push.example.com:8080", "http://[::1]:8080"),
            ("user@node2", "https://push.example.com", nil), ("", "https://push.example.com", nil),
        ]
        for (link, origin, expected) in cases {
            XCTAssertEqual(
                Session.address(ofControlLink: link, origin: try WebAddress(parsing: origin))?.text, expected)
        }
    }
}

final class CookieJarTests: XCTestCase {
    /// 2023-11-14.
    private let now = 1_700_000_000_000

    private func pairs(after lines: [String], for url: String, path: String = "/lightstreamer") throws -> [String] {
        var jar = CookieJar()
        for line in lines { jar.accept(line, host: "push.example.com", path: "/lightstreamer/x.txt", wallTime: now) }
        return jar.pairs(for: try WebAddress(parsing: url), path: path, wallTime: now + 10_000)
    }

    func testCookiesGoOnlyWhereTheyBelong() throws {
        let lines = [
            "host=1", "wide=2; Domain=.Example.com; Path=/", "safe=3; secure", "other=4; Path=/light",
            "foreign=5; Domain=evil.com", "top=6; Domain=com",
        ]
        XCTAssertEqual(try pairs(after: lines, for: "https://push.example.com"), ["host=1", "wide=2", "safe=3"])
        XCTAssertEqual(try pairs(after: lines, for: "http://push.example.com"), ["host=1", "wide=2"])
        XCTAssertEqual(try pairs(after: lines, for: "https://node2.example.com"), ["wide=2"])
        XCTAssertEqual(try pairs(after: lines, for: "https://evil.com"), [])
    }

    func testCookiesAreReplacedAndExpire() throws {
        let lines = [
            "a=1", "a=2", "b=1", "b=; Expires=Thu, 01-Jan-1970 00:00:00 GMT", "c=1; Max-Age=5",
            "d=1; Max-Age=9223372036854775807; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
            "e=1; expires=Wed, 15 Nov 2023 07:28:00 GMT", "f=1; expires=Mon, 13 Nov 2023 07:28:00 GMT", "g=x\r\ny",
        ]
        XCTAssertEqual(try pairs(after: lines, for: "https://push.example.com"), ["a=2", "d=1", "e=1"])
    }

    func testTheJarKeepsOnlyTheNewest() throws {
        let kept = try pairs(after: (1...200).map { "c\($0)=1" }, for: "https://push.example.com")
        XCTAssertEqual(kept.count, CookieJar.capacity)
        XCTAssertEqual(kept.last, "c200=1")
    }
}
