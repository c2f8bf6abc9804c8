import ProxyProtocol

/// One `[streams.NAME]`, and all that its readers have been told, which must agree.
final class StreamModel {
    /// An event, and the table that a reader has after it.
    struct Entry: Equatable {
        let content: [JSON?]
        let table: [String: Int]
    }

    /// What the app behind a consumer's name knows of its acks, by the numbers of the events.
    final class Consumer {
        let name: String
        var lastSent: Int?
        var lastAnswered = 0

        init(name: String) { self.name = name }
    }

    let name: String
    /// An ordinary subscription that the stream covers.
    let wish: Wish
    let consumers = ["first", "second"].map(Consumer.init)
    var entries: [String: Entry] = [:]
    /// The events that consumers have been given, by number.
    var durable: [Int: (cursor: String, needsAck: Bool)] = [:]
    private let retention: JSONObject

    init(name: String, account: Account, kind: Topic.Kind, dice: Dice) {
        self.name = name
        // The item m4 may lack a snapshot, and so a state.
        let offered = account.server.topics.filter { $0.kind == kind && $0.name != "m4" }.map(\.name)
        let names = dice.some(of: offered)
        wish = Wish(plain: kind, of: kind == .channel ? [names[0]] : names, at: account)
        retention = dice.pick([[:], [:], ["keepSize": "64KiB"], ["keepFor": "4s"], ["keepFor": "20s"]])
    }

    var mayExpire: Bool { !retention.members.isEmpty }
    var settings: JSONObject { wish.request + retention }
}
