import Codecs
import ProxyProtocol
import XCTest

/// States as the first release of their version wrote them. An upgrade keeps its apps only while these still open.
final class SavedStateTests: XCTestCase {
    private let inputs = FuzzTarget.state.inputs.filter { $0.name.hasPrefix("version-2-") }

    /// The app's subscriptions after a daemon has taken over from the input, whose JSON `change` may alter.
    private func subscriptions(after input: [UInt8], version: Int = 2, change: (JSON) -> JSON = { $0 }) throws -> Int? {
        let parts = input.split(separator: 0x0A, maxSplits: 2, omittingEmptySubsequences: false)
        let content = try change(JSONReader.parse(Array(parts[1]), maxDepth: 100)).bytes + [0x0A] + parts[2]
        let stage = Stage(Stage.Vendor(selectedBy: input[0]))
        try stage.daemon.takeOver(
            "rtproxy state \(version)\n".utf8 + Digest.sha1(content) + content, clients: [Stage.app])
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
        // An object with one member may be an enum's case, and one with numbers as keys is a dictionary.
        func widened(_ value: JSON) -> JSON {
            if let array = value.array { return .array(array.map(widened)) }
            guard let members = value.object?.members else { return value }
            let isStruct = members.count > 1 && members.allSatisfy { Int($0.key) == nil }
            return .object(
                JSONObject(members.map { ($0.key, widened($0.value)) }) + (isStruct ? ["addedLater": [1]] : [:]))
        }
        for input in inputs {
            XCTAssertEqual(
                try subscriptions(after: input.bytes, change: widened), try subscriptions(after: input.bytes),
                input.name)
        }
    }

    func testAnotherVersionIsRefused() {
        for input in inputs { XCTAssertThrowsError(try subscriptions(after: input.bytes, version: 1), input.name) }
    }
}
