import Codecs
import ProxyProtocol
import UpstreamAPI

/// The fleet's keys in etcd at one revision, by their names below the fleet's prefix.
struct Records {
    struct Entry {
        let value: JSON
        /// 0 for none.
        let lease: Int
        let createdAt: Int
        let revision: Int
    }

    let revision: Int
    private let entries: [ExactString: Entry]

    init() { (revision, entries) = (0, [:]) }

    /// In etcd's answers numbers are strings, and zeros are left out.
    static func number(_ value: JSON?) -> Int { value?.string.flatMap { Int($0) } ?? value?.int ?? 0 }

    /// Reads etcd's answer to a range.
    init(_ range: JSON, prefix: String) {
        let number = Self.number
        func bytes(_ value: JSON?) -> [UInt8] { value?.string.flatMap(Base64.decode) ?? [] }
        revision = number(range["header"]?["revision"])
        let pairs = (range["kvs"]?.array ?? []).map { pair in
            let entry = Entry(
                value: (try? JSONReader.parse(bytes(pair["value"]))) ?? .null, lease: number(pair["lease"]),
                createdAt: number(pair["create_revision"]), revision: number(pair["mod_revision"]))
            return (
                ExactString(String(decoding: bytes(pair["key"]).dropFirst(prefix.utf8.count), as: UTF8.self)), entry
            )
        }
        entries = Dictionary(pairs) { first, _ in first }
    }

    subscript(key: String) -> Entry? { entries[ExactString(key)] }

    /// In the order in which they were made.
    func entries(under folder: String) -> [(name: String, entry: Entry)] {
        let found = entries.filter { $0.key.text.utf8.starts(with: folder.utf8) }
        return found.sorted { ($0.value.createdAt, $0.key) < ($1.value.createdAt, $1.key) }.map {
            (String(decoding: $0.key.text.utf8.dropFirst(folder.utf8.count), as: UTF8.self), $0.value)
        }
    }

    var members: [MemberRecord] { entries(under: Key.members).map(MemberRecord.init).sorted { $0.name < $1.name } }

    func leader(of server: String) -> LeaderRecord? { self[Key.leader(server)].map(LeaderRecord.init) }

    /// The members that say they cannot reach this one.
    func complainers(of member: String) -> [String] { members.filter { $0.cannotReach.contains(member) }.map(\.name) }

    /// The members that are ready to lead a server, and that the fewest others cannot reach.
    func fittest(for server: String, except leaving: String? = nil) -> [MemberRecord] {
        let ready = members.filter { $0.name != leaving && $0.ready.contains(server) }
        let counts = ready.map { complainers(of: $0.name).count }
        return zip(ready, counts).filter { $1 == counts.min() }.map(\.0)
    }

    /// Whether a member that more of the others can reach is ready to lead the server.
    func hasFitter(than member: String, for server: String) -> Bool {
        let count = complainers(of: member).count
        return count > 0 && fittest(for: server).contains { complainers(of: $0.name).count < count }
    }

    /// The leaders' keys and the places in lines that hang on a lease.
    func serverKeys(on lease: Int) -> [(key: String, server: String)] {
        let led = entries(under: Key.leader("")).filter { $0.entry.lease == lease }.map {
            (Key.leader($0.name), $0.name)
        }
        let places = entries(under: Key.slots).filter { $0.entry.lease == lease }.map { name, _ in
            (Key.slots + name, String(decoding: name.utf8.drop { $0 != UInt8(ascii: "/") }.dropFirst(), as: UTF8.self))
        }
        return led + places
    }

    enum Key {
        static let members = "members/"
        static let slots = "slots/"

        static func leader(_ server: String) -> String { "leaders/" + server }
        /// Names the member that is to lead, until it does.
        static func move(_ server: String) -> String { "moves/" + server }
        /// When logins may be tried again, in Unix milliseconds. It has no lease, so it outlasts every member.
        static func pause(_ server: String) -> String { "pauses/" + server }

        /// Those who have or want a session slot stand in line here, in the order of their keys' creation.
        static func line(for claim: SlotClaim) -> String {
            slots + Base64.encodeURLSafe(Array(Digest.sha256(Array(claim.key.utf8)).prefix(12))) + "/"
        }
    }
}

struct MemberRecord {
    let name: String
    let entry: Records.Entry

    var version: String? { entry.value["version"]?.string }
    /// The servers that it would lead.
    var ready: [String] { entry.value["ready"]?.array?.compactMap(\.string) ?? [] }
    var cannotReach: [String] { entry.value["cannotReach"]?.array?.compactMap(\.string) ?? [] }

    /// `digests` has an object of keys and keyed digests for each shared server.
    static func value(ready: [String], digests: JSONObject, cannotReach: [String]) -> JSON {
        [
            "version": .string(Product.version), "ready": JSON(ready), "settings": .object(digests),
            "cannotReach": JSON(cannotReach),
        ]
    }

    /// The keys of a server in which this member differs from those digests.
    func differences(in server: String, from own: JSONObject) -> [String] {
        guard let its = entry.value["settings"]?[server]?.object else { return [] }
        return (own.members + its.members).map(\.key).withoutRepeats.filter { own[$0] != its[$0] }.sorted()
    }
}

struct LeaderRecord: Equatable {
    let member: String
    let lease: Int
    /// Names this term of leadership. Members show it when they connect.
    let revision: Int
    /// The last leader and its revision, if it has saved the session for this one.
    let predecessor: String?
    let predecessorsRevision: Int

    init(_ entry: Records.Entry) {
        (member, lease, revision) = (entry.value["member"]?.string ?? "", entry.lease, entry.revision)
        (predecessor, predecessorsRevision) = (entry.value["from"]?.string, entry.value["fromRevision"]?.int ?? 0)
    }

    static func value(member: String, after old: LeaderRecord? = nil) -> JSON {
        let name = JSONObject("member", .string(member))
        return .object(old.map { name + ["from": .string($0.member), "fromRevision": JSON($0.revision)] } ?? name)
    }
}

/// Changes that etcd makes all at once, and only if some keys are still as they were read.
struct Transaction {
    enum Change {
        case put(String, JSON, lease: Int)
        case delete(String)
    }

    var unchanged: [String]
    var changes: [Change]

    init(if unchanged: String..., then changes: [Change]) { (self.unchanged, self.changes) = (unchanged, changes) }

    /// The last answer, either way, is the whole range.
    func request(since records: Records, prefix: String) -> JSON {
        func key(_ name: String) -> JSON { Self.encode(Array((prefix + name).utf8)) }
        let tests = unchanged.map { name -> JSON in
            ["key": key(name), "target": "MOD", "result": "EQUAL", "mod_revision": "\(records[name]?.revision ?? 0)"]
        }
        let steps = changes.map { change -> JSON in
            switch change {
            case .put(let name, let value, let lease):
                ["request_put": ["key": key(name), "value": Self.encode(value.bytes), "lease": "\(lease)"]]
            case .delete(let name): ["request_delete_range": ["key": key(name)]]
            }
        }
        let read: JSON = ["request_range": Self.range(under: prefix)]
        return ["compare": .array(tests), "success": .array(steps + [read]), "failure": [read]]
    }

    /// A prefix ends in a slash, and "0" is the byte after that.
    static func range(under prefix: String) -> JSON {
        ["key": encode(Array(prefix.utf8)), "range_end": encode(Array((prefix.dropLast() + "0").utf8))]
    }

    private static func encode(_ bytes: [UInt8]) -> JSON { .string(Base64.encode(bytes)) }
}
