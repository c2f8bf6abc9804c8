import ProxyProtocol
import UpstreamAPI

/// A channel's members, kept from live events and SYNC pages, which may come mixed and out of order.
struct PresenceSet: Codable {
    enum Action: Int, Codable { case absent, present, enter, leave, update }

    struct Member: Codable {
        var action: Action
        var clientID: String
        var connectionID: String
        var id: String?
        var timestamp: Int?
        var body: JSONObject
        var size: Int

        init?(_ item: JSONObject, cipherKey: [UInt8]?) {
            guard let action = item["action"]?.int.flatMap(Action.init), let clientID = item["clientId"]?.string else {
                return nil
            }
            (self.action, self.clientID) = (action, clientID)
            connectionID = item["connectionId"]?.string ?? ""
            id = item["id"]?.string
            timestamp = item["timestamp"]?.int
            body = ["connectionId": JSON(connectionID)] + Payload(wire: item).decoded(cipherKey: cipherKey).fields
            body["timestamp"] = item["timestamp"]
            body["extras"] = item["extras"]
            size = 400 + 2 * clientID.utf8.count + body.footprint
        }

        var listed: JSONObject { ["member": JSON(clientID)] + body }
        var key: ExactString { PresenceSet.key(connectionID, clientID) }

        /// The frame's serial and the index in it, unless the server made the event up.
        var order: (Int, Int)? {
            guard let id, id.utf8.starts(with: connectionID.utf8) else { return nil }
            let numbers = id.split(separator: ":").suffix(2).compactMap { Int($0) }
            return numbers.count == 2 ? (numbers[0], numbers[1]) : nil
        }

        func isNewer(than other: Member) -> Bool {
            if let order, let otherOrder = other.order { return order > otherOrder }
            return timestamp ?? .max >= other.timestamp ?? .min
        }

        func change(_ action: PresenceAction) -> PresenceChange {
            PresenceChange(action: action, key: key, member: clientID, body: body)
        }
    }

    private struct Sync: Codable {
        var id: String?
        var unseen: Set<ExactString>
    }

    private var members = OrderedTable<Member>()
    private var sync: Sync?
    private(set) var size = 0

    static func key(_ connectionID: String, _ clientID: String) -> ExactString {
        ExactString("\(connectionID.utf8.count):\(connectionID):\(clientID)")
    }

    var count: Int { members.count }
    var isSyncing: Bool { sync != nil }
    var present: some Sequence<Member> { members.values.lazy.filter { $0.action != .absent } }
    var current: [PresenceChange] { present.map { $0.change(.present) } }

    subscript(connectionID: String, clientID: String) -> Member? { members[Self.key(connectionID, clientID)] }

    /// Starts over, unless `id` names the sync that is under way.
    mutating func beginSync(id: String?) {
        if sync == nil || id == nil || (sync?.id != nil && sync?.id != id) {
            sync = Sync(unseen: Set(members.values.map(\.key)))
        }
        sync?.id = id
    }

    /// Returns a leave for each member that the sync did not mention.
    mutating func endSync(now: Int) -> [PresenceChange] {
        let unseen = sync.take()?.unseen ?? []
        return members.values.filter { $0.action == .absent || unseen.contains($0.key) }.compactMap {
            guard var member = remove($0.key), member.action != .absent else { return nil }
            member.body["timestamp"] = JSON(now)
            return member.change(.leave)
        }
    }

    mutating func apply(_ event: Member) -> PresenceChange? {
        let isLeaving = event.action == .leave || event.action == .absent
        if !isLeaving { sync?.unseen.remove(event.key) }
        if let stored = members[event.key], !event.isNewer(than: stored) { return nil }
        let known = remove(event.key).flatMap { $0.action == .absent ? nil : $0 }
        if !isLeaving || isSyncing {
            var stored = event
            stored.action = isLeaving ? .absent : .present
            members[event.key] = stored
            size += stored.size
        }
        switch event.action {
        case .leave, .absent: return known == nil ? nil : event.change(.leave)
        case .enter: return event.change(.enter)
        case .update: return event.change(.update)
        case .present:
            guard let known else { return event.change(.present) }
            return ["data", "extras"].allSatisfy { known.body[$0] == event.body[$0] } ? nil : event.change(.update)
        }
    }

    private mutating func remove(_ key: ExactString) -> Member? {
        let removed = members[key].take()
        size -= removed?.size ?? 0
        return removed
    }
}

extension PresenceSet {
    private struct Saved: Codable {
        let members: [ExactString: Member]
        let sync: Sync?
        let size: Int
    }

    init(from decoder: any Decoder) throws {
        let saved = try Saved(from: decoder)
        (sync, size) = (saved.sync, saved.size)
        for key in saved.members.keys.sorted() { members[key] = saved.members[key] }
    }

    func encode(to encoder: any Encoder) throws {
        let byKey = Dictionary(members.values.map { ($0.key, $0) }) { $1 }
        try Saved(members: byKey, sync: sync, size: size).encode(to: encoder)
    }
}
