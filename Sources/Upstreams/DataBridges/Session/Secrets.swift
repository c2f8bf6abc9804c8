import UpstreamAPI
import UpstreamSupport

/// The keys and tokens that one attempt has sent, for masking: the router may quote one that it refuses.
struct Secrets {
    private static let mostTokens = 10_000

    var keys: [String]
    private var tokens = Deque<(sid: String?, token: String)>()

    init(appKey: String) { keys = [appKey] }

    mutating func noteSent(_ message: Message) {
        guard message.kind.isJoin, !message.payload.isEmpty else { return }
        if tokens.count == Self.mostTokens { tokens.popFirst() }
        tokens.append((message.sid, message.text))
    }

    /// `sid` names the join that the text answers. Searching every text for every token would be too slow.
    func conceal(_ text: String, answering sid: String? = nil) -> String {
        guard !text.isEmpty else { return text }
        let quotable = [tokens.last, sid.flatMap { sid in tokens.last { $0.sid == sid } }]
        return text.concealing(keys + quotable.compactMap { $0?.token })
    }
}
