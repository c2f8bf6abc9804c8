import CCurl
import CShims
import Codecs
import Glibc
import ProxyProtocol
import UpstreamAPI

/// One libcurl easy handle, with the options that every link has.
final class Transfer {
    let handle: UnsafeMutableRawPointer
    let endpoint: Endpoint
    /// Whether a TLS layer, of the server or of a proxy, may hold input that the socket no longer shows.
    let mayBufferInput: Bool
    var onCompletion: ((CURLcode) -> Void)?
    /// How long the server says that it keeps the connection after this request.
    var idleLimit: Duration?
    private(set) var onlyConnects = false

    private let usesProxy: Bool
    /// The variable from which libcurl takes a proxy, unless $no_proxy exempts the server.
    private let proxyVariable: String?
    private let hasSecureProxy: Bool
    private let errorText = UnsafeMutablePointer<CChar>.allocate(capacity: Int(CURL_ERROR_SIZE))
    private var headerList: UnsafeMutablePointer<curl_slist>?

    init(_ request: HTTPRequest, network: NetworkSettings) throws(LinkFailure) {
        endpoint = try Endpoint(request)
        handle = curl_easy_init()
        usesProxy = network.proxy?.isEmpty == false
        let variables =
            (endpoint.isSecure ? ["https_proxy", "HTTPS_PROXY"] : ["http_proxy"]) + ["all_proxy", "ALL_PROXY"]
        proxyVariable = network.proxy == nil ? variables.first { getenv($0)?.pointee ?? 0 != 0 } : nil
        let proxy = network.proxy ?? proxyVariable.map { String(cString: getenv($0)) } ?? ""
        hasSecureProxy = proxy.lowercased().hasPrefix("https://")
        mayBufferInput = endpoint.isSecure || !proxy.isEmpty
        errorText.initialize(to: 0)
        rt_curl_set_pointer(handle, CURLOPT_ERRORBUFFER, errorText)
        set(CURLOPT_URL, endpoint.url)
        // Otherwise a channel named ".." would change the path.
        set(CURLOPT_PATH_AS_IS, 1)
        set(CURLOPT_NOSIGNAL, 1)
        // Otherwise giving up during a DNS lookup waits for the resolver's thread.
        set(CURLOPT_QUICK_EXIT, 1)
        // Each new connection looks the name up. libcurl's cache would keep a moved server's old address for a minute.
        set(CURLOPT_DNS_CACHE_TIMEOUT, 0)
        set(CURLOPT_MAXAGE_CONN, IdleConnections.longestIdleSeconds)
        // A WebSocket needs it, and with HTTP/2 a retry would share the connection that has just gone silent.
        set(CURLOPT_HTTP_VERSION, Int(CURL_HTTP_VERSION_1_1))
        set(CURLOPT_TCP_KEEPALIVE, 1)
        // libcurl has a second set of TLS options for an HTTPS proxy.
        for option in [CURLOPT_SSLVERSION, CURLOPT_PROXY_SSLVERSION] { set(option, Int(CURL_SSLVERSION_TLSv1_2)) }
        trust(network.caFile, bundle: CURLOPT_CAINFO, folder: CURLOPT_CAPATH)
        trust(network.caFile, bundle: CURLOPT_PROXY_CAINFO, folder: CURLOPT_PROXY_CAPATH)
        if let identity = network.identity {
            rt_curl_set_blob(handle, CURLOPT_SSLCERT_BLOB, identity.certificate)
            rt_curl_set_blob(handle, CURLOPT_SSLKEY_BLOB, identity.key)
        }
        route(through: network)
    }

    deinit {
        curl_easy_cleanup(handle)
        curl_slist_free_all(headerList)
        errorText.deallocate()
    }

    func set(_ option: CURLoption, _ value: Int) { rt_curl_set_long(handle, option, value) }

    func set(_ option: CURLoption, _ value: String?) { rt_curl_set_string(handle, option, value) }

    /// Stops after DNS, TCP, the proxy and TLS.
    func connectOnly() {
        onlyConnects = true
        set(CURLOPT_CONNECT_ONLY, 1)
        set(CURLOPT_HTTPPROXYTUNNEL, 1)
    }

    func sendHeaders() {
        // To libcurl, "Name:" removes a header and "Name;" sends an empty one.
        let lines = endpoint.headers.map { $0.value.trimmed.isEmpty ? "\($0.name);" : "\($0.name): \($0.value)" }
        for line in lines + ["Expect:"] { headerList = curl_slist_append(headerList, line) }
        rt_curl_set_pointer(handle, CURLOPT_HTTPHEADER, headerList)
    }

    private func trust(_ caFile: String?, bundle: CURLoption, folder: CURLoption) {
        if let caFile {
            set(bundle, caFile)
            set(folder, nil)
            // Otherwise libcurl keeps the file's old contents for a day.
            set(CURLOPT_CA_CACHE_TIMEOUT, 5)
        } else if curl_version_info(CURLVERSION_EIGHTH).pointee.capath != nil {
            // The system's folder is read a certificate at a time, but its bundle whole, which stalls the loop.
            set(bundle, nil)
        }
    }

