import ProxyProtocol
import UpstreamAPI

/// The state that the lines played so far add up to: the snapshot for a feed that joins now.
struct PlayedState {
    private let recording: Recording
    private let mode: SubscriptionMode?
    /// In MERGE, by item. These change in place.
    private var merged: [FieldRow?] = []
    /// By item and then by key. DISTINCT has the events of the recorded snapshot. These never change.
    private var rows: [Int: OrderedTable<FieldRow>] = [:]
    private var present: [ExactString: PresenceChange] = [:]
    private var updates = 0
    /// About how much memory the rows take.
    private(set) var size = 0
    private var sizes: [Int: Int] = [:]

    init(_ recording: Recording) {
        self.recording = recording
        if case .table(let mode, _, _) = recording.subject { self.mode = mode } else { mode = nil }
        if mode == .merge { merged = Array(repeating: nil, count: recording.items.count) }
    }

    var members: [PresenceChange] { present.values.sorted { $0.key < $1.key } }

    /// The fields that have had a value are marked as changed.
    func snapshot(of item: Int) -> AnyIterator<FieldRow> {
        guard mode == .merge else { return AnyIterator(rows[item]?.values ?? .init()) }
        return AnyIterator(merged[item].map { [FieldRow(copying: $0)] }?.makeIterator() ?? [].makeIterator())
    }

    /// Frees a little of a state that is of no more use. Returns whether any is left.
    mutating func dismantle() -> Bool {
        merged.removeLast(min(merged.count, 256))
        guard let item = rows.keys.first else { return !merged.isEmpty }
        if rows[item]?.dismantle() == false { rows[item] = nil }
        return true
    }

    mutating func apply(_ entry: Recording.Entry) {
        switch entry {
        case .update(let item, let values, let isSnapshot):
            if item >= 0 { update(item, values, isSnapshot: isSnapshot) }
        case .snapshotClear(let item):
            if merged.indices.contains(item) { size -= merged[item].take()?.footprint ?? 0 }
            rows[item] = nil
            size -= sizes.removeValue(forKey: item) ?? 0
        case .presence(var change):
            let hasLeft = change.action == .leave
            change.action = .present
            present[change.key] = hasLeft ? nil : change
        case .presenceClear: present = [:]
        case .snapshotEnd, .message, .gap, .flow, .damaged, .ignored: break
        }
    }

    private mutating func update(_ item: Int, _ values: FieldRow, isSnapshot: Bool) {
        updates += 1
        switch mode {
        case .merge:
            size -= merged[item]?.footprint ?? 0
            let row = merged[item] ?? FieldRow(fieldCount: values.fieldCount)
            for field in 0..<row.fieldCount where values.isChanged(field) {
                row.set(field, from: values, field)
                row.mark(field)
            }
            (merged[item], size) = (row, size + row.footprint)
        case .distinct where isSnapshot: store(values, as: ExactString(String(updates)), of: item)
        case .command:
            guard let keyField = recording.keyField, let commandField = recording.commandField else { return }
            let key = ExactString(values.text(keyField) ?? "")
            guard values.text(commandField) != "DELETE" else { return store(nil, as: key, of: item) }
            let earlier = rows[item]?[key] ?? values
            let row = FieldRow(fieldCount: values.fieldCount) { (values.isChanged($0) ? values : earlier).value($0) }
            row.set(commandField, to: "ADD")
            store(row, as: key, of: item)
        default: break
        }
    }

    private mutating func store(_ values: FieldRow?, as key: ExactString, of item: Int) {
        let change = Self.size(of: values) - Self.size(of: rows[item]?[key])
        rows[item, default: OrderedTable()][key] = values
        sizes[item, default: 0] += change
        size += change
    }

    private static func size(of values: FieldRow?) -> Int { values.map { 200 + $0.footprint } ?? 0 }
}
