import ProxyProtocol

/// Feeds can share an upstream subscription only if this is equal.
struct PackKind: Equatable {
    private let options: JSONObject
    private let namespace: String
    private let hasSnapshot: Bool
    private let tag: Int

    /// Nil for a feed that could lose an update in a change of subscription: unfiltered MERGE, whose apps count on
    /// every update, and a feed whose updates the server may be holding back, in a buffer or for want of a snapshot.
    init?(_ feed: Feed) {
        guard let table = feed.table, !feed.staysAlone, table.mode == .merge, table.frequency != .unfiltered,
            table.items.list != nil, table.fields.list != nil, table.hasSnapshot || table.frequency.rate >= 1,
            feed.scope.bufferSize ?? 1 <= 1 || table.frequency == .unlimited
        else { return nil }
        (options, namespace) = (feed.scope.options, feed.scope.namespace)
        (hasSnapshot, tag) = (table.hasSnapshot, feed.packTag)
    }
}

extension Array {
    /// The groups and their members keep the order of the array.
    func grouped<Key: Equatable>(by key: (Element) -> Key) -> [[Element]] {
        var groups: [[Element]] = []
        for element in self {
            if let index = groups.firstIndex(where: { key($0[0]) == key(element) }) {
                groups[index].append(element)
            } else {
                groups.append([element])
            }
        }
        return groups
    }
}
