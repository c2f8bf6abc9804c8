import ProxyProtocol
import UpstreamAPI

/// The members that apps on this machine have entered on one channel, and which apps want each of them there.
struct LocalMembers: Codable {
    private struct Claim: Codable {
        var isConfirmed = false
        /// The app's enters and updates that are under way.
        var pending: Set<OperationID> = []
    }

    private struct Member: Codable {
        var claims: [ClientID: Claim] = [:]
        /// The `data`, `encoding` and `extras` that Ably last accepted.
        var entered: JSONObject?
        var pending: Set<OperationID> = []
        /// Entering again has to wait, or it would undo an update that is under way.
        var owesReentry = false
        /// Whether Ably may have the member with other data than `entered`, or have it although that is nil.
        var isInDoubt = false
        /// Whether the member's apps have been told that it is `stale`.
        var isAway = false
    }

    enum FollowUp: Equatable {
        case leave
        case enter(JSONObject)
    }

    private var members: [ExactString: Member] = [:]

    var count: Int { members.count }

    func count(ownedBy client: ClientID) -> Int { members.values.count { $0.claims[client] != nil } }
    func contains(_ name: ExactString) -> Bool { members[name] != nil }
    func isOwned(_ name: ExactString, by client: ClientID) -> Bool { members[name]?.claims[client] != nil }
    func isInDoubt(_ name: ExactString) -> Bool { members[name]?.isInDoubt == true }
    mutating func doubt(_ name: ExactString) { members[name]?.isInDoubt = true }
    func names(ownedBy client: ClientID) -> [ExactString] { members.keys.filter { isOwned($0, by: client) }.sorted() }

    var names: some Sequence<ExactString> { members.keys }

    /// The memory that the member takes, and the apps that are each charged with all of it.
    func cost(of name: ExactString) -> (bytes: Int, clients: [ClientID]) {
        guard let member = members[name] else { return (0, []) }
        return (400 + name.text.utf8.count + (member.entered?.footprint ?? 0), Array(member.claims.keys))
    }

    /// The members that Ably has accepted.
    var entered: [ExactString] { members.filter { $0.value.entered != nil }.keys.sorted() }

    /// The apps that have been told that the member is entered.
    func owners(of name: ExactString) -> [ClientID] {
        members[name]?.claims.filter(\.value.isConfirmed).keys.sorted() ?? []
    }

    /// Returns whether that changed the member's state.
    mutating func mark(_ name: ExactString, isAway: Bool) -> Bool {
        guard let member = members[name], isAway != member.isAway else { return false }
        members[name]?.isAway = isAway
        return true
    }

    /// Forgets that the member was entered. An enter or update that is under way may still bring it back.
    mutating func forget(_ name: ExactString) {
        guard var member = members[name] else { return }
        member.claims = member.claims.filter { !$0.value.pending.isEmpty }.mapValues { Claim(pending: $0.pending) }
        (member.entered, member.isAway) = (nil, false)
        members[name] = member.claims.isEmpty ? nil : member
    }

    mutating func claim(_ name: ExactString, for client: ClientID, operation: OperationID) {
        members[name, default: Member()].claims[client, default: Claim()].pending.insert(operation)
        members[name]?.pending.insert(operation)
    }

    /// Returns whether that was the last claim, so that the member has to leave.
    mutating func release(_ name: ExactString, from client: ClientID) -> Bool {
        members[name]?.claims[client] = nil
        guard members[name]?.claims.isEmpty == true else { return false }
        members[name] = nil
        return true
    }

    /// Takes the outcome of the enter or update that went with a claim.
    mutating func settle(
        _ name: ExactString, for client: ClientID, operation: OperationID, data: JSONObject, error: ProxyError?
    ) -> FollowUp? {
        guard var member = members[name], member.pending.remove(operation) != nil else { return nil }
        member.claims[client]?.pending.remove(operation)
        member.isInDoubt = member.isInDoubt || error?.code == .outcomeUnknown
        if error == nil {
            member.entered = data
            member.claims[client]?.isConfirmed = true
        } else if let claim = member.claims[client], !claim.isConfirmed, claim.pending.isEmpty {
            member.claims[client] = nil
        }
        let reenters = member.owesReentry && member.pending.isEmpty
        if reenters { member.owesReentry = false }
        members[name] = member.claims.isEmpty ? nil : member
        // An enter whose app has left may still be under way.
        let mayBePresent = member.entered != nil || member.isInDoubt || !member.pending.isEmpty
        if member.claims.isEmpty { return mayBePresent ? .leave : nil }
        return reenters ? member.entered.map(FollowUp.enter) : nil
    }

    /// Those of `names` to enter again now.
    mutating func reentries(among names: [ExactString]) -> [(name: ExactString, data: JSONObject)] {
        names.compactMap { name in
            guard let member = members[name], let data = member.entered else { return nil }
            members[name]?.owesReentry = !member.pending.isEmpty
            return member.pending.isEmpty ? (name, data) : nil
        }
    }
}
