import Codecs
import ProxyProtocol
import XCTest

final class JSONNodeTests: XCTestCase {
    private func read<Result>(_ text: String, _ use: (JSONNode) -> Result) throws -> Result {
        let bytes = Array(text.utf8)
        return try JSONReader.read(bytes.span, use: use)
    }

    private func rewritten(_ text: String, maxDepth: Int = 64) -> String? {
        JSONReader.rewrite(Array(text.utf8), maxDepth: maxDepth).map { String(decoding: $0, as: UTF8.self) }
    }

    func testEachValueKnowsItsOwnText() throws {
        let parts = [#"{ "a\"" : [ ] }"#, #""x\\""#, "-1.50e3", "[[1],{}]", "null", #""""#, #""é""#]
        let sources = try read(" [ " + parts.joined(separator: " ,\n") + "\t] ") { root in
            root.elements?.map { String(decoding: $0.source, as: UTF8.self) }
        }
        XCTAssertEqual(sources, parts)
    }

    func testMembersReadAsInATree() throws {
        let text = #"{"n":1,"\u006e":2,"gone":1,"gone":null,"s":"a\tb","t":"c","big":1e3,"low":-4,"half":0.5}"#
        try read(text) { root in
            XCTAssertEqual(root["n"]?.int, 2)
            XCTAssertNil(root["gone"])
            XCTAssertEqual([root["s"]?.string, root["t"]?.string], ["a\tb", "c"])
            XCTAssertEqual([root["big"]?.int, root["low"]?.int, root["half"]?.int], [1000, -4, nil])
        }
    }

    func testAReadWithinAReadLeavesTheOuterOneAlone() throws {
        let (outer, inner) = try read(#"["out\ner"]"#) { root in
            let inner = try? read(#"["in\ner, and longer"]"#, \.json)
            return (root.json, inner)
        }
        XCTAssertEqual([outer, inner], [["out\ner"], ["in\ner, and longer"]])
    }

    func testRewritingTakesWhatParsingTakes() {
        XCTAssertEqual(rewritten("[1e999,\n123456789012345678901234567890]"), "[1e999,123456789012345678901234567890]")
        XCTAssertEqual(rewritten(#""\ud83d""#), #""\ufffd""#)
        for text in ["", " ", "{", "1 2", #"{"a":1}}"#, "[01]", "\"\n\"", #""\x""#, "\u{FEFF}1", #"1,"x":2"#, "nul"] {
            XCTAssertNil(rewritten(text), text)
        }
        for depth in 62...66 {
            for core in ["", "1"] {
                let text = String(repeating: "[", count: depth) + core + String(repeating: "]", count: depth)
                XCTAssertEqual(rewritten(text), depth <= 64 ? text : nil, "\(depth) levels around \(core.quoted)")
            }
        }
    }

    func testOnlyWhatEncodingGivesIsCanonicalBase64() {
        for count in 0..<130 {
            let text = Base64.encode((0..<count).map { UInt8(truncatingIfNeeded: 251 &* $0) })
            XCTAssert(Base64.isCanonical(Array(text.utf8)), text)
        }
        let long = String(repeating: "AAAA", count: 40)
        for text in ["QQ", "QR==", "Q===", "QQ=A", "-_AA", "QQ==QQ==", "AA\nA", long + "A\"AA" + long] {
            XCTAssertFalse(Base64.isCanonical(Array(text.utf8)), text)
        }
    }
}
