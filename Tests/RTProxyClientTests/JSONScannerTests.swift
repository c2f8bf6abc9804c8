import ProxyProtocol
import RTProxyClient
import XCTest

final class JSONScannerTests: XCTestCase {
    private func read(_ text: String) -> JSON? { try? JSONView.of(Array(text.utf8)) { $0.json } }

    func testWhatIsWrittenIsReadBackAtAnyOffsetByOneScanner() throws {
        var scanner = JSONScanner()
        for padding in (0...40).map({ String(repeating: "x", count: $0) }) {
            let text = padding + "\"é\\\n\r\t\u{0}\u{2028}😀" + padding
            let elements: JSON = [.string(text), .number("-1.50e+400"), true, .null, [:], []]
            let value = JSON.object(JSONObject([(text, elements)]))
            XCTAssertEqual(try value.bytes.withUnsafeBufferPointer { try scanner.scan($0) { $0.json } }, value)
        }
    }

    func testOtherWritersSpacesAndEscapes() {
        XCTAssertEqual(read(" { \"a\" :\t[ 1 , false ] }\r"), ["a": [1, false]])
        XCTAssertEqual(read(#""\/\b\f\u00E9\ud83d\ude00""#), "/\u{8}\u{C}é😀")
        XCTAssertEqual(read(#""\ud83d\u0041\ude00\ud83d""#), "\u{FFFD}A\u{FFFD}\u{FFFD}")
    }

    func testWhatIsNotJSONIsRefused() {
        let whole = #"{"a":[1.5e3,true,null,"0123456789\"\u00e9 0123456789"],"b":{}}"#
        XCTAssertNotNil(read(whole))
        let bad = [
            "{} {}", "[1,]", "{,}", #"{"a"}"#, "{1:2}", "[1}", "01", "1.", "-", "1e", "nul", "\"\n\"", "\"\\n\n\"",
        ]
        let badEscapes = [#""\x""#, #""\u12""#, #""\u+123""#]
        let tooDeep = String(repeating: "[", count: 100_000)
        for text in bad + badEscapes + [tooDeep] + (0..<whole.count).map({ String(whole.prefix($0)) }) {
            XCTAssertNil(read(text), String(text.prefix(80)))
        }
    }

    func testAMemberIsFoundOnlyAtItsOwnLevel() throws {
        let text = #"{"in":{"n":1},"s":"n","none":null,"n":1798714000123,"e":1e3,"big":99999999999999999999}"#
        try JSONView.of(Array(text.utf8)) { view in
            XCTAssertEqual([view["n"]?.int, view["e"]?.int, view["big"]?.int], [1_798_714_000_123, 1000, nil])
            XCTAssertEqual([view["in"]?.text, view["none"]?.text, view["s"]?["n"]?.text], [#"{"n":1}"#, nil, nil])
        }
    }
}
