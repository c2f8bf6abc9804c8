import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// About how many bytes things take, with what goes with them in the upstream and in indexes.
/// `Tests/blackbox/limits/test_memory_budget.py` holds the sums against resident memory.
public enum Footprint {
    /// An item's cache, without its rows.
    static let cache = 260
    /// What a row takes beyond `FieldRow.footprint`.
    public static let rowExtra = 48
    /// What a row of a table takes beyond its values and its key.
    static let tableRow = 190
    /// An item of a subscription or a `get`.
    static let demandedItem = 160
    /// What passes an item's events to the apps of one view.
    public static let fanOut = 320

    static func feed(_ request: FeedRequest) -> Int {
        2400 + 3 * names(in: request) + 150 * request.names.count + 60 * (request.table?.fields.list?.count ?? 0)
    }

    /// The fixed part is between that of a request which is shared with equal ones and that of one which is not.
    static func demand(_ request: FeedRequest) -> Int {
        1800 + names(in: request) + 50 * (request.table?.fields.list?.count ?? 0)
    }

    /// A subscription that stands for several feeds, without its rows.
    static func pack(_ request: FeedRequest) -> Int { 2000 + 3 * names(in: request) + 300 * request.names.count }

    private static func names(in request: FeedRequest) -> Int {
        [request.names, request.table?.fields.list ?? []].joined().reduce(0) { $0 + $1.text.footprint }
    }
}