    private func route(through network: NetworkSettings) {
        if let proxy = network.proxy {
            set(CURLOPT_PROXY, Self.withLogin(proxy, of: network))
            set(CURLOPT_NOPROXY, "")
        }
        set(CURLOPT_PROXYAUTH, rt_curl_auth_any)
        set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1)
    }

    /// libcurl 7.88 percent-decodes CURLOPT_PROXYPASSWORD, which its manual does not say. A URL's login is always decoded.
    private static func withLogin(_ proxy: String, of network: NetworkSettings) -> String {
        guard let user = network.proxyUser, !proxy.isEmpty else { return proxy }
        let start = proxy.firstRange(of: "://")?.upperBound ?? proxy.startIndex
        let host = proxy.lastIndex(of: "@").map(proxy.index(after:)) ?? start
        return
            "\(proxy[..<start])\(Percent.encode(user)):\(Percent.encode(network.proxyPassword ?? ""))@\(proxy[host...])"
    }

    static func proxyRefusal(status: Int) -> LinkFailure {
        let advice = status == 407 ? "; check proxyUser and proxyPassword" : ""
        return LinkFailure(.proxy, "the proxy refused the connection with HTTP status \(status)\(advice)")
    }

    /// libcurl's own text is used only for TLS; elsewhere it can quote a URL, or the proxy's with its password.
    func failure(_ code: CURLcode) -> LinkFailure {
        let server = endpoint.authority
        let systemCode = Int32(clamping: rt_curl_get_long(handle, CURLINFO_OS_ERRNO))
        let general = String(cString: curl_easy_strerror(code))
        // The number outlives its failure, such as that of an IPv6 address before the IPv4 one worked.
        let isOfSocket = [CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT, CURLE_SEND_ERROR, CURLE_RECV_ERROR].contains(
            code)
        let reason = systemCode == 0 || !isOfSocket ? general : SystemError.describe(systemCode)
        let detail = errorText.pointee == 0 ? general : String(cString: errorText)
        let peer = hasSecureProxy ? "\(server) or the proxy" : server
        let tunnelStatus = rt_curl_get_long(handle, CURLINFO_HTTP_CONNECTCODE)
        guard tunnelStatus < 300 else { return Self.proxyRefusal(status: tunnelStatus) }
        if let shortage = descriptorShortage, [CURLE_COULDNT_CONNECT, CURLE_COULDNT_RESOLVE_HOST].contains(code) {
            return LinkFailure(.connect, "cannot connect to \(server): \(shortage)")
        }
        switch code {
        case CURLE_COULDNT_RESOLVE_HOST:
            return LinkFailure(.dns, "cannot resolve the name of \(server); check the address and DNS")
        case CURLE_COULDNT_RESOLVE_PROXY:
            return LinkFailure(.proxy, "cannot resolve the name of the proxy; check proxy and DNS")
        case CURLE_COULDNT_CONNECT where usesProxy:
            return LinkFailure(.proxy, "cannot connect to the proxy: \(reason)")
        case CURLE_PROXY:
            return LinkFailure(.proxy, "the SOCKS proxy refused the login or the connection to \(server)")
        case CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT:
            let other = proxyVariable.map { " or the proxy in $\($0)" } ?? ""
            return LinkFailure(.connect, "cannot connect to \(server)\(other): \(reason)")
        case CURLE_PEER_FAILED_VERIFICATION:
            let advice =
                detail.contains("expired") || detail.contains("not yet") ? "this machine's clock" : "address and caFile"
            return LinkFailure(.tls, "the TLS certificate of \(peer) is not accepted (\(detail)); check \(advice)")
        case CURLE_SSL_CACERT_BADFILE:
            return LinkFailure(.tls, "cannot read certificates from caFile (\(detail))")
        case CURLE_SSL_CERTPROBLEM:
            return LinkFailure(.tls, "certFile and keyFile cannot be used (\(detail))")
        case CURLE_SSL_CONNECT_ERROR:
            return LinkFailure(.tls, "the TLS handshake with \(peer) failed (\(detail)); does that port speak TLS?")
        case CURLE_UNSUPPORTED_PROTOCOL, CURLE_WEIRD_SERVER_REPLY:
            return LinkFailure(.broken, "the answer of \(server) is not HTTP; check the scheme and port of the address")
        case CURLE_GOT_NOTHING, CURLE_ABORTED_BY_CALLBACK:
            return LinkFailure(.broken, "\(server) closed the connection without an answer")
        default:
            return LinkFailure(.broken, "the connection to \(server) broke: \(reason)")
        }
    }

    /// libcurl reports a lack of descriptors as a failure of the lookup or the connection, with no errno.
    private var descriptorShortage: String? {
        var pair: [Int32] = [-1, -1]
        guard pipe(&pair) == 0 else { return "\(SystemError.describe(errno)); raise LimitNOFILE" }
        for end in pair { close(end) }
        return nil
    }
}
