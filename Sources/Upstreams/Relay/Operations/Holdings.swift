import ProxyProtocol
import UpstreamAPI

/// Something that apps hold at the hub beyond a request's end.
enum HeldName: Hashable, Comparable, Codable {
    case member(channel: ExactString, name: ExactString)
    case function(ExactString)
    /// The `mpn` events.
    case pushWatch

    /// What an operation takes or, with `releases`, gives up.
    static func of(_ name: String, _ request: JSONObject, defaultMember: String?) -> (held: HeldName, releases: Bool)? {
        switch name {
        case "register", "unregister":
            return request["function"]?.string.map { (.function(ExactString($0)), name == "unregister") }
        case "mpn.register", "mpn.watch": return (.pushWatch, false)
        case "presence":
            let action = request["action"]?.string?.trimmed.lowercased() ?? "get"
            guard action != "get", let channel = request["channel"]?.string else { return nil }
            let member = request["member"]?.string ?? defaultMember ?? ""
            return (.member(channel: ExactString(channel), name: ExactString(member)), action == "leave")
        default: return nil
        }
    }

    fileprivate var ownersPrivilege: String {
        switch self {
        case .member(_, let name): "another app entered \(name.text.quoted), and only that app can remove it"
        case .function(let name): "only the app that registered \(name.text.quoted) may unregister it"
        case .pushWatch: "another app is watching"
        }
    }
}

extension ProxyError {
    /// Nobody has said no, so the request may well work in a moment.
    var isOfTheConnection: Bool { [.notConnected, .timeout, .outcomeUnknown, .sessionLimit].contains(code) }
}

/// The hub sees one app, so the relay keeps which of its own holds what. It gives that up when the last of them has
/// left, and takes it again on a new connection.
final class Holdings {
    fileprivate struct Claim: Codable {
        let client: ClientID
        var grant: Grant?
        var names: AccessNames?
        /// The numbers of its requests that are under way.
        var pending: [Int] = []
        var isConfirmed = false
    }

    struct Entry: Codable {
        fileprivate let name: HeldName
        fileprivate var claims: [Claim] = []
        /// The members of the last request that the hub has accepted.
        fileprivate var accepted: JSONObject?
        /// The hub may have it, though it has accepted nothing.
        fileprivate var isInDoubt = false
        /// The hub has lost it.
        fileprivate var isAway = false
        /// Why the hub does not take it again, as its owners have been told.
        fileprivate var refusal: ErrorCode?
    }

    /// The hub may still count the last connection, which holds the same.
    private static let backoff = Backoff(first: .seconds(1), cap: .seconds(15), steadyAttempts: 3)

    private(set) var deadline: Instant?
    /// Who a member is whose request names none. Until that is known, it has the empty name.
    var defaultMember: String? { didSet { if defaultMember != oldValue { nameDefaultMembers() } } }
    private let connection: HubConnection
    private var entries: [HeldName: Entry] = [:]
    private var charges: [ClientID: [HeldName: any Holding]] = [:]
    private var due: Set<HeldName> = []
    private var attempts = 0
    private var context: any UpstreamContext { connection.context }

    init(connection: HubConnection) { self.connection = connection }

    var count: Int { entries.count }
    var saved: [Entry] { entries.sortedValues }

    /// The operations that were under way have been answered.
    func restore(_ saved: [Entry]) {
        for entry in saved {
            entries[entry.name] = entry
            for claim in entry.claims { charge(claim.client, for: entry.name, size: entry.accepted?.footprint ?? 0) }
            if entry.isAway { retry(entry.name) }
        }
    }

    func owners(of name: HeldName) -> [ClientID] { entries[name]?.claims.map(\.client) ?? [] }

    func tellOwners(of name: HeldName, _ event: String, _ members: JSONObject) {
        for client in owners(of: name) { context.report(.clientEvent(client, name: event, members: members)) }
    }

    var functionOwners: [ClientID] {
        entries.keys.filter { if case .function = $0 { true } else { false } }.sorted().flatMap(owners).withoutRepeats
    }

    func lastingAccess(of client: ClientID) -> [AccessNeed] {
        names(heldBy: client).compactMap { name in
            let claim = entries[name]?.claims.first { $0.client == client }
            return claim?.grant.map { .grant($0, claim?.names ?? .unbounded) }
        }
    }

    // MARK: Apps' requests

