import Codecs

/// One TLCP subscription: snapshots, updates as differences, and each item's buffer under a frequency.
final class LightstreamerTable {
    let number: String
    let items: [Topic]
    /// Equal for tables that could as well be one; nil if changing over might lose an update.
    let mergeKind: String?
    var isDeleted = false
    private(set) var frequency = "unlimited"
    private let mode: String
    private let fields: [String]
    private let session: LightstreamerSession
    private var lastSent: [Int: [String?]] = [:]
    private let bufferSize: Int
    private var held: [Int: [Topic.Event]] = [:]
    private var resting: Set<Int> = []

    init(_ request: [String: String], items: [Topic], fields: [String], session: LightstreamerSession) {
        number = request["LS_subId"] ?? ""
        mode = request["LS_mode"] ?? ""
        let size = request["LS_requested_buffer_size"].flatMap { Int($0) } ?? (mode == "MERGE" ? 1 : 0)
        bufferSize = size == 0 ? .max : size
        let isPlain = mode == "MERGE" && request["LS_requested_max_frequency"] != "unfiltered" && bufferSize == 1
        mergeKind = isPlain ? request["LS_snapshot"] == nil ? "without snapshot" : "with snapshot" : nil
        self.items = items
        self.fields = fields
        self.session = session
    }

    func begin(_ request: [String: String]) {
        let shape = "\(number),\(items.count),\(fields.count)"
        if mode == "COMMAND", let key = fields.firstIndex(of: "key"), let command = fields.firstIndex(of: "command") {
            session.emit("SUBCMD,\(shape),\(key + 1),\(command + 1)")
        } else {
            session.emit("SUBOK,\(shape)")
        }
        setFrequency(request["LS_requested_max_frequency"])
        guard request["LS_snapshot"] ?? "false" != "false", mode != "RAW" else { return }
        for (item, topic) in items.enumerated() {
            switch topic.kind {
            case .merge: if topic.hasSnapshot { send(topic.events[topic.latest], of: item) }
            case .command:
                for row in topic.rowKeys.compactMap({ topic.row($0, at: topic.latest) }) {
                    var event = topic.events[row]
                    event.values["command"] = "ADD"
                    send(event, of: item)
                }
            default: for event in topic.events.dropFirst().suffix(Topic.snapshotLength) { send(event, of: item) }
            }
            if topic.kind != .merge { session.emit("EOS,\(number),\(item + 1)") }
        }
    }

    func setFrequency(_ requested: String?) {
        frequency = requested ?? "unlimited"
        // One number stands for all items: that of the fastest.
        let fastest = items.map { rate(of: $0) ?? .infinity }.max() ?? .infinity
        let filtering = frequency == "unfiltered" ? "unfiltered" : "filtered"
        session.emit("CONF,\(number),\(fastest.isFinite ? "\(fastest)" : "unlimited"),\(filtering)")
    }

    func distribute(_ topic: Topic, dropping: Bool) {
        guard let item = items.firstIndex(where: { $0 === topic }) else { return }
        let event = topic.events[topic.latest]
        // Only unfiltered items report their losses, and a capped item is never unfiltered.
        if dropping, topic.frequencyCap == nil { return session.emit("OV,\(number),\(item + 1),1") }
        if event["command"] == "CLEAR" { return session.emit("CS,\(number),\(item + 1)") }
        topic.markSentLive(topic.latest)
        guard mode == "MERGE" || mode == "DISTINCT", frequency != "unfiltered" else { return send(event, of: item) }
        held[item] = (held[item, default: []] + [event]).suffix(bufferSize)
        release(item)
    }

    private func rate(of topic: Topic) -> Double? { [Double(frequency), topic.frequencyCap].compactMap(\.self).min() }

    private func release(_ item: Int) {
        while !isDeleted, !resting.contains(item), let event = held[item]?.first {
            held[item]?.removeFirst()
            if mode == "MERGE", event.values(of: fields) == lastSent[item] { continue }
            send(event, of: item)
            guard let rate = rate(of: items[item]) else { continue }
            resting.insert(item)
            session.world.after(Int(1000 / rate)) { [self] in
                resting.remove(item)
                release(item)
            }
        }
    }

    private func send(_ event: Topic.Event, of item: Int) {
        let values = event.values(of: fields)
        let previous = lastSent.updateValue(values, forKey: item)
        var (tokens, unchanged) = ([String](), 0)
        func endRun() {
            tokens += unchanged > 2 ? ["^\(unchanged)"] : Array(repeating: "", count: unchanged)
            unchanged = 0
        }
        for (field, value) in values.enumerated() {
            if let previous, previous[field] == value {
                unchanged += 1
            } else {
                endRun()
                tokens.append(value.map { $0.isEmpty ? "$" : Percent.encode($0) } ?? "#")
            }
        }
        endRun()
        session.emit("U,\(number),\(item + 1),\(tokens.joined(separator: "|"))", about: items[item])
    }
}
