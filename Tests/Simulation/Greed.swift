import ProxyProtocol

/// An app that takes all it can of one kind of thing. The model makes no allowance for it, so the other apps must see
/// nothing of it.
struct Greed {
    private enum Kind: CaseIterable {
        case gets, statuses, subscriptions, pacedSubscriptions, fieldLists, unreadSnapshots, openRequests
    }

    let scenario: Scenario
    private var dice: Dice { scenario.dice }

    func strike(until end: Int) {
        let (kind, world) = (dice.pick(Kind.allCases), scenario.world)
        guard
            let app = scenario.site.connectApp(isPrompt: kind != .unreadSnapshots && dice.chance(50), isGreedy: true)
        else { return }
        world.count("greed: \(kind)")
        if kind == .unreadSnapshots { app.stalledUntil = end }
        let wish = scenario.randomWish()
        for _ in 0..<([.fieldLists: 30, .openRequests: 2100][kind] ?? 330) { app.write(request(kind, like: wish)) }
        world.after(min(end - world.now, 9000), app.die)
    }

    private func request(_ kind: Kind, like wish: Wish) -> JSONObject {
        var wish = wish
        switch kind {
        case .statuses: return ["op": "status"]
        case .openRequests: return ["op": "ping", "server": JSON(wish.account.name)]
        case .gets: return ["op": "get"] + wish.request
        case .subscriptions: break
        case .pacedSubscriptions: wish.rate = 1
        case .fieldLists: wish = Wish(account: wish.account, kind: wish.kind, dice: dice)
        case .unreadSnapshots: (wish.wantsSnapshot, wish.rewind) = (true, 5)
        }
        return ["op": "subscribe"] + wish.request
    }
}
