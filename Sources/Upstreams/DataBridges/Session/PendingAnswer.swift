import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// A request or a command that is under way, and will answer with a JSON object.
final class PendingAnswer {
    enum Outcome {
        case answered(JSONObject?)
        case rejected(HTTPResponseHead)
        case failed(LinkFailure)
    }

    private let context: any UpstreamContext
    private var answer: JSONAnswer
    private var head: HTTPResponseHead?

    init(_ request: LinkRequest, context: any UpstreamContext) {
        self.context = context
        answer = JSONAnswer(link: context.openAndLog(request))
    }

    var link: LinkID { answer.link }

    func received(_ bytes: Span<UInt8>) { answer.append(bytes) }

    /// Nil while there is more to come.
    func reported(_ event: LinkEvent) -> Outcome? {
        switch event {
        case .opened(let head):
            context.logTraffic("<", "HTTP \(head.status)")
            self.head = head
            return nil
        case .failed(let failure): return rejection ?? .failed(failure)
        case .ended: return rejection ?? .answered(answer.object)
        }
    }

    /// A status other than 200 decides the outcome, even if the body is cut off.
    private var rejection: Outcome? { head.flatMap { $0.status == 200 ? nil : .rejected($0) } }
}

extension HTTPResponseHead {
    /// Whether the server has failed or is overloaded, so that the same request may succeed later.
    var isPassingFailure: Bool { status >= 500 || status == 408 || status == 429 }
}

extension LinkRequest {
    static func post(_ body: JSON, to url: String, headers: [HTTPHeader] = []) -> LinkRequest {
        let headers = [HTTPHeader("Content-Type", "application/json")] + headers
        return .http(HTTPRequest(url: url, headers: headers, body: body.bytes))
    }
}
