import Sharing
import UpstreamAPI

/// Knows whose each open link is.
public final class LinkRouter {
    enum Owner {
        case session(UpstreamSession)
        /// Hears how a probe ended.
        case probe((LinkFailure?) -> Void)
    }

    private var owners: [LinkID: Owner] = [:]
    /// A busy link delivers many messages in a row.
    private var latest: (link: LinkID, upstream: any NetworkUpstream, meter: DeliveryMeter)?

    func add(_ link: LinkID, owner: Owner) { owners[link] = owner }

    func remove(_ link: LinkID) {
        owners[link] = nil
        if latest?.link == link { latest = nil }
    }

    public func deliver(_ bytes: Span<UInt8>, as kind: PayloadKind, from link: LinkID) {
        if latest?.link != link {
            guard case .session(let session)? = owners[link] else { return }
            latest = session.network.map { (link, $0, session.deliveries) }
        }
        latest?.meter.noteArrival()
        let upstream = latest?.upstream
        upstream?.link(link, received: bytes, as: kind)
    }

    public func noteBacklog(of link: LinkID, since arrival: Instant) {
        if case .session(let session)? = owners[link] { session.deliveries.noteArrival(at: arrival) }
    }

    public func deliver(_ event: LinkEvent, from link: LinkID) {
        switch (owners[link], event) {
        case (.session(let session)?, .opened): session.network?.link(link, reported: event)
        case (.session(let session)?, _):
            session.linkEnded(link)
            session.network?.link(link, reported: event)
        case (.probe(let finish)?, .ended): finish(nil)
        case (.probe(let finish)?, .failed(let failure)): finish(failure)
        case (.probe?, .opened), (nil, _): break
        }
    }
}