    /// Call it as the request is written, and `settle` with its outcome.
    func claim(_ name: HeldName, for client: ClientID, number: Int, access: AccessNeed, size: Int) throws(ProxyError) {
        var entry = entries[name] ?? Entry(name: name)
        if case .function(let function) = name, entry.claims.contains(where: { $0.client != client }) {
            throw ProxyError(
                .refused, "another app has registered \(function.text.quoted); it must unregister or leave first")
        }
        let position = entry.claims.firstIndex { $0.client == client } ?? entry.claims.count
        if position == entry.claims.count { entry.claims.append(Claim(client: client)) }
        if case .grant(let grant, let names) = access {
            (entry.claims[position].grant, entry.claims[position].names) = (grant, names)
        }
        entry.claims[position].pending.append(number)
        entries[name] = entry
        charge(client, for: name, size: size)
    }

    func settle(_ name: HeldName, for client: ClientID, number: Int, request: JSONObject, error: ProxyError?) {
        let name = named(name)
        guard var entry = entries[name], let position = entry.claims.firstIndex(where: { $0.pending.contains(number) })
        else {
            // A hub that is waking carries out a release at once, and what was asked before it later.
            if error == nil { dropIfUnowned(name) }
            return
        }
        entry.claims[position].pending.removeAll { $0 == number }
        entry.isInDoubt = entry.isInDoubt || error?.code == .outcomeUnknown
        if error == nil { (entry.claims[position].isConfirmed, entry.accepted) = (true, request) }
        entries[name] = entry
        if !entry.claims[position].isConfirmed, entry.claims[position].pending.isEmpty { giveUp(name, of: client) }
        if case .function = name, error == nil { takenAgain(name, error: nil) }
    }

    /// Returns whether the hub has to hear of it.
    func release(_ name: HeldName, from client: ClientID) throws(ProxyError) -> Bool {
        guard entries[name] != nil else { return true }
        guard owners(of: name).contains(client) else { throw ProxyError(.forbidden, name.ownersPrivilege) }
        guard let last = remove(client, from: name) else { return false }
        // It may be on its way back, but the hub's answer is of no concern to the app if it is not.
        if last.isAway { dropAtHub(name) }
        return !last.isAway
    }

    /// For what the hub may have although it was released, since nothing else would ever give it up.
    func dropIfUnowned(_ name: HeldName) {
        if entries[named(name)] == nil { dropAtHub(name) }
    }

    func clientLeft(_ client: ClientID) {
        for name in names(heldBy: client) { giveUp(name, of: client) }
    }

    private func names(heldBy client: ClientID) -> [HeldName] { charges[client]?.keys.sorted() ?? [] }

    private func named(_ name: HeldName) -> HeldName {
        guard case .member(let channel, let member) = name, member.text.isEmpty, let defaultMember else { return name }
        return .member(channel: channel, name: ExactString(defaultMember))
    }

    private func nameDefaultMembers() {
        for old in entries.sortedValues where named(old.name) != old.name {
            let name = named(old.name)
            var entry = entries[name] ?? Entry(name: name, isAway: old.isAway)
            (entry.accepted, entry.isInDoubt) = (entry.accepted ?? old.accepted, entry.isInDoubt || old.isInDoubt)
            for claim in old.claims {
                _ = remove(claim.client, from: old.name)
                charge(claim.client, for: name, size: entry.accepted?.footprint ?? 0)
                guard let position = entry.claims.firstIndex(where: { $0.client == claim.client }) else {
                    entry.claims.append(claim)
                    continue
                }
                entry.claims[position].pending += claim.pending
                if claim.isConfirmed { entry.claims[position].isConfirmed = true }
            }
            entries[name] = entry
            if entry.isAway { retry(name) }
        }
    }

    private func charge(_ client: ClientID, for name: HeldName, size: Int) {
        let holding = charges[client]?[name] ?? context.makeHolding(for: client)
        holding.bytes = 400 + size
        charges[client, default: [:]][name] = holding
    }

    /// Returns the entry as it was, if that was its last claim.
    private func remove(_ client: ClientID, from name: HeldName) -> Entry? {
        let before = entries[name]
        charges[client]?[name] = nil
        if charges[client]?.isEmpty == true { charges[client] = nil }
        entries[name]?.claims.removeAll { $0.client == client }
        guard entries[name]?.claims.isEmpty == true else { return nil }
        entries[name] = nil
        return before
    }

