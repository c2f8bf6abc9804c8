import CoreSupport
import UpstreamAPI

/// The sends that wait for one server. Past the limit, a tenth more is open to apps that have next to nothing
/// waiting, so that an app that floods the queue does not lock the others out.
struct SendBudget {
    private struct Load {
        var count = 0
        var size = 0

        func fits(_ added: Int, count maxCount: Int, size maxSize: Int) -> Bool {
            count < maxCount && size + added <= maxSize
        }
    }

    private var total = Load()
    private var byClient: [ClientID: Load] = [:]

    var count: Int { total.count }

    func admits(_ size: Int, from client: ClientID, limits: Limits) -> Bool {
        let (maxCount, maxSize) = (limits.waitingSends, limits.waitingSendSize)
        if total.fits(size, count: maxCount, size: maxSize) { return true }
        return total.fits(size, count: maxCount + maxCount / 10, size: maxSize + maxSize / 10)
            && byClient[client, default: Load()].fits(size, count: maxCount / 100, size: maxSize / 100)
    }

    mutating func add(_ size: Int, from client: ClientID) { change(client, count: 1, size: size) }
    mutating func remove(_ size: Int, from client: ClientID) { change(client, count: -1, size: -size) }

    private mutating func change(_ client: ClientID, count: Int, size: Int) {
        let own = byClient[client] ?? Load()
        total = Load(count: total.count + count, size: total.size + size)
        byClient[client] = own.count + count == 0 ? nil : Load(count: own.count + count, size: own.size + size)
    }
}
