import ProxyProtocol
import UpstreamAPI

/// How a tracked send ended. The vendor words the reply; `cause` is why the send was given up.
public enum SendOutcome: Equatable {
    case answered(JSONObject, ProxyError?)
    /// It was never written and never will be, so the app may safely send it again.
    case neverSent(cause: ProxyError)
    /// It was written, and may have taken effect: the reply is `outcome_unknown`.
    case unknown(cause: ProxyError)

    /// The cause when a send's deadline has passed.
    public static let timeout = ProxyError(.timeout, "its timeout passed")
}

/// Follows each send from waiting, through written, to settled, and settles it exactly once.
///
/// Numbering and resending are the vendor's, which names each written send by a `Key`.
public final class SendTracker<Payload, Key: Hashable & Comparable> {
    public typealias Send = SendQueue<Payload>.Entry

    public enum Writing {
        case awaitsAnswer(Key)
        /// No answer will come, so the send is settled with these members.
        case done(JSONObject)
    }

    /// Called once for each send, after the tracker has let go of it. It may call the tracker.
    public var onSettled: (Send, SendOutcome) -> Void = { _, _ in }
    private var waiting = SendQueue<Payload>()
    private var written: [Key: Send] = [:]
    private var answerDeadlines = Deadlines<Key>()
    private var laneCounts: [Lane: Int] = [:]

    public init() {}

    public var waitingCount: Int { waiting.count }
    public var waitingSize: Int { waiting.size }

    /// When `expire` next has something to do.
    public var deadline: Instant? {
        guard let one = waiting.deadline else { return answerDeadlines.earliest }
        return min(one, answerDeadlines.earliest ?? one)
    }

    public var heldResources: [String: Int] {
        [
            "waiting sends": waiting.count, "send bytes": waiting.size, "written sends": written.count,
            "lanes": laneCounts.count,
        ]
    }

    /// The written send with this key, until it is settled.
    public subscript(key: Key) -> Payload? { written[key]?.payload }

    public func keys(where matches: (Payload) -> Bool) -> [Key] { written.filter { matches($1.payload) }.keys.sorted() }

    public func hasSends(in lane: Lane) -> Bool { laneCounts[lane] != nil }

    public func add(_ payload: Payload, size: Int = 0, in lane: Lane, deadline: Instant?) {
        waiting.append(payload, size: size, in: lane, deadline: deadline)
        laneCounts[lane, default: 0] += 1
    }

    /// Passes the next send that `isReady` to `write`, which must not have written it if it throws.
    /// Returns false if no send is ready. Call `expire` before.
    public func writeNext(where isReady: (Payload) -> Bool, _ write: (inout Send) throws(ProxyError) -> Writing) -> Bool
    {
        guard var send = waiting.next(where: isReady) else { return false }
        do {
            let writing = try write(&send)
            send.isWritten = true
            switch writing {
            case .done(let members): settle(send, .answered(members, nil))
            case .awaitsAnswer(let key):
                written[key] = send
                if send.deadline != nil { answerDeadlines.set(send.deadline, for: key) }
            }
        } catch {
            giveUp(send, error)
        }
        return true
    }

    /// Does nothing if the send is settled already.
    public func answer(_ key: Key, with members: JSONObject = [:], error: ProxyError? = nil) {
        if let send = removeWritten(key) { settle(send, .answered(members, error)) }
    }

    /// Does nothing if the send is settled already.
    public func giveUp(_ key: Key, because cause: ProxyError) {
        if let send = removeWritten(key) { giveUp(send, cause) }
    }

    /// Gives up the written sends that match, and then the waiting ones.
    public func giveUpAll(because cause: ProxyError, where matches: (Send) -> Bool = { _ in true }) {
        for key in written.filter({ matches($0.value) }).keys.sorted() { giveUp(key, because: cause) }
        for send in waiting.removeAll(where: matches) { giveUp(send, cause) }
    }

    public func expire(at now: Instant) {
        guard let deadline, deadline <= now else { return }
        for send in waiting.removeExpired(at: now) { giveUp(send, SendOutcome.timeout) }
        for key in answerDeadlines.removeExpired(at: now) { giveUp(key, because: SendOutcome.timeout) }
    }

    private func removeWritten(_ key: Key) -> Send? {
        let send = written.removeValue(forKey: key)
        if send?.deadline != nil { answerDeadlines.set(nil, for: key) }
        return send
    }

    private func giveUp(_ send: Send, _ cause: ProxyError) {
        settle(send, send.isWritten ? .unknown(cause: cause) : .neverSent(cause: cause))
    }

    private func settle(_ send: Send, _ outcome: SendOutcome) {
        func countDown(_ count: inout Int?) { count = count.flatMap { $0 > 1 ? $0 - 1 : nil } }
        countDown(&laneCounts[send.lane])
        onSettled(send, outcome)
    }
}
