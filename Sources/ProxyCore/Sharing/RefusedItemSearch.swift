import CoreSupport
import ProxyProtocol

/// A server refuses a list of items without saying which. This finds one, by subscribing briefly to half of the
/// suspects at a time. It names an item only if the server accepts some other, and after that refuses this one alone.
final class RefusedItemSearch: DemandListener {
    /// `hasAcceptedAny` says that the server is not just refusing everything.
    typealias Completion = (_ refused: ExactString?, _ hasAcceptedAny: Bool) -> Void

    /// Less than a `get` waits by default.
    private static let patience = Duration.seconds(8)

    private let feed: Feed
    private let error: ProxyError
    private var completion: Completion?
    private var suspects: ArraySlice<ExactString>
    /// Whether the last request was for exactly the suspects, and was refused after an accepted one.
    private var areSuspectsProven = false
    private var hasAcceptedAny = false
    private var probe: (demand: Demand, answer: (_ isAccepted: Bool) -> Void)?
    private var timer: Timer?

    init(in feed: Feed, refusedWith error: ProxyError, completion: @escaping Completion) {
        self.feed = feed
        self.error = error
        self.completion = completion
        suspects = (feed.table?.items.list ?? [])[...]
        timer = feed.environment.after(Self.patience) { [self] in finish(with: nil) }
        feed.environment.later { [self] in proceed() }
    }

    func cancel() {
        completion = nil
        timer.take()?.cancel()
        endProbe()
    }

    private func finish(with item: ExactString?) {
        let completion = completion
        cancel()
        completion?(item, hasAcceptedAny)
    }

    private func proceed() {
        if suspects.count > 1 {
            let half = suspects.prefix(suspects.count / 2)
            ask(for: half) { [self] isAccepted in
                (suspects, areSuspectsProven) =
                    isAccepted ? (suspects.dropFirst(half.count), false) : (half, hasAcceptedAny)
                proceed()
            }
        } else if areSuspectsProven {
            finish(with: suspects.first)
        } else if hasAcceptedAny {
            ask(for: suspects) { [self] in finish(with: $0 ? nil : suspects.first) }
        } else {
            ask(for: likelyGoodItem) { [self] in $0 ? proceed() : finish(with: nil) }
        }
    }

    /// An item other than the suspect, and if possible one that some app wants without the suspect.
    private var likelyGoodItem: ArraySlice<ExactString> {
        let names = feed.table?.items.list ?? []
        let bystanders = feed.allUses.lazy.compactMap(\.items).filter { [suspects] items in
            !items.contains { $0.position == suspects.startIndex }
        }
        let position = bystanders.min { $0.count < $1.count }?.first?.position ?? names.count - 1
        return names[position...position]
    }

    /// A server handles requests side by side, so each waits until the last no longer counts against its quotas.
    private func ask(for items: ArraySlice<ExactString>, answer: @escaping (_ isAccepted: Bool) -> Void) {
        feed.hub.admission.afterReleases { [self] in if completion != nil { startProbe(items, answer: answer) } }
    }

    private func startProbe(_ items: ArraySlice<ExactString>, answer: @escaping (_ isAccepted: Bool) -> Void) {
        guard var table = feed.table else { return }
        table.items = .list(Array(items))
        let demand = Demand(hub: feed.hub, request: .table(table), scope: feed.scope)
        demand.searchedFeed = feed.id
        probe = (demand, answer)
        demand.place()
        demand.open(for: self)
    }

    /// A feed that was made for a probe must not linger.
    private func endProbe() {
        guard let demand = probe.take()?.demand else { return }
        let own = demand.uses.map(\.feed).filter { $0.id.number > demand.number }
        demand.end()
        for feed in own where feed.uses.isEmpty { feed.hub.directory.release(feed) }
    }

    private func conclude(_ demand: Demand?, _ step: @escaping (_ answer: (Bool) -> Void) -> Void) {
        feed.environment.later { [self] in
            guard let probe, probe.demand === demand else { return }
            endProbe()
            step(probe.answer)
        }
    }

    func demandChanged() {
        guard probe?.demand.state == .live else { return }
        hasAcceptedAny = true
        conclude(probe?.demand) { $0(true) }
    }

    func demandFailed(_ failure: ProxyError) {
        let isSameRefusal = failure.code == error.code && failure.upstream?["code"] == error.upstream?["code"]
        conclude(probe?.demand) { [self] answer in isSameRefusal ? answer(false) : finish(with: nil) }
    }

    func begin(_ items: [CachedItem], isResuming: Bool) {}
    func release(_ ranks: [Int]?) {}
    func announce(_ gap: Gap) {}
}
