import Codecs
import CoreSupport

/// The bytes of a hand-over: a line with the version, a digest of the rest, a line of JSON, and the bytes that it points into.
struct StateFile {
    /// A new version makes one upgrade close every connection, so add optional fields instead.
    private static let header = Array("rtproxy state 2\n".utf8)
    private static let digestSize = 20

    let state: HandOver.State
    let raw: SavedBytes

    init(state: HandOver.State, raw: SavedBytes) { (self.state, self.raw) = (state, raw) }

    init(bytes: [UInt8]) throws(UnreadableState) {
        try UnreadableState.check(bytes.starts(with: Self.header), "it is of another version")
        let rest = bytes.dropFirst(Self.header.count)
        let content = Array(rest.dropFirst(Self.digestSize))
        try UnreadableState.check(Digest.sha1(content).elementsEqual(rest.prefix(Self.digestSize)), "it is damaged")
        try self.init(content: content)
    }

    init(content: [UInt8]) throws(UnreadableState) {
        guard let end = content.firstIndex(of: UInt8(ascii: "\n")),
            let state = try? Saving.load(HandOver.State.self, from: content[..<end])
        else { throw UnreadableState("its layout is not this version's") }
        self.init(state: state, raw: SavedBytes(Array(content[(end + 1)...])))
    }

    var bytes: [UInt8] {
        let content = Saving.bytes(of: state) + [UInt8(ascii: "\n")] + raw.bytes
        return Self.header + Digest.sha1(content) + content
    }
}
