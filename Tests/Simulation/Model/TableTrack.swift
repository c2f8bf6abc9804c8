import ProxyProtocol

/// A COMMAND item, of one level or two: the app's rows are the topic's.
struct TableTrack: Track {
    private struct Row {
        var values: [String?]
        var number: Int
        /// The earliest state of the key's own item that the second level can stand for.
        var detail = 0
    }

    let topic: Topic
    private var rows: [String: Row] = [:]
    private var hasWholeSnapshot = false
    /// After a gap the table must be cleared before it is used again.
    private var isAfterGap = false
    private var liveFrom: Int?
    private var keysInError: Set<String> = []

    init(topic: Topic) { self.topic = topic }

    mutating func turnedLive() { liveFrom = liveFrom ?? topic.latest }
    mutating func readGap(isCounted: Bool, in subscription: SubscriptionModel) { isAfterGap = true }

    mutating func read(_ event: String, _ line: JSON, in subscription: SubscriptionModel) {
        switch event {
        case "snapshot-clear": (rows, isAfterGap) = ([:], false)
        case "snapshot-end": hasWholeSnapshot = true
        case "row-error":
            keysInError.insert(line["key"]?.string ?? "")
            let isRevoked = subscription.wish.account.server.topic(line["key"]?.string ?? "")?.wasRevoked == true
            let isLimited = subscription.wish.account.feedLimit != nil || line["error"]?["code"] == "session_limit"
            subscription.require(isRevoked || isLimited, .asIfAlone, "a row's error")
        default: readUpdate(line, in: subscription)
        }
    }

    private mutating func readUpdate(_ line: JSON, in subscription: SubscriptionModel) {
        let (wish, key, command) = (subscription.wish, line["key"]?.string ?? "", line["command"]?.string)
        guard command != "DELETE" else {
            let wasKnown = rows.removeValue(forKey: key) != nil
            return subscription.require(wasKnown || !hasWholeSnapshot, .inOrder, "an unknown row is deleted")
        }
        let known = rows[key]
        subscription.require(command == (known == nil ? "ADD" : "UPDATE"), .asIfAlone, "the wrong command")
        let values = subscription.values(after: line, from: known?.values)
        guard let position = wish.fields.firstIndex(of: "n"), let number = values[position].flatMap({ Int($0) }),
            number <= topic.latest, topic.events[number]["key"] == key,
            zip(wish.fields, values).allSatisfy({ $1 == ($0 == "command" ? command : topic.events[number][$0]) })
        else { return subscription.require(false, .asIfAlone, "the row never had these values") }
        let oldest = subscription.oldestShowable(of: topic)
        subscription.require(
            number >= oldest || topic.row(key, at: oldest) == number, .oldDataSaysSo, "a lost session's row is live")
        var row = Row(values: values, number: number)
        if let known {
            let next = topic.events[(known.number + 1)...].firstIndex { $0["key"] == key }
            let staysPut = number == known.number && !wish.secondLevelFields.isEmpty
            let follows = wish.rate == nil && !isAfterGap ? number == next || staysPut : number >= known.number
            subscription.require(follows, .inOrder, "version \(number) of the row follows \(known.number)")
            // A row that came back has a new second level, perhaps from a feed of a lower frequency.
            let cameBack = topic.events[known.number..<max(known.number, number)].contains {
                $0["key"] == key && $0["command"] == "DELETE"
            }
            row.detail = cameBack ? 0 : known.detail
        }
        let detail = Array(values.dropFirst(wish.fields.count))
        if detail.contains(where: { $0 != nil }), let item = wish.account.server.topic(key) {
            let found = item.firstState(from: row.detail, with: detail, of: wish.secondLevelFields)
            subscription.require(found != nil, .inOrder, "no state of \(key) from \(row.detail) on has these values")
            row.detail = found ?? 0
        }
        rows[key] = row
    }

    func arrears(at time: Int, excusingGaps: Bool, in subscription: SubscriptionModel) -> String? {
        let (wish, due) = (subscription.wish, topic.latest(at: time))
        if wish.wantsSnapshot, !hasWholeSnapshot { return "no snapshot-end" }
        for key in Topic.keys {
            let versions = (due...topic.latest).map { topic.row(key, at: $0) }
            guard let row = rows[key] else {
                // Without a snapshot, a row is known only once it changes.
                let isUnseen = !hasWholeSnapshot && versions[0] ?? 0 <= liveFrom ?? .max
                if !versions.contains(nil), !isUnseen { return "row \(key) is missing" }
                continue
            }
            guard versions.contains(row.number) else { return "row \(key) is at \(row.number), not \(versions)" }
            guard let item = wish.account.server.topic(key), !keysInError.contains(key),
                topic.row(key, at: due) == row.number
            else { continue }
            let detail = Array(row.values.dropFirst(wish.fields.count))
            if item.firstState(from: item.latest(at: time), with: detail, of: wish.secondLevelFields) == nil {
                return "row \(key) has the second level \(detail)"
            }
        }
        return nil
    }
}
