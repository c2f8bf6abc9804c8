import ProxyProtocol

/// What one `subscribe` asks for.
struct Wish {
    let account: Account
    let kind: Topic.Kind
    var names: [String]
    var fields: [String] = []
    var secondLevelFields: [String] = []
    var wantsSnapshot = false
    var rate: Int?
    var bufferSize: JSON?
    var isUnfiltered = false
    var isChangedOnly = false
    var disconnectsOnOverflow = false
    var messageName: String?
    var wantsPresence = false
    var rewind: Int?

    init(account: Account, kind: Topic.Kind, dice: Dice) {
        self.account = account
        self.kind = kind
        let offered = account.server.topics.filter { $0.kind == kind || (kind == .raw && $0.name == "d1") }
        names = dice.some(of: offered.map(\.name))
        disconnectsOnOverflow = dice.chance(3)
        switch kind {
        case .channel:
            names = [names[0]]
            messageName = dice.chance(20) ? "tick" : nil
            wantsPresence = names[0].hasPrefix("prs:") && dice.chance(70)
            rewind = dice.chance(20) ? dice.roll(1...5) : nil
            if dice.chance(3) { names = ["bad"] }
            return
        case .merge: fields = dice.some(of: ["n", "a", "b", "c"])
        case .distinct, .raw: fields = ["n"] + (dice.chance(50) ? ["a", "b"] : dice.some(of: ["a", "b", "c"]))
        case .command:
            fields = dice.shuffled(["key", "command", "n"] + (dice.chance(50) ? ["a"] : []))
            secondLevelFields = dice.chance(35) ? dice.some(of: ["b", "c"]) : []
        }
        wantsSnapshot = kind != .raw && dice.chance(kind == .distinct ? 40 : 85)
        rate = kind != .raw && dice.chance(25) ? dice.pick([1, 2, 10]) : nil
        if kind == .merge, rate == 10, dice.chance(50) { bufferSize = dice.pick([10, "unlimited"]) }
        isUnfiltered = kind != .raw && rate == nil && dice.chance(25)
        isChangedOnly = dice.chance(15)
        if dice.chance(4) { names.append("bad-\(kind)") }
        if dice.chance(3) { fields.append("bad") }
    }

    /// Every event and every field.
    init(plain kind: Topic.Kind, of names: [String], at account: Account) {
        (self.account, self.kind, self.names) = (account, kind, names)
        if kind != .channel { fields = (kind == .command ? ["key", "command"] : []) + ["n", "a", "b", "c"] }
        wantsSnapshot = kind == .merge || kind == .command
    }

    var topics: [Topic] { names.compactMap(account.server.topic) }
    /// A second level can reach any item.
    var need: Need { Need(account: account, grant: "subscribe", names: secondLevelFields.isEmpty ? names : nil) }
    var isBad: Bool { (names + fields).contains { $0.hasPrefix("bad") } || (isUnfiltered && hasCappedItem) }
    var hasCappedItem: Bool { topics.contains { $0.frequencyCap != nil } }
    /// Events may wait in the app's buffer although it reads at once.
    var holdsEventsBack: Bool { (kind == .distinct && rate != nil) || bufferSize != nil || rewind != nil }

    var request: JSONObject {
        var request: JSONObject = ["server": JSON(account.name)]
        if disconnectsOnOverflow { request["onOverflow"] = "disconnect" }
        guard kind != .channel else {
            request["names"] = messageName.map { JSON([$0]) }
            request["rewind"] = rewind.map { JSON($0) }
            return request + ["channel": JSON(names[0]), "presence": JSON(wantsPresence)]
        }
        request["mode"] = JSON(String(describing: kind))
        request["maxFrequency"] = isUnfiltered ? "unfiltered" : rate.map { JSON($0) }
        request["bufferSize"] = bufferSize
        if kind != .raw { request["snapshot"] = JSON(wantsSnapshot) }
        if isChangedOnly { request["changedOnly"] = true }
        if !secondLevelFields.isEmpty { request["secondLevelFields"] = JSON(secondLevelFields) }
        return request + ["items": JSON(names), "fields": JSON(fields)]
    }
}

/// Where an app stopped reading a stream, and what it knew then.
struct Bookmark {
    let cursor: String
    let tracks: [any Track]
    let isOwedSnapshot: Bool
}
