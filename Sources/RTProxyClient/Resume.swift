import ProxyProtocol

/// What a stream must remember to carry on over a new connection, without I/O.
package struct Resume {
    private let original: JSONObject
    private let mode: SubscriptionMode?
    private var itemsWithRows: Set<ExactString> = []
    private var channelWithMembers: String?
    private(set) var cursor: String?

    package init(_ request: JSONObject) {
        original = request["stream"] == nil ? request : StreamTime.pinning(request)
        cursor = request["since"]?.string
        let named = request["mode"]?.string?.trimmed.uppercased() ?? "MERGE"
        mode = request["channel"] == nil && request["stream"] == nil ? SubscriptionMode(rawValue: named) : nil
    }

    private var isSubscription: Bool { original["op"] == "subscribe" }
    private var readsJournal: Bool { original["stream"] != nil }

    /// Only what the application has been handed moves the cursor.
    package mutating func delivered(_ delivery: Delivery) {
        cursor = delivery.cursor ?? cursor
        switch delivery.event {
        case .update(let update) where mode == .command || (readsJournal && update.command != nil):
            itemsWithRows.insert(ExactString(update.item))
        case .presence(let presence): channelWithMembers = presence.channel
        default: break
        }
    }

    /// What the application hears as soon as the connection is lost.
    package var lossNotice: Event { isSubscription ? .subscription(.stale) : .gap(lost: nil, reason: .restart) }

    /// The request for a new connection. It asks for nothing that would bring an old event again.
    package var request: JSONObject {
        guard isSubscription, mode != .merge, mode != .command else { return original }
        var request = original
        request["rewind"] = nil
        request["snapshot"] = nil
        request["since"] = cursor.map(JSON.string)
        return request
    }

    /// What the application hears before the new connection's events. With a cursor, the daemon knows whether
    /// anything is missing and says so itself.
    package mutating func resumed() -> [Event] {
        defer { itemsWithRows = [] }
        let knowsPlace = readsJournal || request["since"] != nil
        var notices: [Event] = isSubscription && !knowsPlace ? [.gap(lost: nil, reason: .restart)] : []
        notices += itemsWithRows.sorted().map { .snapshotClear(item: $0.text) }
        if let channel = (original["presence"] == true ? original["channel"]?.string : nil) ?? channelWithMembers {
            notices.append(.presenceClear(channel: channel))
        }
        return notices
    }
}
