import Codecs
import UpstreamAPI

/// The bytes of a hand-over: a line with the version, a digest of the rest, a line of JSON, and the bytes that it points into.
struct StateFile: Codable {
    struct Input: Codable {
        var client: ClientID
        var unread: Range<Int>
        var isSkipping: Bool
    }

    private static let header = Array("rtproxy state \(SavedState.version)\n".utf8)
    private static let digestSize = 20

    var state: SavedState
    var inputs: [Input] = []

    init(state: SavedState) { self.state = state }

    init(bytes: [UInt8]) throws {
        guard bytes.starts(with: Self.header) else { throw UnreadableState("it is of another version") }
        let rest = bytes.dropFirst(Self.header.count)
        let content = Array(rest.dropFirst(Self.digestSize))
        guard Digest.sha1(content).elementsEqual(rest.prefix(Self.digestSize)) else {
            throw UnreadableState("it is damaged")
        }
        try self.init(content: content)
    }

    init(content: [UInt8]) throws {
        guard let end = content.firstIndex(of: UInt8(ascii: "\n")),
            let file = try? Saving.load(Self.self, from: content[..<end])
        else { throw UnreadableState("its layout is not this version's") }
        self = file
        state.bytes = Array(content[(end + 1)...])
    }

    var bytes: [UInt8] {
        let content = Saving.bytes(of: self) + [UInt8(ascii: "\n")] + state.bytes
        return Self.header + Digest.sha1(content) + content
    }
}
