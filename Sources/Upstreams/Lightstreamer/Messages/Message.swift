import ProxyProtocol
import UpstreamAPI

/// A checked `send` request.
struct Message {
    private static let unorderedName = "UNORDERED_MESSAGES"
    /// The most that the sequence, the number, the flags and `skipMissing` add to `form`.
    private static let numberingSize = 72

    let operation: OperationID
    let client: ClientID
    /// Nil for an unordered message; empty for the app's default sequence.
    let sequence: String?
    let isFireAndForget: Bool
    /// Nil if the request does not say.
    var waitsForConnection: Bool?
    let deadline: Instant
    /// Set when the message is written, unless it is fire and forget.
    var position: Sequences.Position?
    private var form: Form = [:]

    init(_ operation: Operation, now: Instant) throws(ProxyError) {
        var reader = operation.arguments
        self.operation = operation.id
        client = operation.client
        guard let data = reader.value("data") else { throw reader.missing("data") }
        form.add("LS_message", data.string ?? data.text)
        let name = try reader.read("sequence", as: "up to 128 letters, digits and underscores") { value in
            value.string.flatMap { Self.isSequenceName($0) ? $0 : nil }
        }
        // The vendor's API writes "the server's default" as -1.
        let delayTimeout = reader.value("delayTimeout")?.int == -1 ? nil : try reader.duration("delayTimeout")
        form.add("LS_max_wait", milliseconds: delayTimeout.map { min($0, .milliseconds(Int32.max)) })
        isFireAndForget = try reader.bool("fireAndForget") ?? false
        waitsForConnection = try reader.bool(reader.spelling(of: "queue", or: "enqueueWhileDisconnected"))
        deadline = now + (try reader.positiveDuration("timeout") ?? .seconds(30))
        try reader.finish()

        let isUnordered = name?.uppercased() == Self.unorderedName
        guard !isFireAndForget || name == nil || isUnordered else {
            throw reader.error("fireAndForget", "makes a message unordered, so leave out \"sequence\"")
        }
        sequence = isUnordered || isFireAndForget ? nil : name ?? ""
    }

    var size: Int { form.size + Self.numberingSize }

    /// The request to write. The message keeps no copy, since the ledger holds it for resending.
    mutating func takeForm(overWebSocket: Bool) -> Form {
        var form = exchange(&form, with: [:])
        if let position {
            form.add("LS_sequence", position.sequence == Sequences.unordered ? nil : position.sequence)
            form.add("LS_msg_prog", String(position.number))
        } else {
            form.add("LS_outcome", "false")
            form.add("LS_ack", overWebSocket ? "false" : nil)
        }
        return form
    }

    /// Keeps the server from waiting 30 s for a predecessor that was given up. A short wait remains, for earlier
    /// messages that travel with this one.
    static func skipMissing(_ form: inout Form) { form.limit("LS_max_wait", toMilliseconds: 500) }

    private static func isSequenceName(_ name: String) -> Bool {
        (1...128).contains(name.utf8.count)
            && name.allSatisfy { $0.isASCII && ($0.isLetter || $0.isNumber || $0 == "_") }
    }
}

/// The vendor's five outcomes.
enum Outcome: String {
    case processed, denied, discarded, failed, aborted

    var members: JSONObject { JSONObject("outcome", .string(rawValue)) }

    init(failure fault: ServerFault) {
        self = fault.code <= 0 ? .denied : fault.code == 38 || fault.code == 39 ? .discarded : .failed
    }
}
