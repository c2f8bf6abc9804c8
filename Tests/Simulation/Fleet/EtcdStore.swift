import Codecs
import ProxyProtocol
import UpstreamAPI

/// etcd's keys and leases, in the JSON of its gateway: bytes are base64, numbers are strings, and zeros are left out.
final class EtcdStore {
    struct Refusal: Error {
        let status: Int
        let code: Int
        let message: String

        static let noLease = Refusal(status: 404, code: 5, message: "requested lease not found")

        var json: JSON { ["error": "etcdserver: \(message)", "message": "etcdserver: \(message)", "code": JSON(code)] }
    }

    private struct Entry {
        var value: String
        var lease: Int
        var created: Int
        var modified: Int
        var version: Int
    }

    private struct Lease {
        let owner: Machine
        let seconds: Int
        var expiry: Int
    }

    /// Gets the keys that a revision has changed, with their events.
    var onChange: ([(key: String, event: JSON)]) -> Void = { _ in }
    private let world: World
    private let clock: MachineClock
    private var entries: [String: Entry] = [:]
    private var leases: [Int: Lease] = [:]
    private var revision = 1
    private var changes: [(key: String, event: JSON)] = []

    init(world: World) { (self.world, clock) = (world, MachineClock(dice: world.dice)) }

    var header: JSONObject {
        ["header": ["cluster_id": "41", "member_id": "14", "revision": "\(revision)", "raft_term": "2"]]
    }

    func has(_ key: String) -> Bool { entries[key] != nil }

    /// The machine whose lease the key is under.
    func holder(of key: String) -> Machine? { entries[key].flatMap { leases[$0.lease]?.owner } }

    static func text(_ base64: JSON?) -> String { base64?.string.flatMap { Base64.decode($0) }?.text ?? "" }

    static func range(_ request: JSON, covers key: String) -> Bool {
        let (start, end) = (text(request["key"]), text(request["range_end"]))
        return end.isEmpty ? key == start : start <= key && key < end
    }

    private static func number(_ value: JSON?) -> Int { value?.int ?? value?.string.flatMap { Int($0) } ?? 0 }

    // MARK: Leases

    func grant(_ request: JSON, to machine: Machine) throws(Refusal) -> JSONObject {
        let (id, seconds) = (Self.number(request["ID"]), max(Self.number(request["TTL"]), 2))
        world.require(id != 0, .etcdProtocol, "a lease without an ID of the member's choice: \(request)")
        guard leases[id] == nil else { throw Refusal(status: 412, code: 9, message: "lease already exists") }
        leases[id] = Lease(owner: machine, seconds: seconds, expiry: time(after: seconds))
        return header + ["ID": "\(id)", "TTL": "\(seconds)"]
    }

    func keepAlive(_ request: JSON) -> JSONObject {
        let id = Self.number(request["ID"])
        guard let lease = leases[id], lease.expiry > world.now else {
            return ["result": .object(header + ["ID": "\(id)"])]
        }
        leases[id]?.expiry = time(after: lease.seconds)
        return ["result": .object(header + ["ID": "\(id)", "TTL": "\(lease.seconds)"])]
    }

    func revoke(_ request: JSON) throws(Refusal) -> JSONObject {
        guard leases[Self.number(request["ID"])] != nil else { throw .noLease }
        end(lease: Self.number(request["ID"]))
        return header
    }

    func expireLeases() {
        for id in leases.filter({ $0.value.expiry <= world.now }).keys.sorted() {
            world.trace("etcd: lease \(id) expires")
            world.count("expired lease")
            end(lease: id)
        }
    }

    /// A newly elected node does not know how old they are.
    func restartLeases() {
        for (id, lease) in leases { leases[id]?.expiry = time(after: lease.seconds + 1) }
    }

    private func time(after seconds: Int) -> Int { clock.time(of: clock.reading(at: world.now) + .seconds(seconds)) }

    private func end(lease id: Int) {
        _ = delete { entries[$0]?.lease == id }
        leases[id] = nil
        commit()
    }

    // MARK: Keys

