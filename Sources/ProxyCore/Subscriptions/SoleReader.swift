import Delivery
import Sharing

/// Gives MERGE updates to a subscription that has items of a view to itself, as long as nothing special is called for.
final class SoleReader: MergeShortcut {
    let subscription: Subscription
    let encoder: any RowEncoder
    private let view: View
    private let flow: Flow
    private let map: [Int]
    private let totals: Totals

    init(_ subscription: Subscription, map: [Int], encoder: any RowEncoder, totals: Totals) {
        (self.subscription, view, flow) = (subscription, subscription.view, subscription.flow)
        (self.map, self.encoder, self.totals) = (map, encoder, totals)
    }

    override func merged(_ update: Update, of label: String) -> Bool {
        guard view.shows(update, map: map) else { return true }
        guard !flow.isLagging, view.leastSize(of: update, map: map) < View.largeEvent else { return false }
        totals.offered &+= 1
        subscription.offer(view.write { encoder.encode(update, of: label, into: &$0) })
        return true
    }
}
