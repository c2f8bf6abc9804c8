import Codecs
import ProxyProtocol

/// Reads one query of a channel's history, a page at a time.
final class HistoryPager {
    typealias Completion = (Result<[Message], RestClient.Failure>) -> Void

    /// Ably's default page size.
    static let pageSize = 100
    private static let maxEmptyPages = 100

    private let authenticator: Authenticator
    private let channel: ChannelName
    private let call = Call()
    private let purpose: RestQueue.Purpose
    private var query: String?
    private var pageSize: Int
    private var emptyPages = 0

    init(
        _ channel: ChannelName, query: Parameters, limit: Int, purpose: RestQueue.Purpose, authenticator: Authenticator
    ) {
        self.authenticator = authenticator
        self.channel = channel
        self.purpose = purpose
        // A page of the largest messages has to fit into one answer, with room for their encoding.
        let environment = authenticator.environment
        let fitting = environment.settings.common.maxFrameSize / 2 / environment.maxMessageSize
        pageSize = max(min(limit, Self.pageSize, fitting), 1)
        self.query = Self.setting(limit: pageSize, in: query.encoded)
    }

    var hasMore: Bool { query != nil }

    func cancel() { call.cancel() }

    /// After a failure, calling again asks for the same page.
    func nextPage(then: @escaping Completion) {
        guard let query else { return then(.success([])) }
        authenticator.get(channel.historyPath + "?" + query, as: purpose, for: call) { [self] result in
            guard case .failure(.tooLarge) = result, pageSize > 1 else { return then(result.flatMap(read)) }
            // JSON's escapes can make a message several times its size.
            pageSize = max(pageSize / 4, 1)
            self.query = Self.setting(limit: pageSize, in: query)
            nextPage(then: then)
        }
    }

    private static func setting(limit: Int, in query: String) -> String {
        (query.split(separator: "&").filter { !$0.hasPrefix("limit=") } + ["limit=\(limit)"]).joined(separator: "&")
    }

    private func read(_ response: Fetcher.Response) -> Result<[Message], RestClient.Failure> {
        let key = authenticator.environment.settings.rule(for: channel).cipherKey
        let messages = try? JSONReader.read(response.body.span, maxDepth: Frame.maxDepth, replacingLoneSurrogates: true)
        {
            $0.elements?.compactMap { WireMessage($0).map { Message($0, payload: $0.payload, cipherKey: key) } }
        }
        guard let messages else { return .failure(.unreachable("the answer is not a list of messages")) }
        emptyPages = messages.isEmpty ? emptyPages + 1 : 0
        guard emptyPages <= Self.maxEmptyPages else { return .failure(.unreachable("the pages do not end")) }
        query = Self.nextQuery(in: response.head.values(of: "Link"))
        return .success(messages)
    }

    /// Only the link's query is used, so that no link can lead the credentials to another host or path.
    static func nextQuery(in headers: [String]) -> String? {
        for link in headers.flatMap({ $0.split(separator: "<") }) {
            let parts = link.split(separator: ">", maxSplits: 1)
            guard parts.count == 2, let mark = parts[0].firstIndex(of: "?") else { continue }
            let words = parts[1].lowercased().split { " ;,=\"".contains($0) }
            if words.drop(while: { $0 != "rel" }).contains("next") { return String(parts[0][mark...].dropFirst()) }
        }
        return nil
    }
}
