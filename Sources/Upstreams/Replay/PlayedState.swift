import ProxyProtocol
import UpstreamAPI

/// The state that the lines played so far add up to: the snapshot for a feed that joins now. Topics are the catalog's.
struct PlayedState {
    private let catalog: Catalog
    private let commandField: Int?
    private let keyField: Int?
    /// In MERGE, by topic. These change in place.
    private var merged: [SparseRow?]
    /// By topic and then by key. DISTINCT has the events of the recorded snapshot. These never change.
    private var rows: [Int: OrderedTable<SparseRow>] = [:]
    private var present: [Int: [ExactString: PresenceChange]] = [:]
    private var oldEvents = 0
    /// About how much memory the rows take.
    private(set) var size = 0
    private var sizes: [Int: Int] = [:]

    init(_ catalog: Catalog) {
        self.catalog = catalog
        (keyField, commandField) = (catalog.fields.position(of: "key"), catalog.fields.position(of: "command"))
        merged = Array(repeating: nil, count: catalog.topics.count)
    }

    func members(of topic: Int) -> [PresenceChange] { present[topic]?.values.sorted { $0.key < $1.key } ?? [] }

    func hasRows(_ topic: Int) -> Bool { rows[topic]?.count ?? 0 > 0 }

    func snapshot(of topic: Int) -> AnyIterator<SparseRow> {
        merged[topic].map { AnyIterator([$0.copy].makeIterator()) } ?? AnyIterator(rows[topic]?.values ?? .init())
    }

    /// Frees a little of a state that is of no more use. Returns whether any is left.
    mutating func dismantle() -> Bool {
        merged.removeLast(min(merged.count, 256))
        guard let topic = rows.keys.first else { return !merged.isEmpty }
        if rows[topic]?.dismantle() == false { rows[topic] = nil }
        return true
    }

    /// An update in COMMAND is given the fields of its row that it lacks.
    mutating func apply(_ entry: Entry, to topic: Int) {
        switch entry {
        case .update(let values, let isSnapshot):
            switch catalog.topics[topic].mode {
            case .merge: merge(values, into: topic)
            case .command: command(values, of: topic)
            case .distinct where isSnapshot:
                oldEvents += 1
                store(SparseRow(values), as: ExactString(String(oldEvents)), of: topic)
            default: break
            }
        case .snapshotClear:
            size -= (merged[topic].take()?.footprint ?? 0) + (sizes.removeValue(forKey: topic) ?? 0)
            (rows[topic], present[topic]) = (nil, nil)
        case .presence(var change):
            let hasLeft = change.action == .leave
            change.action = .present
            present[topic, default: [:]][change.key] = hasLeft ? nil : change
        case .snapshotEnd, .message, .gap, .flow, .ignored: break
        }
    }

    private mutating func merge(_ values: LineValues, into topic: Int) {
        size -= merged[topic]?.footprint ?? 0
        if merged[topic]?.merge(values) == nil { merged[topic] = SparseRow(valuesOf: values) }
        size += merged[topic]?.footprint ?? 0
    }

    private mutating func command(_ values: LineValues, of topic: Int) {
        guard let commandField, let key = values.text(keyField).map({ ExactString($0) }) else { return }
        let command = values.text(commandField)
        guard command != "DELETE" else { return store(nil, as: key, of: topic) }
        rows[topic]?[key]?.complete(values)
        // A snapshot has only additions.
        values.give(commandField)
        values.row.set(commandField, to: "ADD")
        store(SparseRow(valuesOf: values), as: key, of: topic)
        values.row.set(commandField, to: command)
    }

    private mutating func store(_ row: SparseRow?, as key: ExactString, of topic: Int) {
        let change = Self.size(of: row) - Self.size(of: rows[topic]?[key])
        rows[topic, default: OrderedTable()][key] = row
        sizes[topic, default: 0] += change
        size += change
    }

    private static func size(of row: SparseRow?) -> Int { row.map { 200 + $0.footprint } ?? 0 }
}
