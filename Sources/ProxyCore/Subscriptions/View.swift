import CoreSupport
import Delivery
import ProxyProtocol
import Sharing
import UpstreamAPI

/// A `sub` number with one way of showing events. All subscriptions of a view get the very same bytes.
public final class View {
    public struct Key: Hashable {
        /// Nil for a channel.
        var mode: SubscriptionMode?
        public var fields = TableRequest.Names.list([])
        public var secondLevelFields: [ExactString] = []
        public var isChangedOnly = false
        var isUnfiltered = false
        /// Only in DISTINCT and RAW; see `Cursor.fields`.
        public private(set) var fieldsDigest: Int?
        fileprivate var encoder: ObjectIdentifier?

        init(_ request: SubscriptionRequest) {
            guard let table = request.table else { return }
            (mode, fields, secondLevelFields) = (table.mode, table.fields, request.scope.secondLevel?.fields ?? [])
            (isChangedOnly, isUnfiltered) = (request.options.isChangedOnly, table.frequency == .unfiltered)
            if mode == .distinct || mode == .raw { fieldsDigest = Cursor.digest(of: fields) }
        }

        /// For a reader of the journal, whose rows have just these fields. It gets the cursors of `request`, if there is one.
        public init(fields: [ExactString], isChangedOnly: Bool, like request: SubscriptionRequest? = nil) {
            (self.fields, self.isChangedOnly) = (.list(fields), isChangedOnly)
            fieldsDigest = request.flatMap { Key($0).fieldsDigest }
        }

        /// A cursor that has come from an app keeps the fields that it was made for.
        public func stamp(_ cursor: Cursor) -> Cursor {
            var cursor = cursor
            cursor.fields = cursor.fields ?? fieldsDigest
            return cursor
        }
    }

    /// An event this large is encoded only once it is known that some app has room for it.
    static let largeEvent = 16 << 10

    public let number: Int
    public let key: Key
    let encoder: any EventEncoder
    let updates: any ViewEncoder
    /// By the identity of their caches.
    var fanOuts: [ObjectIdentifier: ViewFanOut] = [:]
    /// The latest one made, for the other items of its subscription.
    var soleReader: SoleReader?
    unowned(unsafe) let table: ViewTable
    fileprivate var writer: ChunkWriter
    fileprivate var users = 0

    fileprivate init(number: Int, key: Key, encoder: any EventEncoder, table: ViewTable) {
        (self.number, self.key, self.encoder, self.table) = (number, key, encoder, table)
        updates = encoder.updateEncoder(sub: number, for: key)
        writer = ChunkWriter(ledger: table.ledger, isPrivate: false)
    }

    func bytes(of event: SubscriptionEvent) -> [UInt8] { encoder.encode(event, sub: number) }

    /// In filtered MERGE, an update that changes none of the view's fields is left out.
    @inline(__always) func shows(_ update: Update, map: [Int]) -> Bool {
        key.mode != .merge || key.isUnfiltered || update.row.hasChange(among: map)
    }

    /// The bytes of the values that an update shows, if they may be many; else 0.
    @inline(__always) func leastSize(of update: Update, map: [Int]) -> Int {
        guard update.row.storageSize > Self.largeEvent else { return 0 }
        let showsAll = !key.isChangedOnly || update.isAllChanged
        return map.reduce(0) { $0 + (showsAll || update.row.isChanged($1) ? update.row.bytes($1)?.count ?? 0 : 0) }
    }

    /// Writes an event into the chunk that the view's apps share.
    @inline(__always) func write(_ fill: (inout ChunkWriter) -> Line) -> Line {
        if writer.isResting { table.busy.append(self) }
        return fill(&writer)
    }
}

/// Gives subscriptions of the same kind the same view, as far as their connections' numbers allow.
public final class ViewTable {
    /// See `ViewFanOut.firstLine`. It is kept no longer than its view's chunk.
    var lastFirstLine: (fanOut: ViewFanOut, number: Int, isSnapshot: Bool, line: Line)?
    fileprivate let ledger: MemoryLedger
    /// The views that have written since they last rested.
    fileprivate var busy: [View] = []
    private var lastNumber = 0
    /// Each list is in the order of its numbers.
    private var views: [View.Key: [View]] = [:]

    public init(ledger: MemoryLedger) { self.ledger = ledger }

    public var count: Int { views.values.reduce(0) { $0 + $1.count } }

    /// Has every view let go of its chunk.
    public func rest() {
        for view in busy { view.writer.rest() }
        busy.removeAll(keepingCapacity: true)
        lastFirstLine = nil
    }

    /// No new view gets a number up to this one.
    func reserveNumbers(upTo number: Int) { lastNumber = max(lastNumber, number) }

    /// A view whose number is above `floor`, or, after a hand-over, exactly one above it.
    func acquire(_ key: View.Key, encoder: any EventEncoder, above floor: Int, exactly: Bool = false) -> View {
        var key = key
        key.encoder = ObjectIdentifier(encoder)
        let position = views[key]?.firstPosition { $0.number > floor } ?? 0
        var found = views[key].flatMap { position < $0.count ? $0[position] : nil }
        if exactly, found?.number != floor + 1 { found = nil }
        let view = found ?? View(number: exactly ? floor + 1 : lastNumber + 1, key: key, encoder: encoder, table: self)
        if found == nil { views[key, default: []].insert(view, at: position) }
        reserveNumbers(upTo: view.number)
        view.users += 1
        return view
    }

    func release(_ view: View) {
        view.users -= 1
        guard view.users == 0 else { return }
        let position = views[view.key]?.firstPosition { $0.number >= view.number } ?? 0
        views[view.key]?.remove(at: position)
        if views[view.key]?.isEmpty == true { views[view.key] = nil }
    }
}
