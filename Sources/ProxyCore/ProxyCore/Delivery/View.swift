import ProxyProtocol
import UpstreamAPI

/// A `sub` number with one way of showing events. All subscriptions of a view get the very same bytes.
final class View {
    struct Key: Hashable {
        /// Nil for a channel.
        var mode: SubscriptionMode?
        var fields = TableRequest.Names.list([])
        var secondLevelFields: [ExactString] = []
        var isChangedOnly = false
        var isUnfiltered = false
    }

    let number: Int
    let key: Key
    /// The start of every update, up to the item's name.
    let updateHead: [UInt8]
    var writer: ChunkWriter
    var taps: [ObjectIdentifier: Tap] = [:]
    fileprivate var users = 0
    private var names: FieldNames?

    fileprivate init(number: Int, key: Key, ledger: MemoryLedger) {
        self.number = number
        self.key = key
        updateHead = Array(#"{"event":"update","sub":\#(number),"item":"#.utf8)
        writer = ChunkWriter(ledger: ledger, isPrivate: false)
    }

    /// The count matters only for a schema, whose fields are known by their positions.
    func fieldNames(count: Int) -> FieldNames {
        if let names, names.count == count { return names }
        let names = FieldNames(key.fields.labels(count: count, secondLevel: key.secondLevelFields))
        self.names = names
        return names
    }
}

/// Gives subscriptions of the same kind the same view, as far as their connections' numbers allow.
final class ViewTable {
    var lastNumber = 0
    /// Each list is in the order of its numbers.
    private var views: [View.Key: [View]] = [:]

    var isEmpty: Bool { views.isEmpty }

    /// A view whose number is above `floor`, or, after a hand-over, exactly one above it.
    func acquire(_ key: View.Key, above floor: Int, exactly: Bool = false, ledger: MemoryLedger) -> View {
        let position = position(above: floor, in: views[key] ?? [])
        var found = views[key].flatMap { position < $0.count ? $0[position] : nil }
        if exactly, found?.number != floor + 1 { found = nil }
        let view = found ?? View(number: exactly ? floor + 1 : lastNumber + 1, key: key, ledger: ledger)
        if found == nil { views[key, default: []].insert(view, at: position) }
        lastNumber = max(lastNumber, view.number)
        view.users += 1
        return view
    }

    func release(_ view: View) {
        view.users -= 1
        guard view.users == 0 else { return }
        let position = position(above: view.number - 1, in: views[view.key] ?? [])
        views[view.key]?.remove(at: position)
        if views[view.key]?.isEmpty == true { views[view.key] = nil }
    }

    private func position(above number: Int, in list: [View]) -> Int {
        var range = list.indices
        while !range.isEmpty {
            let middle = range.lowerBound + range.count / 2
            range = list[middle].number > number ? range.lowerBound..<middle : middle + 1..<range.upperBound
        }
        return range.lowerBound
    }
}
