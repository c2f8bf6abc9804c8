import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Presence on one channel: everyone's members, this machine's own, and the `presence` operation.
final class ChannelPresence {
    struct State: Codable {
        var members = PresenceSet()
        var local = LocalMembers()
        /// Members that were given up and that Ably may still have, because their leave could not be sent.
        var unsentLeaves: Set<ExactString>?
    }

    typealias Get = (request: PresenceRequest, deadline: Instant)

    /// Bounds the members that wait here while the server is away. Ably itself allows far fewer on a channel.
    private static let maxLocalMembers = 20_000

    private(set) var state = State()
    private var costs: PresenceCosts
    private let channel: ChannelName
    private let services: ChannelServices
    private var gets: [Get] = []
    private var framesUnderWay = 0
    /// Members whose re-entry was refused for a temporary cause.
    private var retries: (names: Set<ExactString>, at: Instant)?
    /// How often the channel has failed and taken all members with it, and why it last did.
    private var failures: (count: Int, last: ProxyError?) = (0, nil)
    private var granted: Frame.Flags = []
    private var lane: Lane { .presence(channel: ExactString(channel.text)) }
    private var environment: Environment { services.environment }

    init(channel: ChannelName, services: ChannelServices) {
        self.channel = channel
        self.services = services
        costs = PresenceCosts(context: services.environment.context)
    }

    func restore(_ saved: State) {
        (state, costs) = (saved, PresenceCosts(context: environment.context))
        costs.noteSet(size: state.members.size)
        for name in state.local.names { costs.count(state.local.cost(of: name), sign: 1) }
    }

    /// The set is out of date, and nobody needs to compare it with the next.
    func forgetOthers() {
        state.members = PresenceSet()
        costs.noteSet(size: 0)
    }

    func hasMembers(of client: ClientID) -> Bool { costs.charges(client) }

    var hasGets: Bool { !gets.isEmpty }
    var requestCount: Int { gets.count + framesUnderWay }
    var needsAttachment: Bool { state.local.count > 0 || requestCount > 0 || state.unsentLeaves != nil }
    var deadline: Instant? {
        gets.isEmpty ? retries?.at : Instant.earliest(gets.lazy.map(\.deadline).min(), retries?.at)
    }

    var isOverfull: Bool {
        let limits = environment.settings.common
        return state.members.count > limits.maxCacheEntries || state.members.size > limits.maxCacheSize
    }

    func perform(_ request: PresenceRequest, channelState: ChannelMachine.State) throws(ProxyError) {
        let isAway = !services.connection.state.acceptsRequests || channelState == .suspended
        if request.action == .leave, let name = request.member { return try leave(name, request, isAway: isAway) }
        guard services.connection.state.acceptsRequests else { throw services.connection.unavailable }
        guard !isAway else {
            throw AblyError(91005, "its members are not known")
                .reported(as: .notConnected, "channel \(channel.text.quoted) is suspended")
        }
        guard request.action != .get, let name = request.member else {
            gets.append((request, request.deadline ?? environment.now + .seconds(30)))
            if channelState == .attached { answerGets() }
            return
        }
        guard
            state.local.contains(name)
                || FairShare.admits(
                    total: state.local.count, own: state.local.count(ownedBy: request.client),
                    limit: Self.maxLocalMembers)
        else {
            throw ProxyError(.limit, "\(Self.maxLocalMembers) members are entered on this channel already")
        }
        guard environment.settings.queueMessages || request.isServerWaking || services.connection.state == .connected
        else {
            throw services.connection.unavailable
        }
        try services.publishQueue.checkRoom(for: Self.size(of: request.content, name), from: request.client)
        change(name) { $0.claim(name, for: request.client, operation: request.operation) }
        let data = request.content
        submit(request.action == .enter ? .enter : .update, name, data, request) { [self] error in
            if error == nil { cameBack(name) }
            let followUp = change(name) {
                $0.settle(name, for: request.client, operation: request.operation, data: data, error: error)
            }
            switch followUp {
            case .leave: submitLeave(name)
            case .enter(let data): reenter(name, data)
            case nil: break
            }
        }
    }

    func clientLeft(_ client: ClientID) {
        for name in state.local.names(ownedBy: client) where release(name, from: client) {
            submitLeave(name)
        }
    }

    /// Takes an ATTACHED after which the set has to be learnt again.
    func attached(_ frame: Frame) -> [PresenceChange] {
        granted = frame.flags
        retries = nil
        for name in state.unsentLeaves.take()?.sorted() ?? [] { repeatLeave(name) }
        reenter(state.local.entered)
        state.members.beginSync(id: nil)
        return frame.flags.contains(.hasPresence) ? [] : endSync()
    }

