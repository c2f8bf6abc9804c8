import Codecs
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

/// What a real server sent, against what the vendor's own client made of it.
final class RecordingTests: XCTestCase {
    private let folder = URL(fileURLWithPath: #filePath).deletingLastPathComponent()
        .appendingPathComponent("../Recordings/lightstreamer")

    private func read(_ name: String) throws -> String {
        try String(contentsOf: folder.appendingPathComponent(name), encoding: .utf8)
    }

    private func serverLines(of name: String) throws -> [String] {
        try read(name).components(separatedBy: "\n").compactMap { line in
            let parts = line.split(separator: " ", maxSplits: 3, omittingEmptySubsequences: false)
            return parts.count == 4 && ["<", "<+"].contains(parts[2]) ? String(parts[3]) : nil
        }
    }

    func testEveryLineOfTheRealServerIsUnderstood() throws {
        let names = try FileManager.default.contentsOfDirectory(atPath: folder.path).filter { $0.hasSuffix(".tlcp") }
        XCTAssertGreaterThan(names.count, 10)
        for name in names {
            for line in try serverLines(of: name) where !line.hasPrefix("U,") {
                let bytes = Array(line.utf8)
                let parsed = try ServerLine(bytes.span)
                XCTAssertNotEqual(parsed, .unknown, "\(name): \(line)")
            }
        }
    }

    /// COMMAND rows are the core's work, so those recordings are replayed through the whole daemon instead.
    func testUpdatesMatchTheVendorsClientWhereverTheStreamIsCut() throws {
        for name in ["official-values", "official-modes", "official-stream-sense"] {
            let events = try read(name + ".jsonl").split(separator: "\n").map { try JSONReader.parse(String($0)) }
            let expected = events.filter { $0["event"] == "update" }.map { $0["values"]?.array?.map(\.string) ?? [] }
            let data = try serverLines(of: name + ".tlcp").filter { line in
                ["U,", "SUBOK,", "CONF,", "EOS,", "CS,"].contains { line.hasPrefix($0) }
            }
            let bytes = Array(data.map { $0 + "\r\n" }.joined().utf8)
            for cut in 0...bytes.count {
                let dialogue = try Dialogue.streamingOverHTTP()
                for event in events where event["event"] == "subscribe" {
                    dialogue.subscribe(
                        event["sub"]?.int ?? 0, SubscriptionMode(rawValue: event["mode"]?.string ?? "") ?? .merge,
                        items: event["items"]?.array?.compactMap(\.string) ?? [],
                        fields: event["fields"]?.array?.compactMap(\.string) ?? [])
                }
                for piece in [Array(bytes[..<cut]), Array(bytes[cut...])] {
                    dialogue.upstream.link(dialogue.stream, received: piece.span, as: .binary)
                }
                // The vendor's client had disconnected before the last poll of one recording ended.
                let updates = dialogue.updates().dropLast(name == "official-stream-sense" ? 1 : 0)
                XCTAssertEqual(Array(updates), expected, "\(name), cut at \(cut)")
            }
        }
    }

    func testDiffsMatchTheVendorsClient() throws {
        let cases = try XCTUnwrap(JSONReader.parse(try read("diffs.json")).array)
        XCTAssertGreaterThan(cases.count, 15)
        for entry in cases {
            let token = try XCTUnwrap(entry["token"]?.string)
            let dialogue = try Dialogue.connected()
            dialogue.subscribeAndConfirm()
            dialogue.say("U,1,1,\(entry["previous"]?.string.map(Percent.encode) ?? "#")|b")
            _ = dialogue.output()
            dialogue.say("U,1,1,\(token)|")
            guard let value = entry["value"]?.string else {
                XCTAssertEqual(dialogue.output(), [.event(FeedID(1), .lost(.upstream))], token)
                continue
            }
            let expected = token.hasPrefix("^P") ? try JSONReader.parse(value).text : value
            XCTAssertEqual(dialogue.updates(), [[expected, "b"]], token)
        }
    }
}
