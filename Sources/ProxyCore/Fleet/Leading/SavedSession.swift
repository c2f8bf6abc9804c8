import Codecs
import UpstreamAPI

/// A leader's inner daemon as bytes, for the next leader or the next process. It holds secrets, and never goes to etcd.
struct SavedSession {
    struct Head: Codable {
        /// The inner daemon's time.
        var clock: Instant
        let streams: [MemberStream.State]
        let crashNotes: [UInt8]
    }

    static let path = "/v1/fleet/session"

    private(set) var head: Head
    let state: [UInt8]
    /// By this machine's clock.
    let savedAt: Instant

    /// What to add to this machine's clock.
    var clockShift: Duration { head.clock - savedAt }

    /// A line of JSON, and the daemon's own state.
    func bytes(at now: Instant) -> [UInt8] {
        var head = head
        head.clock = now + clockShift
        return Saving.bytes(of: head) + [UInt8(ascii: "\n")] + state
    }
}

extension SavedSession {
    init?(_ bytes: [UInt8], asOf time: Instant) {
        guard let end = bytes.firstIndex(of: UInt8(ascii: "\n")),
            let head = try? Saving.load(Head.self, from: bytes[..<end])
        else { return nil }
        self.init(head: head, state: Array(bytes[(end + 1)...]), savedAt: time)
    }
}
