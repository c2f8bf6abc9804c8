import Codecs
import Testing

@testable import Relay

@Suite struct UpdateReaderTests {
    private static let head = #"{"event":"update","sub":4,"item":"é]","snapshot":false,"time":1798714000123,"#
    private static let usual = [
        head + #""fields":{"bid":"3.06","ask":null,"":""},"changed":["bid","]"]}"#,
        head + #""fields":{"a long name, past one block":"null"},"changed":[],"cursor":"c.1"}"#,
        head + #""fields":{"key":"k"},"changed":["key"],"key":"k","command":"ADD"}"#,
        head + #""fields":{"a\"":"\"\n\\","b":"\u0001 and \ud83d\ude00"},"changed":["a\""]}"#,
    ]

    private func result(of reader: UpdateReader) -> [String?] {
        let texts = [reader.item, reader.cursor] + reader.values.flatMap { [$0.name, $0.value] }
        return [reader.sub, reader.time, reader.recordedTime].map { $0.map(String.init) }
            + texts.map { $0.map { String(decoding: $0, as: UTF8.self) } }
    }

    private func plain(_ line: some Sequence<UInt8>) -> [String?]? {
        let reader = UpdateReader()
        return Array(line).withUnsafeBufferPointer { reader.read(plain: $0) ? result(of: reader) : nil }
    }

    @Test(arguments: usual) func aUsualLineReadsAsItDoesAsJSON(line: String) throws {
        let (reader, bytes) = (UpdateReader(), Array(line.utf8))
        let parsed = try JSONReader.read(bytes.span) {
            reader.read($0)
            return result(of: reader)
        }
        #expect(plain(bytes) == parsed)
    }

    @Test(arguments: usual) func aLineThatIsCutOffOrGoesOnIsNotTaken(line: String) {
        for count in 0..<line.utf8.count { #expect(plain(line.utf8.prefix(count)) == nil) }
        #expect(plain((line + "}").utf8) == nil)
    }

    @Test(arguments: [
        #""fields":{"a":"\x"},"changed":[]}"#, #""fields":{"a":1},"changed":[]}"#,
        #""recordedTime":5,"fields":{"a":"1"},"changed":[]}"#,
        #""fields":{"a":"1"},"changed":[],"addedLater":1,"cursor":"c.1"}"#,
    ])
    func anyOtherFormIsLeftToTheParser(tail: String) { #expect(plain((Self.head + tail).utf8) == nil) }
}