    func receive(_ frame: Frame, cipherKey: [UInt8]?) -> [PresenceChange] {
        let cursor = (frame.channelSerial ?? "").split(separator: ":", maxSplits: 1, omittingEmptySubsequences: false)
        if frame.action == .sync { state.members.beginSync(id: String(cursor[0])) }
        let events = frame.presence.compactMap { PresenceSet.Member($0, cipherKey: cipherKey) }
        let changes = events.compactMap { state.members.apply($0) }
        costs.noteSet(size: state.members.size)
        return frame.action == .sync && (cursor.count < 2 || cursor[1].isEmpty) ? changes + endSync() : changes
    }

    func wake() {
        let error = ProxyError(.timeout, "the members of \(channel.text.quoted) did not come in time")
        failGets(error) { $0.deadline <= environment.now }
        guard let (names, due) = retries, due <= environment.now else { return }
        retries = nil
        reenter(names.sorted())
    }

    /// Local members are entered again once the channel is back.
    func channelWentAway(_ error: ProxyError) {
        failRequests(error)
        retries = nil
        // A suspended connection may be resumed with its members. Otherwise they go with the connection or a DETACH,
        // or the next sync finds them. It cannot find one whose enter is unanswered, and so may be sent again.
        let mayStillEnter = framesUnderWay > 0 && services.connection.state.acceptsRequests
        if services.connection.state != .suspended, !mayStillEnter { state.unsentLeaves = nil }
        for name in state.local.entered { wentAway(name, error) }
    }

    func channelFailed(_ error: ProxyError) {
        for name in state.local.entered { tellOwners(of: name, .failed, error) }
        (retries, failures) = (nil, (failures.count + 1, error))
        restore(State())
        failRequests(error)
    }

    func failRequests(_ error: ProxyError) {
        failGets(error)
        if framesUnderWay > 0 { services.publishQueue.failWaiting(in: lane, error) }
    }

    func failGets(_ error: ProxyError, where matches: (Get) -> Bool = { _ in true }) {
        for get in gets where matches(get) { environment.reply(get.request.operation, error: error) }
        gets.removeAll(where: matches)
    }

    @discardableResult private func change<Result>(_ name: ExactString, _ body: (inout LocalMembers) -> Result)
        -> Result
    {
        let before = state.local.cost(of: name)
        let result = body(&state.local)
        costs.count(state.local.cost(of: name), sign: 1)
        costs.count(before, sign: -1)
        return result
    }

    private func release(_ name: ExactString, from client: ClientID) -> Bool {
        change(name) { $0.release(name, from: client) }
    }

    private func leave(_ name: ExactString, _ request: PresenceRequest, isAway: Bool) throws(ProxyError) {
        guard state.local.isOwned(name, by: request.client) || !state.local.contains(name) else {
            throw ProxyError(.forbidden, "another app entered \(name.text.quoted), and only that app can remove it")
        }
        try services.publishQueue.checkSize(Self.size(of: request.content, name))
        if release(name, from: request.client) {
            guard isAway else { return submitLeave(name, request.content, request) }
            leaveOnceAttached(name)
        }
        environment.reply(request.operation)
    }

    /// A member that was given up must go, so its leave is repeated until Ably answers, also after a restart.
    private func submitLeave(_ name: ExactString, _ fields: JSONObject = [:], _ request: PresenceRequest? = nil) {
        guard services.publishQueue.isOpen else { return leaveOnceAttached(name) }
        submit(.leave, name, fields, request) { [self, earlierFailures = failures.count] error in
            // A channel that fails takes its members with it.
            guard failures.count == earlierFailures else { return }
            switch error?.code {
            case .timeout, .outcomeUnknown: repeatLeave(name)
            case .notConnected: leaveOnceAttached(name)
            default: break
            }
        }
    }

    private func repeatLeave(_ name: ExactString) {
        if state.local.contains(name) { state.local.doubt(name) } else { submitLeave(name) }
    }

    private func leaveOnceAttached(_ name: ExactString) {
        guard services.connection.state.acceptsRequests || services.connection.state == .suspended else { return }
        var names = state.unsentLeaves.take() ?? []
        names.insert(name)
        state.unsentLeaves = names
    }

    private func endSync() -> [PresenceChange] {
        let changes = state.members.endSync(now: environment.context.wallTime)
        costs.noteSet(size: state.members.size)
        // A leave that could not be sent at the time has left its member behind on a resumed connection.
        for member in state.members.present where member.connectionID == services.connection.session?.id {
            let name = ExactString(member.clientID)
            if !state.local.contains(name) { submitLeave(name) }
        }
        answerGets()
        return changes
    }

