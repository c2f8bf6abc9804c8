import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

struct AuthSettings: Equatable {
    enum Method: String, CaseIterable {
        case get = "GET"
        case post = "POST"
    }

    var key: APIKey?
    var token: String?
    var clientID: String?
    var useTokenAuth: Bool
    var url: WebAddress?
    /// The path of `url` with its trailing slash, which an auth server may insist on.
    var urlPath: String
    var method: Method
    var headers: [HTTPHeader]
    var params: Parameters
    /// In milliseconds.
    var ttl: Int?
    var capability: String?

    init(reading options: inout OptionReader) throws(ProxyError) {
        if let text = try options.secret("key") {
            key = APIKey(text)
            guard key != nil else { throw options.error("key", APIKey.expectation) }
        }
        token = try options.secret("token")?.trimmed
        guard token != "" else { throw options.error("token", "is empty") }
        clientID = try options.string("clientId")
        guard clientID != "*", clientID != "" else {
            throw options.error("clientId", "must name one identity; leave it out to let apps name any")
        }
        useTokenAuth = try options.bool("useTokenAuth") ?? false
        url = try options.address("authUrl")
        let hasSlash = try options.string("authUrl")?.trimmed.prefix { $0 != "?" }.hasSuffix("/") ?? false
        urlPath = (url?.path ?? "") + (hasSlash ? "/" : "")
        method = try options.choice("authMethod") ?? .get
        params = try options.parameters("authParams")
        headers = try options.parameters("authHeaders").pairs.map { HTTPHeader($0.trimmed, $1.trimmed) }
        if let authorization = try options.secret("authAuthorization") {
            headers.append(HTTPHeader("Authorization", authorization.trimmed))
        }
        guard headers.allSatisfy(Self.isWellFormed) else {
            throw options.error("authHeaders", "must have plain names, and values without control characters")
        }
        guard var tokenParams = try options.table("defaultTokenParams") else { return }
        ttl = try tokenParams.positiveDuration("ttl")?.milliseconds
        capability = try tokenParams.read("capability", as: "a table of lists of operations", Self.canonical)
        try tokenParams.finish()
    }

    private static func isWellFormed(_ header: HTTPHeader) -> Bool {
        !header.name.isEmpty && header.name.utf8.allSatisfy { $0 > 0x20 && $0 < 0x7F && $0 != UInt8(ascii: ":") }
            && header.value.utf8.allSatisfy { $0 >= 0x20 && $0 != 0x7F }
    }

    /// The capability in Ably's canonical order, since the signature covers this text.
    private static func canonical(capability: JSON) -> String? {
        let table = capability.object ?? capability.string.flatMap { try? JSONReader.parse($0).object }
        guard var members = table?.members.sorted(by: { ExactString($0.key) < ExactString($1.key) }) else { return nil }
        for index in members.indices {
            guard let list = members[index].value.array, list.allSatisfy({ $0.string != nil }) else { return nil }
            members[index].value = JSON(list.compactMap(\.string).sorted())
        }
        return JSON.object(JSONObject(members: members)).text
    }
}
