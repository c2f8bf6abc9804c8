import ProxyProtocol

/// An item or a channel, with all that ever happened to it: the truth that apps' views are held against.
final class Topic {
    enum Kind { case merge, distinct, raw, command, channel }

    /// Its position in `events` is its number, which it also carries in the field `n`.
    struct Event {
        var time = 0
        var values: [String: String] = [:]
        /// Whether the server has sent it other than in a snapshot.
        var wasSentLive = false

        subscript(field: String) -> String? { values[field] }
        func values(of fields: [String]) -> [String?] { fields.map { values[$0] } }
    }

    struct Member: Equatable {
        var data: String
        var serial: Int
        /// The Ably presence message of a member that the daemon has entered.
        var message: JSONObject?
    }

    /// The keys of COMMAND tables, which are MERGE items too.
    static let keys = ["m1", "m2", "m3"]
    /// The most events in a DISTINCT snapshot.
    static let snapshotLength = 10
    private static let awkward: [String?] = [nil, "", "#", "$", "^2", "a|b,c", "100% é\r\n\u{2028}\"", "plain"]

    let name: String
    let kind: Kind
    private(set) var events = [Event(values: ["n": "0"])]
    /// By name, followed by `@` and the connection if the daemon has entered it.
    var members: [String: Member] = [:]
    var rowKeys = Topic.keys
    /// The wall times at which the daemon received something of this topic.
    var arrivals: Set<Int> = []
    /// The server has refused subscriptions to it, for whatever reason.
    var wasRevoked = false
    /// The server has dropped an event, or cleared the snapshot.
    var hasHoles = false
    /// A MERGE item without one says nothing until its next event.
    var hasSnapshot = true
    /// The updates a second that the account may have of it. Such an item cannot be had unfiltered.
    var frequencyCap: Double?
    private let world: World
    private var revokedUntil = 0

    init(_ name: String, _ kind: Kind, world: World) {
        self.name = name
        self.kind = kind
        self.world = world
    }

    /// The key in `members` of one that an app is told of.
    static func memberKey(in line: JSON) -> String {
        let (name, connection) = (line["member"]?.string ?? "", line["connectionId"]?.string ?? "other")
        return connection == "other" ? name : "\(name)@\(connection)"
    }

    var latest: Int { events.count - 1 }
    var isRevoked: Bool { revokedUntil > world.now }

    func revoke(until time: Int) { (revokedUntil, wasRevoked) = (max(revokedUntil, time), true) }

    func latest(at time: Int) -> Int { events.lastIndex { $0.time <= time } ?? 0 }
    func markSentLive(_ number: Int) { events[number].wasSentLive = true }

    func append(_ values: [String: String]) {
        events.append(Event(time: world.now, values: values))
        events[latest].values["n"] = String(latest)
        world.trace("\(name) publishes \(values.sorted { $0.key < $1.key }.map { "\($0)=\($1)" }) as \(latest)")
    }

    func appendRandomEvent() {
        let (dice, number) = (world.dice, events.count)
        var values = kind == .merge ? events[latest].values : [:]
        if dice.chance(50) { values["a"] = "a\(number)" }
        if dice.chance(30) { values["b"] = dice.pick(Self.awkward) }
        if dice.chance(30) { values["c"] = "c\(number)" + String(repeating: ".", count: dice.pick([0, 0, 200])) }
        if kind == .channel { values = ["name": dice.pick(["tick", "tock"]), "data": "\(name)-\(number)"] }
        if kind == .command {
            let key = dice.pick(Self.keys)
            values["key"] = key
            values["command"] = row(key, at: latest) == nil ? "ADD" : dice.chance(25) ? "DELETE" : "UPDATE"
            if dice.chance(4) { values = ["command": "CLEAR"] }
        }
        append(values)
    }

    /// The event that gave a COMMAND row its values, if the row exists after event `number`.
    func row(_ key: String, at number: Int) -> Int? {
        let last = events[...number].lastIndex { $0["key"] == key || $0["command"] == "CLEAR" }
        return last.flatMap { ["ADD", "UPDATE"].contains(events[$0]["command"]) ? $0 : nil }
    }

    /// The first state from `number` on that has these values.
    func firstState(from number: Int, with values: [String?], of fields: [String]) -> Int? {
        events[number...].firstIndex { event in fields.indices.allSatisfy { event[fields[$0]] == values[$0] } }
    }
}
