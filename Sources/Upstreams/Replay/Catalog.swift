import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What a server's recordings hold between them. It numbers their topics and fields, so that two files with the same
/// item make one history of it.
final class Catalog: Equatable {
    /// An item in one mode, or a channel, which has none.
    struct Topic: Hashable {
        let mode: SubscriptionMode?
        let name: ExactString
    }

    /// One recording among the others.
    final class Part {
        let recording: Recording
        let number: Int
        /// The catalog's numbers of the recording's names and fields.
        let topics: [Int]
        let fields: [Int]
        let keyField: Int?
        let commandField: Int?
        /// When it begins: in Unix milliseconds, and in milliseconds of the timeline.
        let startedAt: Double
        let offset: Double

        fileprivate init(_ recording: Recording, number: Int, topics: [Int], fields all: NameIndex, origin: Double) {
            (self.recording, self.number, self.topics) = (recording, number, topics)
            fields = recording.fields.names.compactMap(all.position)
            keyField = recording.fields.position(of: "key").flatMap { _ in all.position(of: "key") }
            commandField = recording.fields.position(of: "command").flatMap { _ in all.position(of: "command") }
            startedAt = recording.startedAt ?? origin
            offset = startedAt - origin
        }
    }

    /// What a feed plays: topics and fields in the order of its request, and the numbers of their parts.
    struct Selection {
        let topics: [Int]
        var fields: [Int] = []
        let parts: Set<Int>
    }

    /// Recorders that were started together begin a moment apart. Anything later would show apps the future.
    private static let togetherMilliseconds = 5000.0

    let fields: NameIndex
    private(set) var parts: [Part] = []
    private(set) var topics: [Topic] = []
    private var positions: [Topic: Int] = [:]
    /// By topic.
    private var holders: [[Int]] = []
    /// The parts whose snapshots are those of the first subscribers. The others' are played when their time comes.
    private(set) var openingParts: [Int] = []

    static func == (left: Catalog, right: Catalog) -> Bool {
        left.parts.map(\.recording) == right.parts.map(\.recording)
    }

    init(_ recordings: [Recording]) {
        fields = NameIndex(recordings.flatMap(\.fields.names))
        let origin = recordings.compactMap(\.startedAt).min() ?? 0
        for (number, recording) in recordings.enumerated() {
            let own = recording.names.names.map { add(Topic(mode: recording.mode, name: $0), heldBy: number) }
            parts.append(Part(recording, number: number, topics: own, fields: fields, origin: origin))
        }
        let firstOffsets = holders.map { $0.lazy.map { self.parts[$0].offset }.min() }
        openingParts = parts.filter { part in
            part.offset <= Self.togetherMilliseconds && part.topics.allSatisfy { firstOffsets[$0] == part.offset }
        }.map(\.number)
    }

    private func add(_ topic: Topic, heldBy part: Int) -> Int {
        let position = positions[topic] ?? topics.count
        if position == topics.count {
            positions[topic] = position
            topics.append(topic)
            holders.append([])
        }
        holders[position].append(part)
        return position
    }

    // MARK: Requests

    /// Refuses what no recording holds, as a server would.
    func select(_ request: FeedRequest) throws(ProxyError) -> Selection {
        switch request {
        case .table(let table): return try select(table)
        case .channel(let channel):
            let name = ExactString(channel.name)
            if let topic = positions[Topic(mode: nil, name: name)] {
                return Selection(topics: [topic], parts: Set(holders[topic]))
            }
            let known = hints { $0 == nil }
            guard known.isEmpty else { throw Self.lack(of: name, "channel", among: known, isOnlyName: true) }
            throw ProxyError(.unsupported, "the recording has no channel; subscribe to items and fields")
        }
    }

    private func select(_ table: TableRequest) throws(ProxyError) -> Selection {
        if parts.allSatisfy({ $0.recording.mode == nil }), let name = topics.first?.name.text {
            let problem = "the recording has no items; subscribe to the channel"
            var error = ProxyError(.unsupported, "\(problem) \(name.quoted)")
            error.discretion = ProxyError.Discretion(names: [name], message: problem)
            throw error
        }
        guard case .list(let items) = table.items, case .list(let wanted) = table.fields else {
            throw ProxyError(.unsupported, "a recording has no groups or schemas; list the items and fields")
        }
        let chosen = try items.map { item throws(ProxyError) in
            try topic(of: item, in: table.mode, isOnlyName: items.count == 1)
        }
        let numbers = Set(chosen.lazy.flatMap { self.holders[$0] })
        let lists = numbers.sorted().map { parts[$0].recording.fields }
        if let missing = wanted.first(where: { field in lists.allSatisfy { $0.position(of: field) == nil } }) {
            let known = lists.flatMap(\.names).withoutRepeats.prefix(20).map(\.text)
            throw ProxyError(
                .refused,
                "the recording has no field \(missing.text.quoted); \(Suggestion.advice(for: missing.text, among: known))"
            )
        }
        return Selection(topics: chosen, fields: wanted.compactMap(fields.position), parts: numbers)
    }

    /// RAW plays any recorded mode.
    private func topic(of item: ExactString, in mode: SubscriptionMode, isOnlyName: Bool) throws(ProxyError) -> Int {
        if let exact = positions[Topic(mode: mode, name: item)] { return exact }
        guard let other = SubscriptionMode.allCases.compactMap({ positions[Topic(mode: $0, name: item)] }).min(),
            let recorded = topics[other].mode
        else { throw Self.lack(of: item, "item", among: hints { $0 != nil }, isOnlyName: isOnlyName) }
        guard mode == .raw else {
            throw ProxyError(.refused, "the recording was made in \(recorded.rawValue) mode; ask for that")
        }
        return other
    }

    private func hints(where isOfKind: (SubscriptionMode?) -> Bool) -> [String] {
        topics.filter { isOfKind($0.mode) }.prefix(20).map(\.name.text)
    }

    private static func lack(of name: ExactString, _ kind: String, among hints: [String], isOnlyName: Bool)
        -> ProxyError
    {
        let problem = "the recording has no \(kind) \(name.text.quoted)"
        var error = ProxyError(.refused, "\(problem); \(Suggestion.advice(for: name.text, among: hints))")
        error.discretion = ProxyError.Discretion(
            names: hints + [name.text], message: isOnlyName ? problem : "the recording lacks an item that was asked for"
        )
        return error
    }
}
