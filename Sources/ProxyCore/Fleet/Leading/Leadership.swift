import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Decides when this member leads one shared server. It acts only while the leader's key is on its own valid lease, and
/// it has stopped acting before it asks etcd to give that key to another.
///
/// Each `review` compares the records with what should be, and writes what is missing. No step waits for an answer, so a
/// write that fails, or that is carried out late, needs no handling of its own.
final class Leadership {
    enum Wish {
        case lead
        /// Keep what it has, but take nothing.
        case wait
        case leave
        /// Save the session for this member's next process.
        case restart
    }

    struct State: Codable {
        fileprivate var revision: Int
        fileprivate var session: Range<Int>
        fileprivate var savedAt: Instant
        fileprivate var wasOffered: Bool
    }

    private enum Role {
        case following
        case fetching(HTTPExchange, revision: Int)
        case leading(Term)
        /// At rest, with the key still at `revision`. Once it has been offered to another member, that offer may be
        /// carried out at any time, so the key must be written again before this member goes on.
        case holding(SavedSession, revision: Int, wasOffered: Bool)
        /// Another member has the key, and is coming for the session.
        case handingOver(SavedSession, revision: Int)
    }

    /// A leader whose key has been deleted by hand needs a moment to hear of it.
    private static let pauseBeforeTakingOver = Duration.milliseconds(200)
    private static let timeToOffer = Duration.seconds(2)
    /// Members give their streams up after about as long, and the requests in them must not go out much later.
    private static let lifeOfSavedSession = Duration.seconds(5)
    private static let timeToFetch = Duration.seconds(3)
    private static let longestLoginPause = Duration.seconds(3600)

    var settings: ProxySettings { didSet { term?.apply(settings) } }
    /// Keyed digests of the server's settings.
    var digests = JSONObject()
    /// What would end the vendor's session, from the last leader that this member has heard.
    var crashNotes: [UInt8] = [] { didSet { if crashNotes != oldValue { services.crashNotesChanged() } } }
    /// A term has begun or ended.
    var onTerm: () -> Void = {}
    private let server: String
    private let membership: Membership
    private let services: FleetServices
    private let slots: SlotLine
    private let farewells: Farewells
    private var role = Role.following
    private var hasSeenLeader = false
    private var vacantSince: Instant?
    private var standing = Standing()
    private var fetchedRevision: Int?
    private var fetched: SavedSession?
    /// Of an offer whose session has been dropped.
    private var offeredRevision: Int?
    private var knownPause: Instant?
    /// When `review` is due without any news.
    private var nextReview: Instant?

    init(server: String, settings: ProxySettings, membership: Membership, services: FleetServices) {
        (self.server, self.settings, self.membership, self.services) = (server, settings, membership, services)
        slots = SlotLine(server: server, membership: membership, services: services)
        farewells = Farewells(environment: services.environment)
    }

    var term: Term? { if case .leading(let term) = role { term } else { nil } }
    var isIdle: Bool { if case .following = role { farewells.isEmpty } else { false } }
    var isReadyForRestart: Bool { if case .holding = role { farewells.isEmpty } else { isIdle } }
    var deadline: Instant? { .earliest(term?.deadline, nextReview) }

    var needsReview: Bool {
        if let nextReview, nextReview <= services.now { return true }
        guard let term else { return false }
        return term.isFenced || term.isFinished || slots.hasChanged || term.loginsPausedUntil != knownPause
    }

    private var leaderKey: String { Records.Key.leader(server) }
    private var moveKey: String { Records.Key.move(server) }

    /// What the next leader comes for.
    func savedSession(of revision: Int) -> [UInt8]? {
        switch role {
        case .holding(let saved, revision, true), .handingOver(let saved, revision): saved.bytes(at: services.now)
        default: nil
        }
    }

    // MARK: Reviewing

    func review(wishing wish: Wish) {
        nextReview = nil
        guard let records = membership.records else { return stopActing(because: "it has no lease", wishing: wish) }
        let leader = records.leader(of: server)
        let own = leader?.lease == membership.lease ? leader : nil
        if leader != nil { vacantSince = nil }
        let isOutranked = records.hasFitter(than: membership.name, for: server)
        standing.note(isOutranked: isOutranked, isLed: leader != nil, at: services.now)
        if leader != nil, own == nil { hasSeenLeader = true }
        if let term, term.isFenced || own?.revision != term.revision {
            stopActing(because: term.isFenced ? "its lease ran out" : "etcd no longer names it", wishing: wish)
        }
        switch role {
        case .following:
            if let own { return begin(as: own, in: records, wishing: wish) }
            slots.review(records)
            if leader == nil, wish == .lead { campaign(in: records) }
        case .fetching(_, let revision):
            if own?.revision != revision { stopActing(because: "", wishing: wish) }
        case .leading(let term): lead(term, in: records, wishing: wish)
        case .holding(let saved, let revision, let wasOffered):
            guard let own else {
                slots.leaveLine()
                (role, nextReview) = (.handingOver(saved, revision: revision), services.now)
                return
            }
            hold(saved, as: own, mustWriteAgain: wasOffered && own.revision == revision, in: records, wishing: wish)
        case .handingOver(let saved, let revision):
            let isAwaited = leader?.predecessorsRevision == revision && records[moveKey] != nil
            guard !isAwaited || hasExpired(saved) else { return }
            (role, nextReview) = (.following, services.now)
        }
    }