    private func giveUp(_ name: HeldName, of client: ClientID) {
        guard let last = remove(client, from: name),
            last.accepted != nil || last.isInDoubt || !last.claims[0].pending.isEmpty
        else { return }
        dropAtHub(name)
    }

    private func dropAtHub(_ name: HeldName) {
        switch name {
        case .function(let function): connection.ask("unregister", ["function": .string(function.text)])
        case .member(let channel, let member):
            var request: JSONObject = ["channel": .string(channel.text), "action": "leave"]
            if !member.text.isEmpty { request["member"] = .string(member.text) }
            connection.ask("presence", request)
        case .pushWatch: break
        }
    }

    // MARK: The connection

    func connectionClosed(because error: ProxyError) {
        (due, deadline, attempts) = ([], nil, 0)
        for entry in entries.sortedValues where !entry.isAway {
            entries[entry.name]?.isAway = true
            announce(entry.name, .stale, error)
        }
    }

    func takeAllAgain() { entries.keys.sorted().forEach(takeAgain) }

    func wake() {
        guard let time = deadline, time <= context.now else { return }
        deadline = nil
        exchange(&due, with: []).sorted().forEach(takeAgain)
    }

    func takenAgain(_ name: HeldName, error: ProxyError?) {
        if error == nil { dropIfUnowned(name) }
        guard entries[name]?.isAway == true else { return }
        if case .function(let function) = name { noteRefusal(error, of: function) }
        if case .member = name, let error, !error.isOfTheConnection, entries[name]?.refusal != error.code {
            entries[name]?.refusal = error.code
            announce(name, .stale, error)
        }
        guard error == nil else { return retry(name) }
        entries[name]?.isAway = false
        entries[name]?.refusal = nil
        announce(name, .live, nil)
    }

    /// Takes a `registration` event of a hub that is a relay itself.
    func registrationChanged(_ members: JSONObject) {
        noteRefusal(members["error"].map(ProxyError.init), of: ExactString(members["function"]?.string ?? ""))
    }

    private func noteRefusal(_ error: ProxyError?, of function: ExactString) {
        let name = HeldName.function(function)
        guard let entry = entries[name], (entry.refusal == nil) != (error == nil) else { return }
        entries[name]?.refusal = error?.code
        let state: SubscriptionState = error == nil ? .live : .stale
        var members: JSONObject = ["function": .string(function.text), "state": .string(state.rawValue)]
        members["error"] = error?.json
        tellOwners(of: name, "registration", members)
        let news =
            error.map { "gets no calls until it can be registered again: \($0.message)" } ?? "is registered again"
        context.log(error == nil ? .info : .warning, .actions, "the function \(function.text.quoted) \(news)")
    }

    /// Takes a `membership` event of the hub.
    func membershipChanged(_ members: JSONObject) {
        let channel = ExactString(members["channel"]?.string ?? "")
        let names = [members["member"]?.string ?? "", ""].map {
            HeldName.member(channel: channel, name: ExactString($0))
        }
        guard let name = names.first(where: { entries[$0] != nil }) else { return }
        for client in owners(of: name) {
            context.report(.clientEvent(client, name: "membership", members: members))
            if members["state"]?.string == SubscriptionState.failed.rawValue { _ = remove(client, from: name) }
        }
    }

    private func retry(_ name: HeldName) {
        due.insert(name)
        guard deadline == nil else { return }
        attempts += 1
        deadline = context.now + Self.backoff.delay(attempt: attempts, chance: context.randomFraction())
    }

    private func takeAgain(_ name: HeldName) {
        guard let entry = entries[name], entry.isAway, var request = entry.accepted else { return }
        switch name {
        case .function: connection.ask("register", request, for: .restore(name))
        case .pushWatch: connection.ask("mpn.watch", for: .restore(name))
        case .member:
            (request["action"], request["timeout"]) = ("enter", nil)
            connection.ask("presence", request, for: .restore(name))
        }
    }

    private func announce(_ name: HeldName, _ state: SubscriptionState, _ error: ProxyError?) {
        guard case .member(let channel, let member) = name else { return }
        var members: JSONObject = [
            "channel": .string(channel.text), "member": .string(member.text), "state": .string(state.rawValue),
        ]
        members["error"] = error?.json
        for claim in entries[name]?.claims ?? [] where claim.isConfirmed {
            context.report(.clientEvent(claim.client, name: "membership", members: members))
        }
    }
}
