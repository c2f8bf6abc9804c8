import ProxyProtocol
import UpstreamAPI

/// One item of a feed, or a channel: its cache, and who listens to it.
class Source {
    let environment: Environment
    let totals: Totals
    let feed: FeedID
    let name: String
    /// Whether the cache holds the whole snapshot of the latest subscription.
    var isReady = false
    var received = 0
    var lastTime: Int?
    /// Subscriptions that are in step with the source, by view.
    private(set) var taps: [Tap] = []
    /// Whoever needs lines of their own, or waits for the snapshot.
    private(set) var listeners: [Binding] = []
    private var isSnapshotPartDue = false

    init(name: String, feed: Feed) {
        environment = feed.environment
        totals = feed.server.totals
        self.feed = feed.id
        self.name = name
    }

    var bindings: [Binding] { taps.flatMap(\.bindings) + listeners }

    /// A new upstream subscription begins, and will bring its own snapshot.
    func awaitSnapshot() { isReady = false }
    /// Returns false if the cache has outgrown its limit.
    func update(_ row: FieldRow) -> Bool { true }
    func endSnapshot() {}

    func clear() {
        for binding in bindings { binding.listener.observe(.cleared, through: binding) }
    }

    func noteGap(_ gap: Gap) {
        for binding in bindings { binding.listener.observe(.gap(gap), through: binding) }
    }

    @inline(__always) final func noteArrival(at earlier: Int? = nil) -> Int {
        let time = earlier ?? environment.platform.wallTime
        received &+= 1
        totals.received &+= 1
        lastTime = time
        return time
    }

    final func becomeReady() {
        isReady = true
        for binding in listeners where binding.isAttached { binding.listener.sourceBecameReady(binding) }
    }

    /// A snapshot that takes more than a turn to arrive is passed on in parts, one for each turn.
    final func noteSnapshotGrew() {
        guard !exchange(&isSnapshotPartDue, with: true) else { return }
        _ = environment.after(.zero) { [self] in
            isSnapshotPartDue = false
            if !isReady { publishSnapshotPart() }
        }
    }

    func publishSnapshotPart() { tellListeners(.snapshotGrew) }

    final func tellListeners(_ event: SourceEvent) {
        for binding in listeners where binding.isAttached { binding.listener.observe(event, through: binding) }
    }

    // MARK: Membership

    final func listen(_ binding: Binding) {
        remove(binding)
        binding.position = listeners.count
        listeners.append(binding)
    }

    final func share(_ binding: Binding, of subscription: Subscription) {
        remove(binding)
        let view = subscription.view
        let tap = view.taps[ObjectIdentifier(self)] ?? addTap(for: view, map: binding.map)
        binding.tap = tap
        binding.position = tap.bindings.count
        tap.bindings.append(binding)
        tap.subscriptions.append(subscription)
    }

    final func remove(_ binding: Binding) {
        guard let position = binding.position.take() else { return }
        guard let tap = binding.tap.take() else {
            listeners.last?.position = listeners.last === binding ? nil : position
            return listeners.removeBySwapping(at: position)
        }
        tap.bindings.last?.position = tap.bindings.last === binding ? nil : position
        tap.bindings.removeBySwapping(at: position)
        tap.subscriptions.removeBySwapping(at: position)
        guard tap.bindings.isEmpty else { return }
        tap.view.taps[ObjectIdentifier(self)] = nil
        taps.last?.position = tap.position
        taps.removeBySwapping(at: tap.position)
    }

    private func addTap(for view: View, map: [Int]) -> Tap {
        let tap = Tap(view: view, layout: Layout(view: view, item: name, map: map), position: taps.count)
        view.taps[ObjectIdentifier(self)] = tap
        taps.append(tap)
        return tap
    }
}

/// The subscriptions that get one source's events as the same bytes.
final class Tap {
    let view: View
    let layout: Layout
    /// In filtered MERGE, an update that changes none of the view's fields is left out.
    let wantsEveryUpdate: Bool
    fileprivate var position: Int
    fileprivate(set) var bindings: [Binding] = []
    /// Parallel to `bindings`, so that the fan-out touches nothing else.
    fileprivate(set) var subscriptions: [Subscription] = []

    fileprivate init(view: View, layout: Layout, position: Int) {
        self.view = view
        self.layout = layout
        self.position = position
        wantsEveryUpdate = view.key.mode != .merge || view.key.isUnfiltered
    }

    @inline(__always) func encode(_ update: Update, with delivery: Delivery) -> Line {
        if view.writer.isResting { delivery.noteWriting(to: view) }
        return delivery.encoder.encode(update, as: layout, into: &view.writer)
    }

    func store(_ line: [UInt8], with delivery: Delivery) -> Line {
        if view.writer.isResting { delivery.noteWriting(to: view) }
        return view.writer.write(line.span)
    }

    /// The item's whole state, for an app that starts here. Apps that start together share the line.
    func firstLine(_ update: Update, from source: Source) -> Line {
        let delivery = source.environment.delivery
        if let last = delivery.lastFirstLine, last.tap === self, last.number == source.received,
            last.isSnapshot == update.isSnapshot
        {
            return last.line
        }
        let line = encode(update, with: delivery)
        delivery.lastFirstLine = (self, source.received, update.isSnapshot, line)
        return line
    }

    @inline(__always) func publish(_ update: Update, from source: Source) {
        guard wantsEveryUpdate || update.row.hasChange(among: layout.map) else { return }
        let line = encode(update, with: source.environment.delivery)
        source.totals.offered &+= subscriptions.count
        for subscription in subscriptions { subscription.offer(line) }
    }
}

/// One demand's place at one source.
final class Binding {
    let source: Source
    let listener: any DemandListener
    /// For each field that the demand asked for, its position in the source's rows.
    let map: [Int]
    /// The item's position in the demand's request.
    let rank: Int
    fileprivate(set) var tap: Tap?
    /// The number of the last event or row that was there before the binding began.
    var joinedAt = 0
    /// What only this app has seen, if it cannot share a tap.
    var personal: AnyObject?
    /// How much of a snapshot that is still arriving the app has been given.
    var snapshotSent = 0
    // The small members come last, where they need no padding: there is a binding for each item of each app.
    fileprivate var position: Int?
    var owesSnapshot = false
    /// The app has missed something here, rather than just begun.
    var isCatchingUp = false
    /// The app has had no update yet, so all fields will be new to it.
    var isFresh = false

    init(source: Source, listener: any DemandListener, map: [Int], rank: Int) {
        self.source = source
        self.listener = listener
        self.map = map
        self.rank = rank
    }

    var isAttached: Bool { position != nil }
}

enum SourceEvent {
    case merged(Update)
    case row(RowChange)
    case kept(KeptEvent)
    case presence(PresenceChange, time: Int)
    case snapshotGrew
    case cleared
    case gap(Gap)
    /// An event for the app as it is, apart from `sub`.
    case notice(name: String, JSONObject)
}

struct Gap: Equatable, Codable {
    var reason: GapReason
    var lost: Int?
    var item: String?
    var key: String?
}

/// A server's running counts.
final class Totals: Codable {
    var received = 0
    var offered = 0
    var lost = 0
    var connects = 0
}

extension Array {
    fileprivate mutating func removeBySwapping(at position: Int) {
        swapAt(position, count - 1)
        removeLast()
    }
}
