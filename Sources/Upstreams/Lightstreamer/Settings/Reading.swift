import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

extension String {
    /// Whether this can be the name of a header or a cookie.
    var isHTTPToken: Bool {
        !isEmpty && utf8.allSatisfy { $0 > 0x20 && $0 < 0x7F && !"()<>@,;:\\\"/[]?={}".utf8.contains($0) }
    }

    var hasControlCharacters: Bool { utf8.contains { ($0 < 0x20 && $0 != 0x09) || $0 == 0x7F } }
}

extension OptionReader {
    /// What the vendor's clients call some settings.
    static let otherSpellings = [
        "address": "serverAddress",
        "HTTPExtraHeaders": "httpExtraHeaders",
        "HTTPExtraHeadersOnSessionCreationOnly": "httpExtraHeadersOnSessionCreationOnly",
    ]

    private static let ownHeaders: Set = [
        "host", "connection", "upgrade", "content-type", "content-length", "transfer-encoding",
    ]

    func spelling(of key: String) -> String { Self.otherSpellings[key].map { spelling(of: key, or: $0) } ?? key }

    mutating func extraHeaders(_ key: String) throws(ProxyError) -> [HTTPHeader]? {
        guard let table = try table(key) else { return nil }
        return try table.object.members.map { member throws(ProxyError) in
            let name = member.key.trimmed
            let refusal = { (problem: String) in table.error(member.key, "in \(key.quoted) \(problem)") }
            guard name.isHTTPToken else { throw refusal("is not a valid header name") }
            guard !Self.ownHeaders.contains(name.lowercased()), !name.lowercased().hasPrefix("sec-websocket-") else {
                throw refusal("is a header that the protocol sets itself; remove it")
            }
            guard let value = member.value.string?.trimmed, !value.hasControlCharacters else {
                throw refusal("must be a string without line breaks or control characters")
            }
            return HTTPHeader(name, value)
        }
    }

    /// Cookies as a Set-Cookie header writes them, or a table of names and values.
    mutating func cookies(_ key: String) throws(ProxyError) -> [String]? {
        try read(key, as: "a list of cookies such as [\"name=value; Path=/\"], each under 4096 bytes") { value in
            let pairs = value.object?.members.map { pair in pair.value.string.map { "\(pair.key)=\($0)" } }
            let lines = pairs ?? (value.array ?? [value]).map(\.string)
            let valid = lines.compactMap { $0?.trimmed }.filter { Cookie(parsing: $0, wallTime: 0) != nil }
            return valid.count == lines.count && valid.count <= CookieJar.capacity ? valid : nil
        }
    }
}
