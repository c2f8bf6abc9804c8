import ProxyProtocol
import UpstreamAPI

public struct SessionLimit: Equatable, Sendable {
    public enum Policy: String, CaseIterable, Sendable {
        case block = "BLOCK"
        case usePolling = "USE-POLLING"
        case ignore = "NONE"
    }

    public enum Counted: String, CaseIterable, Sendable {
        case streaming
        case httpStreaming = "http-streaming"
    }

    public var maximum = 1
    public var policy = Policy.block
    public var counted = Counted.streaming

    public init() {}

    init(reading options: inout OptionReader) throws(ProxyError) {
        maximum = try options.int("maxConcurrentSessionsPerServer", in: 1...Int.max) ?? maximum
        policy = try options.choice("maxConcurrentSessionsPerServerExceededPolicy") ?? policy
        counted = try options.choice("sessionLimitCounts") ?? counted
    }
}

/// Knows of the sessions beyond one daemon's own that count against the same limit.
public protocol SlotAuthority: AnyObject {
    /// The servers that have this slot or have waited longer for it. Nil until that is known, after which
    /// `ServerRegistry.offerSlots` is due. Asking takes a place in the line.
    func rivals(for claim: SlotClaim) -> [String]?
    /// The server neither has a slot nor waits for one.
    func leaveLine()
    /// Whether that server's name may be told to any app.
    func isOpenToAll(_ server: String) -> Bool
}

/// Which servers hold a streaming session to which host.
struct SessionSlots {
    var limit: SessionLimit
    weak var authority: (any SlotAuthority)?
    private(set) var holders: [(server: String, claim: SlotClaim)] = []

    init(limit: SessionLimit) { self.limit = limit }

    /// The answer, and what an operator should hear if the limit was reached. Apps hear that too, so it names
    /// only the servers that `mayName` allows.
    mutating func claim(_ claim: SlotClaim, for server: String, mayName: (String) -> Bool? = { _ in true }) -> (
        answer: SlotAnswer, warning: String?
    ) {
        let keepsItsSlot = holds(claim, for: server)
        release(for: server)
        guard !keepsItsSlot, !isFree(claim) else {
            holders.append((server, claim))
            return (.granted, nil)
        }
        let others = rivals(of: claim).map {
            mayName($0) ?? authority?.isOpenToAll($0) ?? true ? $0.quoted : "a server with access rules"
        }.joined(separator: ", ")
        let cause = "maxConcurrentSessionsPerServer (\(limit.maximum)) is reached for \(claim.host) by \(others)"
        switch limit.policy {
        case .ignore:
            holders.append((server, claim))
            return (.granted, "\(cause); it connects anyway, since the policy is NONE")
        case .usePolling where claim.canPoll:
            return (.usePolling, "\(cause); it is held back to HTTP polling (USE-POLLING)")
        case .usePolling, .block:
            let note = limit.policy == .block ? "" : "; this protocol has no polling, so USE-POLLING acts as BLOCK"
            let message =
                "\(cause)\(note); it is held back until a slot frees: raise the limit or disconnect another server"
            return (.blocked(ProxyError(.sessionLimit, message)), message + " (session_limit)")
        }
    }

    mutating func release(for server: String) { holders.removeAll { $0.server == server } }

    /// Whether a server that was blocked would now get further.
    func admits(_ claim: SlotClaim) -> Bool {
        !isPending(claim)
            && (isFree(claim) || limit.policy == .ignore || (limit.policy == .usePolling && claim.canPoll))
    }

    /// Whether the authority has yet to answer.
    func isPending(_ claim: SlotClaim) -> Bool {
        counts(claim) && authority.map { $0.rivals(for: claim) == nil } == true
    }

    func holds(_ claim: SlotClaim, for server: String) -> Bool {
        holders.contains { $0.server == server && $0.claim.key == claim.key && counts($0.claim) }
    }

    func holders(of claim: SlotClaim) -> [String] {
        holders.filter { $0.claim.key == claim.key && counts($0.claim) }.map(\.server)
    }

    func isOverLimit(_ claim: SlotClaim) -> Bool { counts(claim) && rivals(of: claim).count > limit.maximum }

    /// After a hand-over a session keeps its slot, whatever the limit is now.
    mutating func restore(_ claim: SlotClaim, for server: String) {
        holders.append((server, claim))
        if counts(claim) { _ = authority?.rivals(for: claim) }
    }

    private func isFree(_ claim: SlotClaim) -> Bool { !counts(claim) || rivals(of: claim).count < limit.maximum }

    private func counts(_ claim: SlotClaim) -> Bool { limit.counted == .streaming || claim.isHTTPStream }

    private func rivals(of claim: SlotClaim) -> [String] { holders(of: claim) + (authority?.rivals(for: claim) ?? []) }
}
