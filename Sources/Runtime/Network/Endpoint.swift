import CCurl
import ProxyProtocol
import UpstreamAPI

/// A request's URL and headers, checked so that no text in them can add a header or pick another protocol.
struct Endpoint {
    /// With the scheme http or https.
    let url: String
    /// Host and port, which is all of the URL that a message may show.
    let authority: String
    /// Path and query.
    let target: String
    let isSecure: Bool
    let headers: [HTTPHeader]

    init(_ request: HTTPRequest) throws(LinkFailure) {
        let schemes = ["http://": false, "ws://": false, "https://": true, "wss://": true]
        guard let (scheme, isSecure) = schemes.first(where: { request.url.lowercased().hasPrefix($0.key) }),
            request.url.utf8.allSatisfy({ $0 > 0x20 && $0 != 0x7F })
        else { throw LinkFailure(.connect, "the address is not an http, https, ws or wss URL") }
        self.isSecure = isSecure
        url = (isSecure ? "https://" : "http://") + request.url.dropFirst(scheme.count)

        let parsed = curl_url()
        defer { curl_url_cleanup(parsed) }
        func part(_ which: CURLUPart) -> String? {
            var text: UnsafeMutablePointer<CChar>?
            curl_url_get(parsed, which, &text, 0)
            defer { curl_free(text) }
            return text.map { String(cString: $0) }
        }
        guard curl_url_set(parsed, CURLUPART_URL, url, UInt32(CURLU_DISALLOW_USER)) == CURLUE_OK,
            let host = part(CURLUPART_HOST)
        else { throw LinkFailure(.connect, "the address is malformed, or holds a user name") }
        authority = host + (part(CURLUPART_PORT).map { ":" + $0 } ?? "")
        target = (part(CURLUPART_PATH) ?? "/") + (part(CURLUPART_QUERY).map { "?" + $0 } ?? "")

        guard request.headers.allSatisfy(\.isWellFormed) else {
            throw LinkFailure(.connect, "a header or a credential holds a line break or another forbidden character")
        }
        headers = request.headers.adding(HTTPHeader("User-Agent", "rtproxy/\(Product.version)"))
    }
}

extension HTTPHeader {
    fileprivate var isWellFormed: Bool {
        let isToken = { (byte: UInt8) in byte > 0x20 && byte < 0x7F && !"\"(),/:;<=>?@[\\]{}".utf8.contains(byte) }
        return !name.isEmpty && name.utf8.allSatisfy(isToken)
            && value.utf8.allSatisfy { $0 == 0x09 || ($0 >= 0x20 && $0 != 0x7F) }
    }
}

extension [HTTPHeader] {
    /// With `header` first, unless there is one of that name.
    func adding(_ header: HTTPHeader) -> [HTTPHeader] {
        contains { $0.name.lowercased() == header.name.lowercased() } ? self : [header] + self
    }
}
