import Sharing
import UpstreamAPI

/// Whoever has links without being an upstream.
public protocol LinkUser: AnyObject {
    func link(_ link: LinkID, reported event: LinkEvent)
    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind)
}

/// Knows whose each open link is.
public final class LinkRouter {
    enum Owner {
        case session(UpstreamSession)
        case user(any LinkUser)
        /// Hears how a probe ended.
        case probe((LinkFailure?) -> Void)
    }

    private var owners: [LinkID: Owner] = [:]
    /// A busy link delivers many messages in a row.
    private var latest: (link: LinkID, upstream: any NetworkUpstream, meter: DeliveryMeter)?

    func add(_ link: LinkID, owner: Owner) { owners[link] = owner }

    public func add(_ link: LinkID, user: any LinkUser) { add(link, owner: .user(user)) }

    public func remove(_ link: LinkID) {
        owners[link] = nil
        if latest?.link == link { latest = nil }
    }

    public func deliver(_ bytes: Span<UInt8>, as kind: PayloadKind, from link: LinkID) {
        if latest?.link != link {
            switch owners[link] {
            case .session(let session)?: latest = session.network.map { (link, $0, session.deliveries) }
            case .user(let user)?: return user.link(link, received: bytes, as: kind)
            case .probe?, nil: return
            }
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
        case (.user(let user)?, .opened): user.link(link, reported: event)
        case (.user(let user)?, _):
            remove(link)
            user.link(link, reported: event)
        case (.probe(let finish)?, .ended): finish(nil)
        case (.probe(let finish)?, .failed(let failure)): finish(failure)
        case (.probe?, .opened), (nil, _): break
        }
    }
}
