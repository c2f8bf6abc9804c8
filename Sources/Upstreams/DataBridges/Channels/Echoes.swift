import ProxyProtocol
import UpstreamAPI

/// Recognises the session's own sends when the router hands them back. Messages have no id, so this goes by content,
/// and by the sender's session where the router names it.
struct Echoes {
    private struct Send {
        let client: ClientID
        let event: String?
        let fingerprint: Int
        let forgetAt: Instant
    }

    private static let memory = Duration.seconds(5)
    private static let mostSends = 1000

    private var sends = Deque<Send>()

    mutating func noteSend(_ message: Message, by client: ClientID, now: Instant) {
        if sends.count == Self.mostSends { sends.popFirst() }
        sends.append(
            Send(
                client: client, event: message.subject, fingerprint: Self.fingerprint(message),
                forgetAt: now + Self.memory))
    }

    mutating func origin(of message: Message, sessionID: String?, now: Instant) -> ClientID? {
        while let send = sends.first, send.forgetAt <= now { sends.popFirst() }
        guard message.sourceDetail == nil || message.sourceDetail == sessionID,
            sends.contains(where: { $0.event == message.subject })
        else { return nil }
        let fingerprint = Self.fingerprint(message)
        guard let index = sends.firstIndex(where: { $0.fingerprint == fingerprint }) else { return nil }
        return sends.remove(at: index).client
    }

    /// `Hasher` has a secret key, so no publisher can make a message that passes for another.
    private static func fingerprint(_ message: Message) -> Int {
        var hasher = Hasher()
        hasher.combine(message.subject.map { ExactString($0) })
        hasher.combine(message.sequence.map { ExactString($0) })
        message.payload.withUnsafeBytes { hasher.combine(bytes: $0) }
        return hasher.finalize()
    }
}
