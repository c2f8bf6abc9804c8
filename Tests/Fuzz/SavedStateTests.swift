import Codecs
import CoreSupport
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import ProxyCore

/// States as the first release of their version wrote them. An upgrade keeps its apps only while these still open.
final class SavedStateTests: XCTestCase {
    private let inputs = FuzzTarget.state.inputs.filter { $0.name.hasPrefix("version-3-") }

    /// The app's subscriptions after a daemon has taken over from the input, whose JSON `change` may alter.
    private func subscriptions(after input: [UInt8], version: Int = 3, change: (JSON) -> JSON = { $0 }) throws -> Int? {
        let original = Array(input.dropFirst(2))
        let json = try StateFile.json(in: StateReader(original)).bytes
        let header = Array("rtproxy state \(version)\n".utf8)
        let bulk = header + original.dropFirst(header.count).dropLast(json.count + 28)
        let changed = try change(JSONReader.parse(json, maxDepth: 100)).bytes
        let file =
            bulk + changed + Digest.sha1(changed) + withUnsafeBytes(of: Int64(bulk.count).littleEndian, Array.init)
        let stage = Stage(Stage.Vendor(selectedBy: input[0]))
        try stage.daemon.takeOver(from: StateReader(file), clients: [Stage.app])
        stage.daemon.start()
        stage.play(#"A{"id":"last","op":"clients"}"#.utf8)
        XCTAssertEqual(stage.logged.filter { $0.contains("cannot be resumed") }, [])
        return stage.lines.first { $0["id"] == "last" }?["clients"]?.array?.first?["subscriptions"]?.int
    }

    func testEachOpensWithItsAppAndItsSession() throws {
        XCTAssertEqual(Set(inputs.map { $0.bytes[0] }).count, Stage.Vendor.allCases.count)
        for input in inputs { XCTAssertGreaterThan(try subscriptions(after: input.bytes) ?? 0, 0, input.name) }
    }

    func testFieldsThatALaterReleaseAddsAreIgnored() throws {
        // An object with one member may be an enum's case, and one with numbers or reasons as keys is a dictionary.
        func widened(_ value: JSON) -> JSON {
            if let array = value.array { return .array(array.map(widened)) }
            guard let members = value.object?.members else { return value }
            let isStruct =
                members.count > 1 && members.allSatisfy { Int($0.key) == nil && GapReason(rawValue: $0.key) == nil }
            return .object(
                JSONObject(members.map { ($0.key, widened($0.value)) }) + (isStruct ? ["addedLater": [1]] : [:]))
        }
        for input in inputs {
            XCTAssertEqual(
                try subscriptions(after: input.bytes, change: widened), try subscriptions(after: input.bytes),
                input.name)
        }
    }

    func testAStateThatIsCutOffOrWhoseJSONIsDamagedIsRefused() throws {
        let state = Array(try XCTUnwrap(inputs.first).bytes.dropFirst(2))
        var damaged = state
        damaged[try XCTUnwrap(state.dropLast(28).lastIndex { (0x30...0x38).contains($0) })] += 1
        for bytes in [damaged] + stride(from: 0, to: state.count, by: 7).map({ Array(state[..<$0]) }) {
            XCTAssertThrowsError(try StateFile.state(in: StateReader(bytes)))
        }
    }

    func testAnotherVersionIsRefused() {
        for input in inputs { XCTAssertThrowsError(try subscriptions(after: input.bytes, version: 2), input.name) }
    }
}
