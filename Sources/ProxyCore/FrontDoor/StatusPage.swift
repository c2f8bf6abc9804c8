import CStatusPage
import UpstreamAPI

/// The page's files. They hold no data, so they need no token.
enum StatusPage {
    private static let policy = """
        default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
        form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'
        """

    static func file(at path: String) -> WebResponse? {
        guard let file = rt_page_file_at(path)?.pointee else { return nil }
        let bytes = Array(UnsafeBufferPointer(start: file.bytes, count: file.size))
        return WebResponse(200, type: String(cString: file.type), body: bytes)
            .adding([HTTPHeader("Content-Security-Policy", policy), HTTPHeader("Referrer-Policy", "no-referrer")])
    }
}
