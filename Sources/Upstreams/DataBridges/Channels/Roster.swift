import Codecs
import ProxyProtocol
import UpstreamAPI

/// The members of a presence channel, by their session.
struct Roster: Codable {
    struct Member: Equatable, Codable {
        let key: ExactString
        let sysid: String
        let details: JSONObject

        /// From a join or a leave, whose source is `sessionid#libtype#ipv4#ipv6#sysid`.
        init?(_ message: Message, in destination: Destination) {
            let parts = (message.source ?? "").utf8.split(
                separator: UInt8(ascii: "#"), maxSplits: 4, omittingEmptySubsequences: false
            )
            .map { String(decoding: $0, as: UTF8.self) }
            guard let sessionID = parts.first, !sessionID.isEmpty else { return nil }
            var details = JSONObject(zip(["sessionId", "libtype", "ipv4", "ipv6"], parts).map { ($0, .string($1)) })
            details["data"] = message.sourceDetail.map { (try? JSONReader.parse($0, maxDepth: 32)) ?? .string($0) }
            if destination.isWildcard { details["sourceChannel"] = JSON(message.fence) }
            key = ExactString(destination.isWildcard ? "\(sessionID)#\(message.fence ?? "")" : sessionID)
            sysid = parts.count == 5 ? parts[4] : ""
            self.details = details
        }

        var listed: JSONObject { ["member": .string(sysid)] + details }
        var size: Int { JSON.object(listed).bytes.count }

        func change(_ action: PresenceAction) -> PresenceChange {
            PresenceChange(action: action, key: key, member: sysid, body: details)
        }
    }

    private var members = OrderedTable<Member>()
    private(set) var size = 0

    var count: Int { members.count }
    var all: OrderedTable<Member>.Snapshot { members.values }
    var list: LongList { LongList("members", size: size, objects: all.lazy.map(\.listed)) }

    /// Returns nil if the roster had the member already, unchanged.
    mutating func add(_ member: Member) -> PresenceChange? {
        let old = exchange(&members[member.key], with: member)
        size += member.size - (old?.size ?? 0)
        return old == member ? nil : member.change(old == nil ? .enter : .update)
    }

    mutating func remove(_ key: ExactString) -> PresenceChange? {
        guard let member = members[key].take() else { return nil }
        size -= member.size
        return member.change(.leave)
    }

    /// What turns `old` into this roster, with `arrival` as the action of those who are new.
    func changes(since old: Roster, arrival: PresenceAction) -> [PresenceChange] {
        let gone = old.all.filter { members[$0.key] == nil }.map { $0.change(.leave) }
        let fresh = all.filter { old.members[$0.key] != $0 }
        return gone + fresh.map { $0.change(old.members[$0.key] == nil ? arrival : .update) }
    }
}

extension Roster {
    init(from decoder: any Decoder) throws {
        for member in try [Member](from: decoder) { _ = add(member) }
    }

    func encode(to encoder: any Encoder) throws { try Array(all).encode(to: encoder) }
}
