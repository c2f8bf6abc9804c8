import CoreSupport
import UpstreamAPI

/// What is known of one item of a feed, or of a channel, and who observes it.
public class ItemCache {
    /// Entries that an app has yet to read. It pays for those that the cache drops meanwhile.
    private struct Loan {
        let numbers: ClosedRange<Int>
        let charge: Charge
    }

    private struct Group {
        let observer: CacheObserver
        var shortcut: MergeShortcut?
        /// The item's name, as the shortcut wants it.
        var label = ""
    }

    public let environment: Environment
    public let totals: Totals
    public let feed: FeedID
    public let name: String
    /// Whether the cache holds the whole snapshot of the latest subscription.
    public internal(set) var isReady = false
    public private(set) var received = 0
    public private(set) var lastTime: Int?
    /// Observers that each stand for many. They hear first, so that an observer which joins a group on hearing an
    /// event does not get that event twice.
    private var groups: [Group] = []
    private var singles: [CacheObserver] = []
    private var loans: [Loan] = []
    /// The feed's.
    let charge: Charge
    private var rowSize: Int32 = 0
    private var isSnapshotPartDue = false

    init(name: String, feed: Feed) {
        environment = feed.environment
        totals = feed.hub.totals
        self.feed = feed.id
        self.name = name
        charge = feed.charge
    }

    /// The item's present state: its row, its rows, or its last `count` events (by default, as many as in a snapshot).
    /// They may be read later, after `lend`.
    public func currentUpdates(last count: Int?) -> AnySequence<Update> { AnySequence([]) }

    // MARK: Events from the feed

    /// A new upstream subscription begins, and will bring its own snapshot.
    func awaitSnapshot() { isReady = false }
    /// Returns false if the cache has outgrown its limit.
    func update(_ row: FieldRow) -> Bool { true }
    func endSnapshot() {}
    func clear() { publish(.cleared) }
    func noteGap(_ gap: Gap) { publish(.gap(gap)) }
    func feedWasReleased() {}

    @inline(__always) final func noteArrival(at earlier: Int? = nil) -> Int {
        let time = earlier ?? environment.arrivalTime
        received &+= 1
        totals.received &+= 1
        lastTime = time
        return time
    }

    final func becomeReady() {
        isReady = true
        publish(.ready)
    }

    /// A snapshot that takes more than a turn to arrive is passed on in parts, one for each turn.
    final func noteSnapshotGrew() {
        guard !exchange(&isSnapshotPartDue, with: true) else { return }
        environment.after(.zero) { [self] in
            isSnapshotPartDue = false
            if !isReady { publishSnapshotPart() }
        }
    }

    func publishSnapshotPart() { publish(.snapshotGrew) }

    // MARK: Memory

    /// Charges for the item's current row, which grows in place.
    @inline(__always) final func noteCurrent(_ row: FieldRow) {
        let size = Int32(truncatingIfNeeded: row.footprint + Footprint.rowExtra)
        if size != rowSize { charge.bytes += Int(size) - Int(exchange(&rowSize, with: size)) }
    }

    /// A reader keeps the entries with these numbers, by default all so far, until `charge` is closed.
    public final func lend(_ numbers: ClosedRange<Int>? = nil, to charge: Charge) {
        if loans.count == loans.capacity { loans.removeAll(where: \.charge.isClosed) }
        loans.append(Loan(numbers: numbers ?? 0...environment.lastNumber, charge: charge))
    }

    /// The cache no longer holds the entry with that number or, for nil, any.
    @inline(__always) final func noteDropped(size: Int, number: Int?) {
        if !loans.isEmpty { chargeReaders(size, number: number) }
    }

    private func chargeReaders(_ size: Int, number: Int?) {
        loans.removeAll(where: \.charge.isClosed)
        let readers = loans.filter { number.map($0.numbers.contains) ?? true }
        for reader in readers { reader.charge.bytes += size / readers.count + 1 }
    }

    // MARK: Observers

    public final func add(_ observer: CacheObserver, asGroup: Bool = false) {
        observer.observed?.remove(observer)
        (observer.observed, observer.isGroup) = (self, asGroup)
        observer.position = Int32(asGroup ? groups.count : singles.count)
        if asGroup { groups.append(Group(observer: observer)) } else { singles.append(observer) }
    }

    final func remove(_ observer: CacheObserver) {
        guard observer.observed === self else { return }
        observer.observed = nil
        let position = observer.position
        (observer.isGroup ? groups.last?.observer : singles.last)?.position = position
        if observer.isGroup {
            groups.removeBySwapping(at: Int(position))
        } else {
            singles.removeBySwapping(at: Int(position))
        }
    }

    public final func setShortcut(_ shortcut: MergeShortcut?, label: String, for group: CacheObserver) {
        guard group.observed === self, group.isGroup else { return }
        groups[Int(group.position)] = Group(observer: group, shortcut: shortcut, label: label)
    }

    final func publish(_ event: CacheEvent) {
        for group in groups { group.observer.observe(event) }
        tellSingles { $0.observe(event) }
    }

    @inline(__always) final func publish(merged update: Update) {
        // By position, since copying a group would touch its observer.
        let list = groups
        for index in list.indices where list[index].shortcut?.merged(update, of: list[index].label) != true {
            list[index].observer.merged(update)
        }
        tellSingles { $0.merged(update) }
    }

    @inline(__always) private func tellSingles(_ tell: (CacheObserver) -> Void) {
        guard !singles.isEmpty else { return }
        for single in singles where single.observed != nil { tell(single) }
    }

    // MARK: Restarts

    func save(to writer: StateWriter) {
        writer.put(isReady)
        writer.put(received)
        writer.put(optional: lastTime)
    }

    func restore(from reader: StateReader, fieldCount: Int) throws(UnreadableState) {
        (isReady, received, lastTime) = (try reader.flag(), try reader.number(), try reader.optionalNumber())
    }
}