    /// Short lists are made at once, so an app's further requests wait while it has no room.
    func answerGets() {
        guard !state.members.isSyncing, !gets.isEmpty else { return }
        guard granted.grants(.presenceSubscribe) else {
            let cause = AblyError(40160, status: 401, "the attachment does not have the presence_subscribe mode")
            return failGets(cause.reported(as: .refused, "cannot list the members"))
        }
        var byName = Dictionary(gets.compactMap(\.request.member).map { ($0, [PresenceSet.Member]()) }) { $1 }
        if !byName.isEmpty {
            for member in state.members.present { byName[ExactString(member.clientID)]?.append(member) }
        }
        var answered: Set<ClientID> = []
        for get in exchange(&gets, with: []) {
            let request = get.request
            guard answered.insert(request.client).inserted || environment.context.hasRoom(request.client) else {
                gets.append(get)
                continue
            }
            let named = request.member.flatMap { byName[$0] }
            let members = named.map(AnySequence.init) ?? AnySequence(state.members.present)
            let size = named?.reduce(0) { $0 + $1.size } ?? state.members.size
            environment.context.reply(
                to: request.operation, with: LongList("members", size: size, objects: members.lazy.map(\.listed)))
        }
    }

    private func reenter(_ names: [ExactString]) {
        for (name, data) in state.local.reentries(among: names) { reenter(name, data) }
    }

    /// Enters the member under its old id if the connection is the same, so that others see no second event. They
    /// would miss a change of data too, so a member in doubt gets a new id.
    private func reenter(_ name: ExactString, _ data: JSONObject) {
        var fields = data
        let known = state.members[services.connection.session?.id ?? "", name.text]
        if let known, known.order != nil, !state.local.isInDoubt(name) {
            fields["id"] = known.id.map(JSON.string)
        }
        submit(.enter, name, fields) { [self] error in
            guard let error else { return cameBack(name) }
            // Without an answer from Ably the channel is away, and its next attachment enters the member.
            guard let cause = environment.error(from: error.upstream.map(JSON.object)), error.code != .notConnected
            else { return }
            reentryRefused(name, by: cause)
        }
    }

    private func reentryRefused(_ name: ExactString, by cause: AblyError) {
        let error = cause.reported(as: .refused, "cannot enter \(name.text.quoted) on \(channel.text.quoted) again")
        environment.context.log(.warning, .subscriptions, error.message)
        guard cause.isPassing || cause.isTokenError else {
            tellOwners(of: name, .failed, error)
            return change(name) { $0.forget(name) }
        }
        wentAway(name, error)
        let delay = ConnectionMachine.retryDelay(
            base: environment.timeouts.channelRetry, attempt: 1, chance: environment.context.randomFraction())
        if retries == nil { retries = ([], environment.now + delay) }
        retries?.names.insert(name)
    }

    private func wentAway(_ name: ExactString, _ error: ProxyError) {
        if state.local.mark(name, isAway: true) { tellOwners(of: name, .stale, error) }
    }

    private func cameBack(_ name: ExactString) {
        retries?.names.remove(name)
        if state.local.mark(name, isAway: false) { tellOwners(of: name, .live, nil) }
    }

    private func tellOwners(of name: ExactString, _ membership: SubscriptionState, _ error: ProxyError?) {
        var members: JSONObject = [
            "channel": JSON(channel.text), "member": JSON(name.text), "state": JSON(membership.rawValue),
        ]
        members["error"] = error?.json
        for client in state.local.owners(of: name) {
            environment.context.report(.clientEvent(client, name: "membership", members: members))
        }
    }

    /// The size that Ably counts against `maxMessageSize`.
    private static func size(of content: JSONObject, _ name: ExactString) -> Int {
        Payload(wire: content).size + (content["extras"]?.bytes.count ?? 0) + name.text.utf8.count
    }

    private func submit(
        _ action: PresenceSet.Action, _ name: ExactString, _ fields: JSONObject = [:],
        _ request: PresenceRequest? = nil,
        then: @escaping (ProxyError?) -> Void = { _ in }
    ) {
        guard services.publishQueue.isOpen else { return }
        var item: JSONObject = ["action": JSON(action.rawValue)] + fields
        if services.connection.identity.map({ ExactString($0) }) != name { item["clientId"] = JSON(name.text) }
        let outgoing = Outgoing(channel: channel, isPresence: true, item: item, size: Self.size(of: fields, name))
        framesUnderWay += 1
        services.publishQueue.submit(outgoing, in: lane, deadline: request?.deadline) {
            [self, earlierFailures = failures.count] _, outcome in
            framesUnderWay -= 1
            // After a resume, the ACK of an enter can follow the ERROR that has removed the member.
            let error = outcome ?? (action != .leave && failures.count > earlierFailures ? failures.last : nil)
            if let request { environment.reply(request.operation, error: error) }
            then(error)
        }
    }
}
