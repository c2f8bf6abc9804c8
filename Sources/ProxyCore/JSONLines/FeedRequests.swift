import CoreSupport
import Journal
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// `subscribe`, `unsubscribe` and `get`.
struct FeedRequests {
    /// A `subscribe` or `get` that is well-formed and allowed.
    private typealias Admitted = (wish: SubscriptionRequest, hub: FeedHub, quota: Quota)

    /// A `get` of more items is work for the app's `Worker`.
    private static let mostItemsAtOnce = 64

    let servers: ServerRegistry
    let journal: Journal
    let environment: Environment

    func subscribe(_ request: inout Request) throws(ProxyError) {
        var admitted = try admit(&request, isGet: false)
        admitted.wish = admitted.wish.shared(in: admitted.hub)
        let demand = try demand(for: admitted, of: request)
        if let catchUp = journal.readers.catchUp(admitted.wish, with: demand, for: request.app) {
            request.responder.reply(["sub": JSON(catchUp.sub)])
            return catchUp.open()
        }
        let subscription = request.app.subscribe(admitted.wish, with: demand)
        request.responder.reply(["sub": JSON(subscription.view.number)])
        subscription.open()
    }

    func unsubscribe(_ request: inout Request) throws(ProxyError) {
        guard let number = try request.arguments.int("sub") else { throw request.arguments.missing("sub") }
        try request.arguments.finish()
        guard let end = request.app.subscriptions[number]?.end ?? request.app.readers[number]?.end else {
            throw ProxyError(.unknownSub, "this connection has no subscription \(number)")
        }
        end()
        request.responder.reply()
    }

    func get(_ request: inout Request) throws(ProxyError) {
        let allowsStale = try request.arguments.bool("allowStale") ?? false
        let timeout = try request.arguments.positiveDuration("timeout") ?? .seconds(10)
        let admitted = try admit(&request, isGet: true)
        guard !answerFromCaches(admitted, to: request.responder) else { return }
        let demand = try demand(for: admitted, of: request)
        GetRequest(admitted.wish, with: demand, for: request.app, allowsStale: allowsStale, timeout: timeout) {
            [responder = request.responder] in
            switch $0 {
            case .success(let values): ValuesReply.send(values, to: responder)
            case .failure(let error): responder.fail(error)
            }
        }
    }

    /// A `get` needs no demand if live MERGE feeds have its values: they do not linger, so it would prolong nothing.
    /// Returns false if there is anything to wait for or to refuse, or if the reply would overtake an earlier one.
    private func answerFromCaches(_ get: Admitted, to responder: Responder) -> Bool {
        let account = responder.app.account
        guard let table = get.wish.table, table.items.list?.count ?? .max <= Self.mostItemsAtOnce,
            !account.worker.hasJobs, account.refusal == nil, (try? get.hub.places.checkRoom(under: get.quota)) != nil,
            let items = get.hub.directory.liveItems(for: table, in: get.wish.scope)
        else { return false }
        return ValuesReply.sendIfShort(items, names: table.fields.labels(count: items[0].map.count), to: responder)
    }

    private func admit(_ request: inout Request, isGet: Bool) throws(ProxyError) -> Admitted {
        let (server, limits) = (try request.server(among: servers), environment.limits)
        let wish = try SubscriptionReader.read(
            &request.arguments, scope: server.requests.scope, limits: limits, isGet: isGet)
        try request.arguments.finish()
        let access = wish.access
        try request.require(access, on: server)
        guard !isGet || wish.table?.mode != .raw else {
            throw ProxyError(.badRequest, "RAW has no current values to get; subscribe instead")
        }
        try Self.checkRoom(for: request.app, limits: limits)
        try server.noteDemand()
        return (wish, server.hub, server.quota(of: request.app.identity, for: access))
    }

    static func checkRoom(for app: App, limits: Limits) throws(ProxyError) {
        let most = limits.subscriptionsPerConnection
        guard app.subscriptionCount + app.gets.count >= most else { return }
        throw ProxyError(.limit, "this connection has \(most) subscriptions, which is maxSubscriptionsPerConnection")
    }

    private func demand(for admitted: Admitted, of request: Request) throws(ProxyError) -> Demand {
        let (wish, hub, quota) = admitted
        let demand = Demand(hub: hub, request: wish.feed, scope: wish.scope, account: request.app.account, quota: quota)
        demand.charge.bytes += wish.footprint + (request.responder.id?.string?.footprint ?? 0)
        demand.place()
        if let failure = demand.failure { throw failure }
        return demand
    }
}