    private func stopActing(because cause: String, wishing wish: Wish) {
        switch role {
        case .fetching(let request, _): request.cancel()
        case .leading(let term):
            services.log(.warning, server: server, "this member stops leading, since \(cause)")
            term.end()
        // The key may still be this member's, and is then written again like any that has been offered.
        case .holding where wish != .leave, .following: return
        case .holding, .handingOver: break
        }
        if case .holding(_, let revision, true) = role { offeredRevision = revision }
        (role, hasSeenLeader) = (.following, true)
        slots.leaveLine()
        onTerm()
    }

    private func campaign(in records: Records) {
        let since = vacantSince ?? services.now
        // A member that can end the last leader's session goes first.
        let isFirst = !hasSeenLeader && records.members.allSatisfy { $0.name == membership.name }
        let pause = Self.pauseBeforeTakingOver * (isFirst ? 0 : crashNotes.isEmpty ? 2 : 1)
        let due = since + pause + standing.handicap
        vacantSince = since
        guard due <= services.now else {
            nextReview = due
            return
        }
        claimKey()
    }

    private func claimKey() {
        let claim = Transaction.Change.put(
            leaderKey, LeaderRecord.value(member: membership.name), lease: membership.lease)
        write([claim, .delete(moveKey)])
    }

    private func write(_ changes: [Transaction.Change]) {
        membership.write(about: leaderKey, Transaction(if: leaderKey, then: changes))
    }

    // MARK: Taking over

    private func begin(as own: LeaderRecord, in records: Records, wishing wish: Wish) {
        guard wish != .restart else { return }
        guard own.revision != offeredRevision else { return claimKey() }
        if let predecessor = own.predecessor, exchange(&fetchedRevision, with: own.revision) != own.revision {
            return fetch(from: predecessor, for: own)
        }
        let saved = fetched.take()
        guard saved != nil || (wish != .leave && !standing.mustYield(at: services.now)) else {
            return write([.delete(leaderKey), .delete(moveKey)])
        }
        act(as: own, from: saved, in: records)
    }

    private func fetch(from predecessor: String, for own: LeaderRecord) {
        let query = [("server", server), ("revision", String(own.predecessorsRevision))]
        (fetched, nextReview) = (nil, services.now)
        guard let request = membership.request(to: predecessor, SavedSession.path, query) else { return }
        let exchange = HTTPExchange(
            request, network: membership.settings.memberNetwork, within: Self.timeToFetch,
            limit: settings.limits.memory,
            services: services
        ) { [self] answer in
            if case .success((200, let body)) = answer { fetched = SavedSession(body, asOf: services.now) }
            if fetched == nil {
                services.log(.warning, server: server, "\(predecessor) has not handed its session over")
            }
            (role, nextReview) = (.following, services.now)
        }
        (role, nextReview) = (.fetching(exchange, revision: own.revision), nil)
    }

    private func act(as own: LeaderRecord, from saved: SavedSession?, in records: Records) {
        func makeTerm(from saved: SavedSession?) -> Term {
            slots.leaveLine()
            return Term(
                revision: own.revision, settings: settings, saved: saved, crashNotes: crashNotes, farewells: farewells,
                slots: slots, membership: membership, services: services
            ) { [weak self] in self?.crashNotes = $0 }
        }
        crashNotes = saved?.head.crashNotes ?? crashNotes
        let usable = saved.flatMap { hasExpired($0) ? nil : $0 }
        var term = makeTerm(from: usable)
        let isResumed = usable.map(term.resume) ?? false
        if !isResumed {
            if usable != nil {
                term.end()
                term = makeTerm(from: nil)
            }
            term.startAfresh(followsAnother: hasSeenLeader || saved != nil, loginsPausedFor: loginPause(in: records))
        }
        services.log(
            .info, server: server,
            "this member leads, " + (isResumed ? "and resumes the session" : "with a new session"))
        (role, nextReview) = (.leading(term), services.now)
        onTerm()
    }

    /// Also asks for a review by then.
    private func hasExpired(_ saved: SavedSession) -> Bool {
        let end = saved.savedAt + Self.lifeOfSavedSession
        if end > services.now { nextReview = .earliest(nextReview, end) }
        return end <= services.now
    }

