import ProxyProtocol
import UpstreamAPI

/// Turns what arrives on channels into the events of their feeds, and keeps their rosters.
final class Channels {
    /// A feed, with what the core knows of it. This outlives sessions and processes.
    struct Listener: Codable {
        let feed: FeedID
        let destination: Destination
        var wasConfirmed = false
        /// The members that the core knew when the last session ended.
        var formerMembers = Roster()
    }

    /// A channel that the session is in.
    private final class Visit {
        var roster = Roster()
        /// Set while the router lists the members after a join. It marks no end, so the list counts as whole when the
        /// probe behind the join is answered, when any other message comes, or at `until`.
        var listing: (probe: Int, until: Instant)?
        /// Whether the listener has been told of this visit.
        var isReported = false
        var isOverfull = false
        var echoes = Echoes()
    }

    private static let longestListing = Duration.seconds(1)

    private(set) var listeners: [Destination: Listener] = [:]
    private var destinations: [FeedID: Destination] = [:]
    private var visits: [Destination: Visit] = [:]
    /// Channels whose members are being listed, oldest first.
    private var listings = Deque<Destination>()
    private let connection: Connection
    private let memberships: MembershipTable
    private let probes: Probes
    private var context: any UpstreamContext { connection.context }

    init(connection: Connection, memberships: MembershipTable, probes: Probes) {
        self.connection = connection
        self.memberships = memberships
        self.probes = probes
    }

    var deadline: Instant? { listings.first.map { visits[$0]?.listing?.until ?? context.now } }

    /// Whether `members` has an answer.
    func isListed(_ destination: Destination) -> Bool { visits[destination].map { $0.listing == nil } ?? false }

    func members(of destination: Destination) throws(ProxyError) -> LongList {
        if visits[destination]?.isOverfull == true { throw overfull(destination) }
        return (visits[destination]?.roster ?? Roster()).list
    }

    // MARK: Feeds

    func add(_ listener: Listener) {
        listeners[listener.destination] = listener
        destinations[listener.feed] = listener.destination
        memberships.setListened(true, listener.destination, isProven: listener.wasConfirmed)
        confirm(listener.destination)
    }

    func remove(_ feed: FeedID) {
        guard let destination = destinations.removeValue(forKey: feed), listeners[destination]?.feed == feed else {
            return
        }
        listeners[destination] = nil
        visits[destination]?.isReported = false
        memberships.setListened(false, destination)
    }

    func delay(_ destination: Destination, _ error: ProxyError) {
        if let feed = listeners[destination]?.feed { context.report(.delayed(error), of: feed) }
    }

    func refuse(_ destination: Destination, _ error: ProxyError) {
        guard let feed = listeners[destination]?.feed else { return }
        context.report(.refused(error), of: feed)
        remove(feed)
    }

    /// Reports a gap on every channel, since an unreadable event could have been for any of them.
    func reportGap() {
        for destination in listeners.keys.sorted() { report(.gap(.upstream, lost: nil, item: nil), in: destination) }
    }

    // MARK: Events

    func entered(_ destination: Destination) {
        guard destination.kind == .channel, memberships.isOnline(destination) else { return }
        visits[destination] = Visit()
        guard destination.hasPresence else { return confirm(destination) }
        visits[destination]?.listing = (probes.send(), context.now + Self.longestListing)
        listings.append(destination)
    }

    /// `reason` is nil if the core will hear of the loss in another way.
    func exited(_ destination: Destination, reason: GapReason?) {
        guard let visit = visits.removeValue(forKey: destination), visit.isReported,
            let feed = listeners[destination]?.feed
        else {
            return
        }
        listeners[destination]?.formerMembers = visit.roster
        if let reason { context.report(.lost(reason), of: feed) }
    }

    func sent(_ message: Message, to destination: Destination, by client: ClientID) {
        if listeners[destination] != nil { visits[destination]?.echoes.noteSend(message, by: client, now: context.now) }
    }

    func received(_ message: Message) {
        guard let destination = memberships.destination(withSid: message.sid), let visit = visits[destination] else {
            return
        }
        if message.kind != .joined, visit.listing != nil { finishListing(destination) }
        guard message.kind == .publish else { return presenceChanged(message, in: destination) }
        let body = WrittenObject(expecting: message.payload.count) { out in
            @inline(__always) func put(_ head: StaticString, _ text: String?) {
                guard let text else { return }
                out.put(head)
                out.put(string: text)
                out.put(",")
            }
            Payload.write(message.payload, to: &out)
            put(#""sender":"#, message.source)
            put(#""sessionId":"#, message.sourceDetail)
            put(#""seqno":"#, message.sequence)
            guard let time = message.time else { return }
            out.put(#""intime":"#)
            out.put(time)
        }
        let origin = visit.echoes.origin(of: message, sessionID: connection.sessionID, now: context.now)
        let channel = destination.isWildcard ? message.fence : nil
        guard visit.isReported, let feed = listeners[destination]?.feed else { return }
        context.report(
            .message(ChannelMessage(channel: channel, name: message.subject, body: body, origin: origin)), of: feed)
    }

    /// Ends the listings that are overdue, or whose probe is no later than the one just `answered`.
    func finishListings(answered: Int? = nil) {
        while let destination = listings.first {
            if let listing = visits[destination]?.listing {
                let isAnswered = answered.map { listing.probe <= $0 } ?? false
                guard isAnswered || listing.until <= context.now else { return }
                finishListing(destination)
            }
            listings.popFirst()
        }
    }

    private func finishListing(_ destination: Destination) {
        visits[destination]?.listing = nil
        confirm(destination)
    }

    private func confirm(_ destination: Destination) {
        guard let listener = listeners[destination], let visit = visits[destination],
            memberships.isSubscribed(destination),
            visit.listing == nil,
            !visit.isReported
        else { return }
        guard !visit.isOverfull else { return refuse(destination, overfull(destination)) }
        visits[destination]?.isReported = true
        listeners[destination] = Listener(feed: listener.feed, destination: destination, wasConfirmed: true)
        report(.confirmed(shape: nil), in: destination)
        let arrival: PresenceAction = listener.wasConfirmed ? .enter : .present
        for change in visit.roster.changes(since: listener.formerMembers, arrival: arrival) {
            report(.presence(change), in: destination)
        }
    }

    private func presenceChanged(_ message: Message, in destination: Destination) {
        guard let member = Roster.Member(message, in: destination), visits[destination]?.isOverfull == false else {
            return
        }
        let change =
            message.kind == .joined
            ? visits[destination]?.roster.add(member) : visits[destination]?.roster.remove(member.key)
        let limits = connection.settings.common
        if let roster = visits[destination]?.roster,
            roster.count > limits.maxCacheEntries || roster.size > limits.maxCacheSize
        {
            visits[destination]?.roster = Roster()
            visits[destination]?.isOverfull = true
            return refuse(destination, overfull(destination))
        }
        if let change { report(.presence(change), in: destination) }
    }

    private func report(_ event: FeedEvent, in destination: Destination) {
        if visits[destination]?.isReported == true, let feed = listeners[destination]?.feed {
            context.report(event, of: feed)
        }
    }

    private func overfull(_ destination: Destination) -> ProxyError {
        ProxyError(.limit, "\(destination.label) has more members than maxCacheEntries or maxCacheSize allow")
    }
}
