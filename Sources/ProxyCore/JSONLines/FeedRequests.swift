import CoreSupport
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions

/// `subscribe`, `unsubscribe` and `get`.
struct FeedRequests {
    let servers: ServerRegistry
    let environment: Environment

    func subscribe(_ request: inout Request) throws(ProxyError) {
        let (wish, demand) = try demand(&request, isGet: false)
        let subscription = request.app.subscribe(wish, with: demand)
        request.responder.reply(["sub": JSON(subscription.view.number)])
        subscription.open()
    }

    func unsubscribe(_ request: inout Request) throws(ProxyError) {
        guard let number = try request.arguments.int("sub") else { throw request.arguments.missing("sub") }
        try request.arguments.finish()
        guard let subscription = request.app.subscriptions[number] else {
            throw ProxyError(.unknownSub, "this connection has no subscription \(number)")
        }
        subscription.end()
        request.responder.reply()
    }

    func get(_ request: inout Request) throws(ProxyError) {
        let allowsStale = try request.arguments.bool("allowStale") ?? false
        let timeout = try request.arguments.positiveDuration("timeout") ?? .seconds(10)
        let (wish, demand) = try demand(&request, isGet: true)
        GetRequest(wish, with: demand, for: request.app, allowsStale: allowsStale, timeout: timeout) {
            [responder = request.responder] in
            switch $0 {
            case .success(let values): ValuesReply.send(values, to: responder)
            case .failure(let error): responder.fail(error)
            }
        }
    }

    private func demand(_ request: inout Request, isGet: Bool) throws(ProxyError) -> (SubscriptionRequest, Demand) {
        let (server, limits) = (try request.server(among: servers), environment.limits)
        let wish = try SubscriptionReader.read(&request.arguments, for: server, limits: limits, isGet: isGet)
        try request.arguments.finish()
        try request.require(wish.access, on: server)
        guard !isGet || wish.table?.mode != .raw else {
            throw ProxyError(.badRequest, "RAW has no current values to get; subscribe instead")
        }
        let most = limits.subscriptionsPerConnection
        guard request.app.subscriptions.count + request.app.gets.count < most else {
            throw ProxyError(
                .limit, "this connection has \(most) subscriptions, which is maxSubscriptionsPerConnection")
        }
        try server.noteDemand()
        let quota = server.quota(of: request.app.identity, for: wish.access)
        let demand = Demand(
            hub: server.hub, request: wish.feed, scope: wish.scope, account: request.app.account, quota: quota)
        demand.charge.bytes += wish.footprint + (request.responder.id?.string?.footprint ?? 0)
        demand.place()
        if let failure = demand.failure { throw failure }
        return (wish, demand)
    }
}
