import ProxyProtocol
import UpstreamAPI

/// The head of an HTTP request that has come in. No address takes a body.
public struct WebRequest {
    public var method: String
    /// Decoded, like the query.
    public var path: String
    public var query: [(key: String, value: String)] = []
    public var headers: [HTTPHeader] = []
    public var isHTTP10 = false
    public var isSecure = false
    /// The numeric address that the client has reached, as in a URL.
    public var localHost = "127.0.0.1"

    public init(method: String, path: String) { (self.method, self.path) = (method, path) }

    /// `address` is the path and the query, not yet decoded.
    public static func refusal(ofAddress address: String) -> WebResponse? {
        guard address.utf8.count > 15_000 || address.utf8.count(where: { $0 == UInt8(ascii: "&") }) >= 200 else {
            return nil
        }
        let advice = "an address may have 15,000 bytes and 200 keys; separate names with commas, or use /v1/socket"
        return WebResponse(ProxyError(.tooLarge, advice), status: 414)
    }

    /// A proxy in front may have gone by another of several, so the headers that count may come only once.
    func header(_ name: String) throws(ProxyError) -> String? {
        let values = values(of: name)
        guard values.count <= 1 else { throw ProxyError(.badRequest, "the header \(name) is given twice") }
        return values.first?.trimmed
    }

    /// A browser adds the Basic login of a proxy in front, which is none of the daemon's business.
    public func bearerToken() throws(ProxyError) -> String? {
        let words = try header("Authorization")?.split(separator: " ", maxSplits: 1) ?? []
        return words.first?.lowercased() == "bearer" ? String(words.dropFirst().joined()) : nil
    }

    /// Whether a header that is a list has that word, which is in lower case.
    func lists(_ word: String, in name: String) -> Bool {
        values(of: name).contains { $0.split(separator: ",").contains { String($0).trimmed.lowercased() == word } }
    }

    /// libmicrohttpd lets through such names as "Host ".
    func checkHeaders() throws(ProxyError) {
        guard headers.allSatisfy({ !$0.name.isEmpty && $0.name.utf8.allSatisfy { (0x21...0x7E).contains($0) } }) else {
            throw ProxyError(.badRequest, "the name of a header is malformed")
        }
        guard try header("Content-Length") ?? "0" == "0", try header("Transfer-Encoding") == nil else {
            throw ProxyError(.badRequest, "a request here has no body")
        }
    }

    private func values(of name: String) -> [String] {
        let wanted = name.lowercased()
        return headers.filter { $0.name.lowercased() == wanted }.map(\.value)
    }
}
