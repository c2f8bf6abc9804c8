import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// Keeps the open durable sends within their limits, which all users share.
struct SendQuota {
    private typealias Load = (count: Int, size: Int)

    private var total: Load = (0, 0)
    private var byUser: [Principal: Load] = [:]

    func checkRoom(for size: Int, of user: Principal, within limits: Limits) throws(ProxyError) {
        guard size <= min(limits.waitingSendSize, limits.durableSendSize) else {
            throw ProxyError(.tooLarge, "the send is larger than maxWaitingSendSize or maxDurableSendSize")
        }
        let own = byUser[user] ?? (0, 0)
        guard FairShare.admits(total: total.count, own: own.count, limit: limits.durableSends),
            FairShare.admits(size, total: total.size, own: own.size, limit: limits.durableSendSize)
        else {
            let cause = "too many durable sends are queued (maxDurableSends, maxDurableSendSize)"
            throw ProxyError(.limit, "\(cause); this one was not stored")
        }
    }

    mutating func count(_ send: DurableSend, sign: Int) {
        let (own, size) = (byUser[send.peer.user] ?? (0, 0), sign * send.request.count)
        total = (total.count + sign, total.size + size)
        byUser[send.peer.user] = own.count + sign == 0 ? nil : (own.count + sign, own.size + size)
    }
}
