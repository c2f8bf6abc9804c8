import ProxyProtocol
import UpstreamAPI

/// The state that the lines played so far add up to: the snapshot for a feed that joins now.
struct PlayedState {
    typealias Values = [ExactString: String?]

    private let mode: SubscriptionMode?
    /// By item and then by key. A MERGE item has one row, and DISTINCT the events of the recorded snapshot.
    private var rows: [ExactString: OrderedTable<Values>] = [:]
    private var present: [ExactString: PresenceChange] = [:]
    private var updates = 0
    /// About how much memory the rows take.
    private(set) var size = 0
    private var sizes: [ExactString: Int] = [:]

    init(_ subject: Recording.Subject) {
        if case .table(let mode, _, _) = subject { self.mode = mode } else { mode = nil }
    }

    var members: [PresenceChange] { present.values.sorted { $0.key < $1.key } }

    func snapshot(of item: ExactString) -> OrderedTable<Values>.Snapshot { rows[item]?.values ?? .init() }

    /// Frees a little of a state that is of no more use. Returns whether any is left.
    mutating func dismantle() -> Bool {
        guard let item = rows.keys.first else { return false }
        if rows[item]?.dismantle() == false { rows[item] = nil }
        return true
    }

    mutating func apply(_ entry: Recording.Entry) {
        switch entry {
        case .update(let item, let values, let isSnapshot): update(item, values, isSnapshot: isSnapshot)
        case .snapshotClear(let item):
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

    private mutating func update(_ item: ExactString, _ values: Values, isSnapshot: Bool) {
        updates += 1
        var (key, values) = (ExactString(""), values)
        switch mode {
        case .merge: break
        case .distinct where isSnapshot: key = ExactString(String(updates))
        case .command:
            key = ExactString((values["key"] ?? nil) ?? "")
            guard values.updateValue("ADD", forKey: "command") != "DELETE" else { return store(nil, as: key, of: item) }
        default: return
        }
        store(rows[item]?[key]?.merging(values) { $1 } ?? values, as: key, of: item)
    }

    private mutating func store(_ values: Values?, as key: ExactString, of item: ExactString) {
        let change = Self.size(of: values) - Self.size(of: rows[item]?[key])
        rows[item, default: OrderedTable()][key] = values
        sizes[item, default: 0] += change
        size += change
    }

    private static func size(of values: Values?) -> Int {
        values?.values.reduce(200) { $0 + 100 + ($1?.utf8.count ?? 0) } ?? 0
    }
}
