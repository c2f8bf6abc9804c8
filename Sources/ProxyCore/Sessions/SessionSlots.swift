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

/// Which servers hold a streaming session to which host.
struct SessionSlots {
    var limit: SessionLimit
    private(set) var holders: [(server: String, claim: SlotClaim)] = []

    init(limit: SessionLimit) { self.limit = limit }

    /// The answer, and what an operator should hear if the limit was reached. Apps hear that too, so it names
    /// only the servers that `mayName` allows.
    mutating func claim(_ claim: SlotClaim, for server: String, mayName: (String) -> Bool = { _ in true }) -> (
        answer: SlotAnswer, warning: String?
    ) {
        let keepsItsSlot = holders.contains { $0.server == server && $0.claim.key == claim.key && counts($0.claim) }
        release(for: server)
        guard !keepsItsSlot, !isFree(claim) else {
            holders.append((server, claim))
            return (.granted, nil)
        }
        let others = rivals(of: claim).map { mayName($0) ? $0.quoted : "a server with access rules" }.joined(
            separator: ", ")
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
        isFree(claim) || limit.policy == .ignore || (limit.policy == .usePolling && claim.canPoll)
    }

    func isOverLimit(_ claim: SlotClaim) -> Bool { counts(claim) && rivals(of: claim).count > limit.maximum }

    /// After a hand-over a session keeps its slot, whatever the limit is now.
    mutating func restore(_ claim: SlotClaim, for server: String) { holders.append((server, claim)) }

    private func isFree(_ claim: SlotClaim) -> Bool { !counts(claim) || rivals(of: claim).count < limit.maximum }

    private func counts(_ claim: SlotClaim) -> Bool { limit.counted == .streaming || claim.isHTTPStream }

    private func rivals(of claim: SlotClaim) -> [String] {
        holders.filter { $0.claim.key == claim.key && counts($0.claim) }.map(\.server)
    }
}
