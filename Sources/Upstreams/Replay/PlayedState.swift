import ProxyProtocol
import UpstreamAPI

/// The state that the lines played so far add up to: the snapshot for a feed that joins now.
struct PlayedState {
    typealias Values = [ExactString: String?]

    private let mode: SubscriptionMode?
    /// By item and then by key. A MERGE item has one row, and DISTINCT the events of the recorded snapshot.
    private var rows: [ExactString: [ExactString: (order: Int, values: Values)]] = [:]
    private var present: [ExactString: PresenceChange] = [:]
    private var updates = 0

    init(_ subject: Recording.Subject) {
        if case .table(let mode, _, _) = subject { self.mode = mode } else { mode = nil }
    }

    var members: [PresenceChange] { present.values.sorted { $0.key < $1.key } }

    func snapshot(of item: ExactString) -> [Values] {
        rows[item, default: [:]].values.sorted { $0.order < $1.order }.map(\.values)
    }

    mutating func apply(_ entry: Recording.Entry) {
        switch entry {
        case .update(let item, let values, let isSnapshot): update(item, values, isSnapshot: isSnapshot)
        case .snapshotClear(let item): rows[item] = nil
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
            guard values.updateValue("ADD", forKey: "command") != "DELETE" else {
                rows[item]?[key] = nil
                return
            }
        default: return
        }
        rows[item, default: [:]][key, default: (updates, [:])].values.merge(values) { $1 }
    }
}
