import ProxyProtocol
import Sharing
import UpstreamAPI

@testable import CoreTestSupport

/// A demand that writes down what happens to it.
final class Listener: DemandListener {
    let demand: Demand
    private(set) var heard: [String] = []
    private var watches = ObserversByRank<ItemWatch>()

    @discardableResult init(
        _ items: [String], on hub: FeedHub, mode: SubscriptionMode = .merge, fields: [ExactString] = ["v"],
        frequency: Frequency = .unlimited, bufferSize: Int? = nil
    ) {
        var scope = FeedScope()
        scope.bufferSize = bufferSize
        let table = TableRequest(
            mode: mode, items: .list(items.map { ExactString($0) }), fields: .list(fields), frequency: frequency)
        demand = Demand(hub: hub, request: .table(table), scope: scope)
        demand.place()
        demand.open(for: self)
    }

    var state: SubscriptionState { demand.isOver ? .failed : demand.state }
    var error: String { (demand.failure ?? demand.error)?.message ?? "" }

    func demandChanged() {}
    func demandFailed(_ error: ProxyError) {}
    func announce(_ gap: Gap) { heard.append("gap") }
    func release(_ ranks: [Int]?) { watches.remove(ranks) }

    func begin(_ items: [CachedItem], isResuming: Bool) {
        for item in items {
            let note = { [self] (row: FieldRow?) in heard.append(item.map.map { row?.text($0) ?? "-" }.joined()) }
            let watch = ItemWatch(item) {
                note($0.row)
            } onEvent: {
                if case .ready = $0 { note((item.cache as? MergeCache)?.row) }
            }
            watches.add(watch, at: item.rank)
        }
    }
}
