import Sharing
import UpstreamAPI

/// A server as its feeds see it: whichever session it has at the time.
final class UpstreamSupplier: FeedSupplier {
    private unowned let server: Server

    init(server: Server) { self.server = server }

    var status: UpstreamStatus { server.status }
    var isMakingFirstAttempt: Bool { server.isMakingFirstAttempt }
    var linger: Duration { server.settings.linger }
    var feedLimit: Int? { server.session.hasEnded ? nil : server.session.upstream.feedLimit }
    var waitsForReaders: Bool { !server.session.hasEnded && server.session.upstream.waitsForReaders }
    var historyLifetime: Duration? { server.session.history?.historyLifetime }

    func isValidItem(_ name: String) -> Bool { server.session.tables?.isValidItem(name) == true }
    func itemsThatFit(in table: TableRequest) -> Int { server.session.tables?.itemsThatFit(in: table) ?? 0 }
    func demandDecreased() { server.demandDecreased() }

    func subscribe(_ id: FeedID, to request: FeedRequest) {
        server.session.call {
            switch request {
            case .table(let table): $0.tables?.subscribe(id, to: table)
            case .channel(let channel): $0.channels?.subscribe(id, to: channel)
            }
        }
    }

    func unsubscribe(_ id: FeedID) { server.session.call { $0.upstream.unsubscribe(id) } }

    func setFrequency(_ frequency: Frequency, of id: FeedID) {
        server.session.call { $0.tables?.setFrequency(frequency, of: id) }
    }

    func fetchBacklog(of id: FeedID, _ rewind: Rewind, ticket: Int) {
        server.session.call { $0.history?.fetchBacklog(of: id, rewind, ticket: ticket) }
    }
}
