import Codecs
import Foundation
import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Ably

final class PayloadTests: XCTestCase {
    private static let tests = URL(filePath: #filePath).deletingLastPathComponent().deletingLastPathComponent()

    private func recording(_ name: String) throws -> [JSON] {
        let text = try String(contentsOf: Self.tests.appending(path: "Recordings/ably/\(name).jsonl"), encoding: .utf8)
        return try text.split(separator: "\n").map { try JSONReader.parse(String($0)) }
    }

    private func frames(_ name: String, _ direction: JSON, action: JSON) throws -> [JSON] {
        try recording(name).filter { $0["dir"] == direction }.compactMap { $0["frame"] }.filter {
            $0["action"] == action
        }
    }

    /// Ably's published test vectors, which are kept outside this repository.
    private func vector(_ path: String) throws -> [UInt8] {
        let shared = ProcessInfo.processInfo.environment["RTPROXY_SHARED"].map { URL(filePath: $0) }
        let folder = (shared ?? Self.tests.appending(path: "../../shared")).appending(path: "vectors/ably")
        try XCTSkipUnless(
            FileManager.default.fileExists(atPath: folder.path), "set RTPROXY_SHARED to run Ably's vectors")
        return [UInt8](try Data(contentsOf: folder.appending(path: path)))
    }

    private func decoded(_ item: JSON?, key: [UInt8]? = nil) -> JSONObject {
        let bytes = (item ?? [:]).bytes
        let message = try? JSONReader.read(bytes.span) {
            WireMessage($0).map { Message($0, payload: $0.payload, cipherKey: key) }
        }
        let body = message?.body.object ?? [:]
        let fields = Payload(wire: item?.object ?? [:]).decoded(cipherKey: key).fields
        XCTAssertEqual(
            [body["data"], body["encoding"]], [fields["data"], fields["encoding"]], "a message and presence")
        return fields
    }

    func testBase64ReachesAppsInItsStandardForm() {
        for text in ["+/8=", "-_8", "+/\r\n8="] {
            XCTAssertEqual(
                decoded(["data": JSON(text), "encoding": "base64"]), ["data": "+/8=", "encoding": "base64"])
        }
    }

    func testNumbersKeepTheirDigitsAndStepsThatFailAreLeft() {
        let exact = #"{"p":1.10,"n":123456789012345678901234567890}"#
        XCTAssertEqual(decoded(["data": JSON(exact), "encoding": "json"])["data"]?.text, exact)
        XCTAssertEqual(decoded(["data": "e30\n=", "encoding": "json/utf-8/base64"]), ["data": [:]])
        let stuck: [JSONObject] = [
            ["data": "{", "encoding": "json"], ["data": "/w==", "encoding": "utf-8/base64"],
            ["data": "AAAA", "encoding": "utf-8/cipher+aes-128-cbc/base64"], ["data": "x", "encoding": "json/novel"],
        ]
        for item in stuck { XCTAssertEqual(decoded(.object(item), key: [UInt8](repeating: 1, count: 16)), item) }
    }

    func testTheSignaturesThatAblysSDKMade() throws {
        let requests = try recording("token_rest").compactMap { $0["body"] }.filter { $0["mac"] != nil }
        XCTAssertFalse(requests.isEmpty)
        for theirs in requests {
            let ours = APIKey(Rig.key)?.tokenRequest(
                ttl: theirs["ttl"]?.int, capability: theirs["capability"]?.string, clientID: "*",
                timestamp: theirs["timestamp"]?.int ?? 0, nonce: theirs["nonce"]?.string ?? "")
            XCTAssertEqual(ours?["mac"], theirs["mac"])
        }
    }

    func testWhatAblysSDKEncrypted() throws {
        let item = try frames("options", "c2s", action: 15).last?["messages"]?.array?.first
        let plain = decoded(item, key: Base64.decode("WUP6u0K7MXI5Zeo0VppPwg=="))
        XCTAssertEqual([plain["data"]?.object != nil, plain["encoding"] == nil], [true, true])
    }

    func testARecordedDeltaAndRecoveryFromAWrongBase() throws {
        let rig = try Rig.connected()
        rig.subscribe("feed", options: ["params": ["delta": "vcdiff"]])
        rig.attached(serial: "s0000", channel: "feed")
        let recorded = try frames("delta", "s2c", action: 15)
        for frame in recorded { rig.receive(text: frame.text) }
        XCTAssertEqual(rig.takeFeed(), ["live", "hello world", "hello world!", "stale"])
        XCTAssertEqual(rig.takeFrames().last?["channelSerial"], "s0002")
        for _ in 1...2 {
            rig.attached(serial: "s0002", .resumed, channel: "feed")
            rig.receive(text: recorded[2].text)
        }
        XCTAssertEqual(rig.takeFrames().map { $0["params"] != nil }, [true, false])
    }

    func testASmallDeltaCannotExpandPastTheLimit() throws {
        let million: [UInt8] = [0xBD, 0x84, 0x40]
        let run: [UInt8] = [0xD6, 0xC3, 0xC4, 0, 0, 0, 12] + million + [0, 1, 4, 0, 7, 0] + million
        XCTAssertEqual(try VCDIFF.apply(run, to: [], limit: 1_000_000).count, 1_000_000)
        XCTAssertThrowsError(try VCDIFF.apply(run, to: [], limit: 999_999))
        XCTAssertThrowsError(try VCDIFF.apply(run + run.dropFirst(5), to: [], limit: 1_500_000))

        var random = SeededRandom(seed: 1)
        let good = try XCTUnwrap(Base64.decode("1sPEAAABCwAKDAABAwEhEwsCAA=="))
        for _ in 0..<20_000 {
            var delta = good
            for _ in 0..<2 {
                delta[Int.random(in: 5..<good.count, using: &random)] = UInt8(truncatingIfNeeded: random.next())
            }
            XCTAssertLessThanOrEqual(
                (try? VCDIFF.apply(delta, to: Array("hello world".utf8), limit: 64))?.count ?? 0, 64)
        }
    }

    func testVCDIFFVectors() throws {
        let names =
            ["append", "delete", "insert", "modify"].map { "1k_json_random_" + $0 }
            + ["1_18", "19_162", "163_234", "235_246", "247_255"].map { "codetable_entries_" + $0 }
            + ["64_bytes_random_modify", "codetable_entry_0"]
        for name in names {
            let files = try ["delta.vcdiff", "source", "target"].map { try vector("vcdiff/\(name)/\($0)") }
            XCTAssertEqual(try VCDIFF.apply(files[0], to: files[1], limit: 1 << 20), files[2], name)
        }
    }

    func testCipherVectors() throws {
        for name in ["crypto-data-128.json", "crypto-data-256.json"] {
            let bytes = try vector(name)
            let file = try JSONReader.parse(bytes)
            let (key, iv) = (Base64.decode(file["key"]?.string ?? ""), Base64.decode(file["iv"]?.string ?? ""))
            for item in try XCTUnwrap(file["items"]?.array) {
                XCTAssertEqual(decoded(item["encrypted"], key: key), decoded(item["encoded"]))
                let encrypted = Payload(wire: item["encoded"]?.object ?? [:]).encoded(cipherKey: key, iv: iv ?? [])?
                    .fields
                XCTAssertEqual(encrypted?["data"], item["encrypted"]?["data"])
                XCTAssertEqual(encrypted?["encoding"], item["encrypted"]?["encoding"])
            }
        }
    }

    func testEncodingVectors() throws {
        for name in ["messages-encoding.json", "presence-messages-encoding.json"] {
            let bytes = try vector(name)
            for item in try XCTUnwrap(JSONReader.parse(bytes)["messages"]?.array) {
                let fields = decoded(item)
                if let hex = item["expectedHexValue"]?.string {
                    let digits = Base64.decode(fields["data"]?.string ?? "")?.map { String(format: "%02x", $0) }
                    XCTAssertEqual([digits?.joined(), fields["encoding"]?.string], [hex, "base64"])
                } else {
                    XCTAssertEqual(fields["data"], item["expectedValue"])
                    XCTAssertNil(fields["encoding"])
                }
            }
        }
    }
}
