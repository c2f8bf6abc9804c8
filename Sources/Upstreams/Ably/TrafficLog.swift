import Codecs
import ProxyProtocol
import UpstreamAPI

/// The debug log of what goes to Ably and comes back, without the secrets in it.
struct TrafficLog {
    private static let secretKeys: Set = [
        "key", "accessToken", "token", "mac", "nonce", "connectionKey", "resume", "recover",
    ]
    /// Far more than the log shows, so that cutting a line never leaves half a secret in view.
    private static let longestText = 32 << 10

    private let environment: Environment

    /// Nil unless traffic is being logged, so that `environment.traffic?.…` evaluates no argument.
    init?(_ environment: Environment) {
        guard environment.context.logsTraffic else { return nil }
        self.environment = environment
    }

    func note(_ lead: String, _ content: JSONObject) { note(lead, json: .object(content)) }

    func note(_ lead: String, json content: JSON? = nil) {
        environment.context.log(.debug, .protocol, line(lead, content))
    }

    func note(answerTo request: String, _ result: Result<Fetcher.Response, LinkFailure>, showsBody: Bool) {
        switch result {
        case .failure(let failure): note("no answer to \(request): \(failure.message)")
        case .success(let response):
            let lead = "answer to \(request): HTTP \(response.head.status), \(response.body.count) bytes"
            note(lead, json: showsBody ? response.json : nil)
        }
    }

    /// Anything but an object or an array is left out, since it may be a bare token.
    private func line(_ lead: String, _ content: JSON?) -> String {
        let shown = content.flatMap { $0.object == nil && $0.array == nil ? nil : " " + Self.censored($0).text }
        let head = (lead + (shown ?? "")).utf8.prefix(Self.longestText)
        return environment.withoutSecrets(String(decoding: head, as: UTF8.self))
    }

    private static func censored(_ value: JSON) -> JSON {
        if let array = value.array { return .array(array.map(censored)) }
        guard let members = value.object?.members else { return value }
        return .object(
            JSONObject(members.map { ($0.key, secretKeys.contains($0.key) ? "[secret]" : censored($0.value)) }))
    }
}