    // MARK: Leading

    private func lead(_ term: Term, in records: Records, wishing wish: Wish) {
        term.followLogLevels()
        term.offerSlots()
        slots.review(records)
        sharePause(of: term, in: records)
        switch term.phase {
        case .acting where wish == .restart || successor(in: records, wishing: wish) != nil: term.comeToRest()
        case .acting where wish == .leave: term.stop()
        case .acting where standing.mustYield(at: services.now):
            // The next leader might not get through to fetch the session, so it ends here.
            services.log(.warning, server: server, "this member stops leading, since others cannot reach it")
            term.stop()
        case .acting:
            // The move is done, or names a member that cannot lead.
            if records[moveKey] != nil {
                membership.write(about: moveKey, Transaction(if: moveKey, then: [.delete(moveKey)]))
            }
        case .comingToRest, .stopping:
            guard term.isFinished else { return }
            if term.phase == .stopping {
                term.end()
                slots.leaveLine()
                (role, crashNotes, hasSeenLeader) = (.following, [], true)
            } else {
                role = .holding(term.save(), revision: term.revision, wasOffered: false)
            }
            nextReview = services.now
            onTerm()
        }
    }

    /// The member that an operator has named, or else one that can resume the session if this one has to leave.
    private func successor(in records: Records, wishing wish: Wish) -> MemberRecord? {
        let named = records[moveKey]?.value.string
        guard named != nil || wish == .leave else { return nil }
        let others = records.members.filter { $0.name != membership.name && $0.ready.contains(server) }
        if let chosen = others.first(where: { $0.name == named }) { return chosen }
        guard wish == .leave else { return nil }
        let unreachable = records.members.first { $0.name == membership.name }?.cannotReach ?? []
        let ready = records.fittest(for: server, except: membership.name).filter { !unreachable.contains($0.name) }
        return ready.first { $0.differences(in: server, from: digests).isEmpty } ?? ready.first
    }

    private func hold(
        _ saved: SavedSession, as own: LeaderRecord, mustWriteAgain: Bool, in records: Records, wishing wish: Wish
    ) {
        guard wish != .restart else { return }
        let offerEnds = saved.savedAt + Self.timeToOffer
        guard case .holding(_, own.revision, _) = role, offerEnds > services.now,
            let next = successor(in: records, wishing: wish)
        else { return mustWriteAgain ? claimKey() : act(as: own, from: saved, in: records) }
        (role, nextReview) = (.holding(saved, revision: own.revision, wasOffered: true), offerEnds)
        let lease = next.entry.lease
        // A key that is written again keeps its place in the line for a slot.
        let changes: [Transaction.Change] =
            [
                .put(leaderKey, LeaderRecord.value(member: next.name, after: own), lease: lease),
                .put(moveKey, .string(next.name), lease: lease),
            ]
            + slots.keys(in: records).map { .put($0, .null, lease: lease) }
        membership.write(about: leaderKey, Transaction(if: leaderKey, Records.Key.members + next.name, then: changes))
        slots.leaveLine()
    }

    // MARK: Pauses after refused logins

    private func loginPause(in records: Records) -> Duration? {
        guard let end = records[Records.Key.pause(server)]?.value.int else { return nil }
        let left = Duration(clampingMilliseconds: end &- services.environment.wallTime)
        return left > .zero ? min(left, Self.longestLoginPause) : nil
    }

    private func sharePause(of term: Term, in records: Records) {
        knownPause = term.loginsPausedUntil
        guard term.phase == .acting else { return }
        let key = Records.Key.pause(server)
        guard let pause = term.loginPause else {
            if records[key] != nil {
                membership.write(about: key, Transaction(if: key, leaderKey, then: [.delete(key)]))
            }
            return
        }
        guard abs((pause - (loginPause(in: records) ?? .zero)).seconds) > 2 else { return }
        let end = JSON(services.environment.wallTime + pause.milliseconds)
        membership.write(about: key, Transaction(if: key, leaderKey, then: [.put(key, end, lease: 0)]))
    }

    // MARK: Restarts

    func save(to writer: StateWriter) -> State? {
        if let term, term.phase != .stopping, !term.isFenced {
            role = .holding(term.save(), revision: term.revision, wasOffered: false)
        }
        guard case .holding(let saved, let revision, let wasOffered) = role else { return nil }
        return State(
            revision: revision, session: writer.store(saved.bytes(at: saved.savedAt)), savedAt: saved.savedAt,
            wasOffered: wasOffered)
    }

    func restore(_ state: State, from reader: StateReader) throws(UnreadableState) {
        guard let saved = SavedSession(try reader.load(state.session), asOf: state.savedAt) else { return }
        (role, fetchedRevision) = (
            .holding(saved, revision: state.revision, wasOffered: state.wasOffered), state.revision
        )
    }
}
