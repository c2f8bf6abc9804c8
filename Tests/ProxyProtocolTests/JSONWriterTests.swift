import ProxyProtocol
import TestSupport
import XCTest

final class JSONWriterTests: XCTestCase {
    private let pieces: [[UInt8]] =
        ["a", "0123456789abcde", "\"", "\\", "\n", "\t", "\0", "\u{7F}", "é", "\u{85}", "\u{A0}", "\u{2028}", "€", "😀"]
        .map { Array($0.utf8) } + [[0xF0, 0x9F, 0x98], [0xC3], [0x80], [0xED, 0xA0, 0x80], [0xC0, 0x80], [0xFF]]

    private func escapedOneByOne(_ bytes: [UInt8]) -> String {
        let short: [UInt32: String] = [0x22: "\\\"", 0x5C: "\\\\", 0x0A: "\\n", 0x0D: "\\r", 0x09: "\\t"]
        return String(decoding: bytes, as: UTF8.self).unicodeScalars.map { scalar in
            let isUnsafe = scalar.value < 0x20 || (0x7F...0x9F).contains(scalar.value) || scalar.value | 1 == 0x2029
            let hex = "\\u" + String(scalar.value + 0x10000, radix: 16).dropFirst()
            return short[scalar.value] ?? (isUnsafe ? hex : String(scalar))
        }.joined()
    }

    func testEscapingByBlocksGivesWhatEscapingOneByOneDoes() {
        var random = SeededRandom(seed: 1)
        for _ in 0..<3000 {
            let chosen = pieces.filter { _ in Int.random(in: 0..<4, using: &random) == 0 } + [[0x62]]
            let text = (0..<Int.random(in: 0..<80, using: &random)).flatMap { _ in
                chosen.randomElement(using: &random) ?? []
            }
            let expected = Array(escapedOneByOne(text).utf8)
            text.withUnsafeBufferPointer { bytes in
                XCTAssertEqual(JSONString.escapedSize(of: bytes), expected == text ? nil : expected.count, "\(text)")
                let guardByte: UInt8 = 0xFE
                var target = [UInt8](repeating: guardByte, count: expected.count + JSONString.padding + 64)
                XCTAssertEqual(JSONString.write(bytes, to: &target), expected.count)
                XCTAssertEqual(Array(target.prefix(expected.count)), expected, "\(text)")
                XCTAssert(target.suffix(64).allSatisfy { $0 == guardByte }, "it wrote beyond its padding")
            }
            var writer = JSONWriter()
            text.withUnsafeBufferPointer { writer.put(string: $0) }
            XCTAssertEqual(writer.bytes, [0x22] + expected + [0x22])
        }
    }

    func testTheWriterGrowsForTheWorstText() {
        for count in [160, 167, 1000, 70_000] {
            let expected = "\"" + String(repeating: "\\u0001", count: count) + "\""
            XCTAssertEqual(JSON.string(String(repeating: "\u{1}", count: count)).text, expected)
        }
    }

    func testNumbers() {
        for number in [0, 9, 10, -1, 35, 36, 1_700_000_000_000, .max, .min] {
            for radix in [10, 36] {
                var writer = JSONWriter()
                writer.put(number, radix: UInt(radix))
                XCTAssertEqual(writer.text, String(number, radix: radix))
            }
        }
    }

    func testJSONThatIsPassedThroughStaysOnOneSafeLine() {
        var writer = JSONWriter()
        let text = Array("{\r\n\t\"é\u{2028}\": [1.10, \"\\n\\u00e9\u{7F}\u{9B}\"]\n}".utf8)
        text.withUnsafeBufferPointer { writer.put(validJSON: $0) }
        XCTAssertEqual(writer.text, #"{"é\u2028": [1.10, "\n\u00e9\u007f\u009b"]}"#)
    }
}