    func range(_ request: JSON) -> JSONObject {
        world.require(request["serializable"]?.bool != true, .etcdProtocol, "a read that may be stale: \(request)")
        let found = entries.keys.filter { Self.range(request, covers: $0) }.sorted().map(json)
        return header + (found.isEmpty ? [:] : ["kvs": .array(found), "count": "\(found.count)"])
    }

    func transact(_ request: JSON) throws(Refusal) -> JSONObject {
        for branch in ["success", "failure"] { try checkKeys(of: request[branch]?.array ?? []) }
        let holds = (request["compare"]?.array ?? []).allSatisfy { compare in
            let isModelled = compare["target"] == "MOD" && compare["result"] ?? "EQUAL" == "EQUAL"
            world.require(isModelled, .etcdProtocol, "the comparison \(compare)")
            return entries[Self.text(compare["key"])]?.modified ?? 0 == Self.number(compare["mod_revision"])
        }
        let operations = request[holds ? "success" : "failure"]?.array ?? []
        let named = operations.map { Self.number($0["request_put"]?["lease"]) }
        guard named.allSatisfy({ $0 == 0 || leases[$0] != nil }) else { throw .noLease }
        let responses = operations.map(perform)
        commit()
        return header + (holds ? ["succeeded": true] : [:])
            + (responses.isEmpty ? [:] : ["responses": .array(responses)])
    }

    private func checkKeys(of operations: [JSON]) throws(Refusal) {
        let puts = operations.compactMap { $0["request_put"] }
        for put in puts { world.requireNoSecret(in: Array((Self.text(put["key"]) + Self.text(put["value"])).utf8)) }
        let keys = puts.map { Self.text($0["key"]) }
        let deletes = operations.compactMap { $0["request_delete_range"] }
        guard Set(keys).count == keys.count,
            !keys.contains(where: { key in deletes.contains { Self.range($0, covers: key) } })
        else { throw Refusal(status: 400, code: 3, message: "duplicate key given in txn request") }
    }

    private func perform(_ operation: JSON) -> JSON {
        if let request = operation["request_range"] { return ["response_range": .object(range(request))] }
        if let request = operation["request_delete_range"] {
            let count = delete { Self.range(request, covers: $0) }
            return ["response_delete_range": .object(header + (count == 0 ? [:] : ["deleted": "\(count)"]))]
        }
        let request = operation["request_put"]
        let key = Self.text(request?["key"])
        world.require(!key.isEmpty, .etcdProtocol, "the operation \(operation)")
        if changes.isEmpty { revision += 1 }
        entries[key] = Entry(
            value: request?["value"]?.string ?? "", lease: Self.number(request?["lease"]),
            created: entries[key]?.created ?? revision, modified: revision, version: (entries[key]?.version ?? 0) + 1)
        world.trace(
            "etcd: \(revision) puts \(key) = \(Self.text(request?["value"])) for \(holder(of: key)?.host ?? "ever")")
        changes.append((key, ["kv": json(of: key)]))
        return ["response_put": .object(header)]
    }

    private func delete(where isChosen: (String) -> Bool) -> Int {
        let keys = entries.keys.filter(isChosen).sorted()
        for key in keys {
            if changes.isEmpty { revision += 1 }
            world.trace("etcd: \(revision) deletes \(key)")
            entries[key] = nil
            changes.append((key, ["type": "DELETE", "kv": json(of: key)]))
        }
        return keys.count
    }

    private func commit() {
        if !changes.isEmpty { onChange(exchange(&changes, with: [])) }
    }

    private func json(of key: String) -> JSON {
        let entry = entries[key]
        var json: JSONObject = ["key": JSON(Base64.encode(Array(key.utf8)))]
        let numbers = [
            ("create_revision", entry?.created), ("mod_revision", entry?.modified ?? revision),
            ("version", entry?.version), ("lease", entry?.lease),
        ]
        for case (let name, let number?) in numbers where number != 0 { json[name] = "\(number)" }
        if let value = entry?.value, !value.isEmpty { json["value"] = JSON(value) }
        return .object(json)
    }
}
