import ProxyProtocol
import RTProxyClient

/// The lines of `rtctl send -` whose outcome has not been reported yet, in order and without I/O.
struct SendWindow {
    typealias Outcome = Result<DaemonLink.Answer, Failure>

    private struct Entry {
        let number: Int
        let size: Int
        var outcome: Outcome?
    }

    // Both are well within the defaults of maxWaitingSends and maxWaitingSendSize, which other apps share.
    private static let mostLines = 1000
    private static let mostBytes = 4 << 20

    private let limit: Int
    private var entries: ArraySlice<Entry> = []
    private var bytes = 0
    private(set) var lastNumber = 0
    /// Nil until a line has failed. An unknown outcome outranks other failures, as it is unsafe to send again.
    private(set) var exitStatus: Failure.Status?

    init(size: Int) { limit = min(size, Self.mostLines) }

    /// With one line at a time, requests and replies need no `id`.
    var needsIDs: Bool { limit > 1 }
    var isEmpty: Bool { entries.isEmpty }
    var takesMore: Bool { exitStatus == nil && entries.count < limit && bytes < Self.mostBytes }
    var awaitsReply: Bool { entries.contains { $0.outcome == nil } }

    mutating func sent(line number: Int, size: Int) {
        entries.append(Entry(number: number, size: size))
        bytes += size
        lastNumber = number
    }

    mutating func couldNotSend(line number: Int, _ failure: Failure) {
        sent(line: number, size: 0)
        settle(entries.endIndex - 1, with: .failure(failure))
    }

    /// A reply's `id` is the number of its line.
    mutating func replied(_ answer: DaemonLink.Answer) {
        let failure = answer.reply["ok"] == true ? nil : Failure(error: answer.reply["error"], line: answer.line)
        let number = needsIDs ? answer.reply["id"]?.int : nil
        guard let number = number ?? UnreadRequest.id(refusedWith: failure?.code, among: unansweredSizes) else {
            return lostDaemon()
        }
        guard let index = entries.firstIndex(where: { $0.number == number && $0.outcome == nil }) else { return }
        settle(index, with: failure.map(Outcome.failure) ?? .success(answer))
    }

    mutating func lostDaemon() { settleAll(with: DaemonLink.goneBeforeReply) }

    mutating func interrupt() {
        let failure = Failure(.outcomeUnknown, "rtctl was stopped before the reply, so the outcome is unknown")
        settleAll(with: failure)
        exitStatus = exitStatus ?? .failed
    }

    /// The earliest line, once it has its outcome.
    mutating func takeOutcome() -> (number: Int, outcome: Outcome)? {
        guard let first = entries.first, let outcome = first.outcome else { return nil }
        entries.removeFirst()
        bytes -= first.size
        return (first.number, outcome)
    }

    mutating func stop(because failure: Failure) {
        if exitStatus == nil || failure.status == .outcomeUnknown { exitStatus = failure.status }
    }

    private var unansweredSizes: [Int: Int] {
        Dictionary(uniqueKeysWithValues: entries.filter { $0.outcome == nil }.map { ($0.number, $0.size) })
    }

    private mutating func settleAll(with failure: Failure) {
        for index in entries.indices where entries[index].outcome == nil { settle(index, with: .failure(failure)) }
    }

    private mutating func settle(_ index: Int, with outcome: Outcome) {
        entries[index].outcome = outcome
        if case .failure(let failure) = outcome { stop(because: failure) }
    }
}
