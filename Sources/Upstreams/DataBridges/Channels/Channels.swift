import ProxyProtocol
import UpstreamAPI

/// Turns what arrives on channels into the events of their feeds, and keeps their rosters.
final class Channels {
    /// A feed, with what the core knows of it. This outlives sessions and processes.
    struct Listener: Codable {
        let feed: FeedID
        let place: Place
        var wasConfirmed = false
        /// The members that the core knew when the last session ended.
        var formerMembers = Roster()
    }

    /// A channel that the session is in.
    private struct Visit {
        var roster = Roster()
        /// The router lists the members after a join and marks no end. A probe sent behind the join marks it: the list
        /// is whole when its answer or anything else comes, or at `until`.
        var listing: (probe: Int?, until: Instant)?
        /// Whether the listener has been told of this visit.
        var isReported = false
        var isOverfull = false
        var echoes = Echoes()
    }

    private static let longestListing = Duration.seconds(1)

    private(set) var listeners: [Place: Listener] = [:]
    private var places: [FeedID: Place] = [:]
    private var visits: [Place: Visit] = [:]
    /// Channels whose members are being listed, oldest first.
    private var listings = Deque<Place>()
    private let connection: Connection
    private let seats: SeatTable
    private let probes: Probes
    private let context: any UpstreamContext

    init(connection: Connection, seats: SeatTable, probes: Probes, context: any UpstreamContext) {
        self.connection = connection
        self.seats = seats
        self.probes = probes
        self.context = context
    }

    var deadline: Instant? { listings.first.map { visits[$0]?.listing?.until ?? context.now } }

    /// Whether `members` has an answer.
    func isListed(_ place: Place) -> Bool { visits[place].map { $0.listing == nil } ?? false }

    func members(of place: Place) throws(ProxyError) -> JSON {
        if visits[place]?.isOverfull == true { throw overfull(place) }
        return .array(visits[place]?.roster.sorted.map(\.json) ?? [])
    }

    // MARK: Feeds

    func add(_ listener: Listener) {
        listeners[listener.place] = listener
        places[listener.feed] = listener.place
        seats.setListened(true, listener.place, isProven: listener.wasConfirmed)
        confirm(listener.place)
    }

    func remove(_ feed: FeedID) {
        guard let place = places.removeValue(forKey: feed), listeners[place]?.feed == feed else { return }
        listeners[place] = nil
        visits[place]?.isReported = false
        seats.setListened(false, place)
    }

    func delay(_ place: Place, _ error: ProxyError) {
        if let feed = listeners[place]?.feed { context.report(.delayed(error), of: feed) }
    }

    func refuse(_ place: Place, _ error: ProxyError) {
        guard let feed = listeners[place]?.feed else { return }
        context.report(.refused(error), of: feed)
        remove(feed)
    }

    /// Something arrived that could not be read, and any channel may be the poorer.
    func reportGap() {
        for place in listeners.keys.sorted() { report(.gap(.upstream, lost: nil, item: nil), in: place) }
    }

    // MARK: Events

    func entered(_ place: Place) {
        guard place.kind == .channel, seats.isOnline(place) else { return }
        visits[place] = Visit()
        guard place.hasPresence else { return confirm(place) }
        let probe = probes.start(for: nil, timeout: connection.settings.connectionTimeout)
        connection.send(probe)
        visits[place]?.listing = (probe.time, context.now + Self.longestListing)
        listings.append(place)
    }

    /// `reason` is nil if the core will hear of the loss in another way.
    func exited(_ place: Place, reason: GapReason?) {
        guard let visit = visits.removeValue(forKey: place), visit.isReported, let feed = listeners[place]?.feed else {
            return
        }
        listeners[place]?.formerMembers = visit.roster
        if let reason { context.report(.lost(reason), of: feed) }
    }

    func sent(_ message: Message, to place: Place, by client: ClientID) {
        if listeners[place] != nil { visits[place]?.echoes.noteSend(message, by: client, now: context.now) }
    }

    func received(_ message: Message) {
        guard let place = seats.place(withSid: message.sid), visits[place] != nil else { return }
        if message.kind != .joined, visits[place]?.listing != nil { finishListing(place) }
        guard message.kind == .publish else { return presenceChanged(message, in: place) }
        var body = Payload.members(message.payload)
        body["sender"] = message.source.map(JSON.string)
        body["sessionId"] = message.sourceDetail.map(JSON.string)
        body["seqno"] = message.sequence.map(JSON.string)
        body["intime"] = message.time.map { JSON($0) }
        let origin = visits[place]?.echoes.origin(of: message, sessionID: connection.sessionID, now: context.now)
        let channel = place.isWildcard ? message.fence : nil
        report(.message(ChannelMessage(channel: channel, name: message.subject, body: body, origin: origin)), in: place)
    }

    /// Ends the listings that are overdue, or whose probe is no later than the one just `answered`.
    func finishListings(answered: Int? = nil) {
        while let place = listings.first {
            if let listing = visits[place]?.listing {
                let isAnswered = answered.flatMap { answered in listing.probe.map { $0 <= answered } } ?? false
                guard isAnswered || listing.until <= context.now else { return }
                finishListing(place)
            }
            listings.popFirst()
        }
    }

    private func finishListing(_ place: Place) {
        visits[place]?.listing = nil
        confirm(place)
    }

    private func confirm(_ place: Place) {
        guard let listener = listeners[place], let visit = visits[place], seats.isSubscribed(place),
            visit.listing == nil,
            !visit.isReported
        else { return }
        guard !visit.isOverfull else { return refuse(place, overfull(place)) }
        visits[place]?.isReported = true
        listeners[place] = Listener(feed: listener.feed, place: place, wasConfirmed: true)
        report(.confirmed(shape: nil), in: place)
        let arrival: PresenceAction = listener.wasConfirmed ? .enter : .present
        for change in visit.roster.changes(since: listener.formerMembers, arrival: arrival) {
            report(.presence(change), in: place)
        }
    }

    private func presenceChanged(_ message: Message, in place: Place) {
        guard let member = Roster.Member(message, in: place), visits[place]?.isOverfull == false else { return }
        let change =
            message.kind == .joined ? visits[place]?.roster.add(member) : visits[place]?.roster.remove(member.key)
        let limits = connection.settings.common
        if let roster = visits[place]?.roster,
            roster.count > limits.maxCacheEntries || roster.size > limits.maxCacheSize
        {
            visits[place]?.roster = Roster()
            visits[place]?.isOverfull = true
            return refuse(place, overfull(place))
        }
        if let change { report(.presence(change), in: place) }
    }

    private func report(_ event: FeedEvent, in place: Place) {
        if visits[place]?.isReported == true, let feed = listeners[place]?.feed { context.report(event, of: feed) }
    }

    private func overfull(_ place: Place) -> ProxyError {
        ProxyError(.limit, "\(place.label) has more members than maxCacheEntries or maxCacheSize allow")
    }
}
