import UpstreamAPI

/// Gives each sequence of each app a name of its own on the server, and numbers its messages.
///
/// The server keeps every name until the session ends, so the names of apps that are done are used again.
struct Sequences {
    /// How the server writes the sequence of unordered messages.
    static let unordered = "*"

    struct Position: Hashable {
        let sequence: String
        let number: Int
    }

    /// What the next process needs so as not to reuse a number, or overtake a message of unknown outcome.
    struct Saved: Codable {
        fileprivate var names: UInt32
        fileprivate var unordered: UInt32
        fileprivate var unsettled: [UnsettledLane]
    }

    fileprivate struct UnsettledLane: Codable {
        let name: String
        let client: ClientID
        let sequence: String
        let issued: UInt32
    }

    /// The most idle sequence names that one app keeps, so that an app which keeps inventing them stays bounded.
    static let keptPerApp = 64

    private struct Lane {
        var user: (client: ClientID, sequence: String)?
        var issued = 0
        /// The highest number with an outcome; all before it are over too.
        var settled = 0
        /// The highest number that will not be sent again, though the server may lack it.
        var givenUp = 0

        mutating func issue() -> Int {
            issued += 1
            return issued
        }
    }

    private var counters: (names: UInt32, unordered: UInt32) = (0, 0)
    private var lanes: [String: Lane] = [:]
    private var names: [ClientID: [String: String]] = [:]
    private var spareNames: [String] = []

    var saved: Saved {
        let unsettled = lanes.sorted { $0.key < $1.key }.compactMap { name, lane -> UnsettledLane? in
            guard lane.settled < lane.issued, let (client, sequence) = lane.user else { return nil }
            return UnsettledLane(name: name, client: client, sequence: sequence, issued: UInt32(clamping: lane.issued))
        }
        return Saved(names: counters.names, unordered: counters.unordered, unsettled: unsettled)
    }

    mutating func takeOver(_ saved: Saved) {
        counters = (saved.names, saved.unordered)
        for lane in saved.unsettled {
            lanes[lane.name] = Lane(
                user: (lane.client, lane.sequence), issued: Int(lane.issued), givenUp: Int(lane.issued))
            names[lane.client, default: [:]][lane.sequence] = lane.name
        }
    }

    var namesInUse: Int { lanes.count - spareNames.count }

    func count(of client: ClientID) -> Int { names[client]?.count ?? 0 }

    /// A nil sequence is unordered.
    mutating func next(in sequence: String?, of client: ClientID) -> Position {
        guard let sequence else {
            counters.unordered &+= 1
            return Position(sequence: Self.unordered, number: Int(counters.unordered))
        }
        let name = names[client]?[sequence] ?? assignName(to: sequence, of: client)
        return Position(sequence: name, number: lanes[name]?.issue() ?? 1)
    }

    private mutating func assignName(to sequence: String, of client: ClientID) -> String {
        let name = spareNames.popLast() ?? newName()
        names[client, default: [:]][sequence] = name
        lanes[name, default: Lane()].user = (client, sequence)
        return name
    }

    mutating func settled(_ position: Position) {
        guard let index = lanes.index(forKey: position.sequence) else { return }
        let lane = lanes.values[index]
        lanes.values[index].settled = min(max(lane.settled, position.number), lane.issued)
        guard position.number == lane.issued, let user = lane.user, count(of: user.client) > Self.keptPerApp else {
            return
        }
        names[user.client]?[user.sequence] = nil
        spare(position.sequence)
    }

    mutating func gaveUp(_ position: Position) {
        guard let lane = lanes[position.sequence] else { return }
        lanes[position.sequence]?.givenUp = max(lane.givenUp, position.number)
    }

    func followsHole(_ position: Position) -> Bool {
        lanes[position.sequence].map { $0.givenUp == position.number - 1 && $0.settled < $0.givenUp } ?? false
    }

    /// The server will never see this number, and would make the next message wait for it. If nothing else is under
    /// way in the sequence, it moves to another name.
    mutating func skipped(_ position: Position) {
        guard let lane = lanes[position.sequence], lane.issued == position.number, lane.settled == position.number - 1
        else { return }
        lanes[position.sequence] = nil
        if let user = lane.user { names[user.client]?[user.sequence] = nil }
    }

    /// A name with a message of unknown outcome is not passed on, since that message could hold up the next app's.
    mutating func release(_ client: ClientID) {
        for name in (names.removeValue(forKey: client) ?? [:]).values.sorted() {
            if let lane = lanes[name], lane.settled == lane.issued {
                spare(name)
            } else {
                lanes[name] = nil
            }
        }
    }

    private mutating func spare(_ name: String) {
        lanes[name]?.user = nil
        spareNames.append(name)
    }

    private mutating func newName() -> String {
        counters.names &+= 1
        return "rtproxy_\(counters.names)"
    }
}
