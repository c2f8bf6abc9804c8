import CCurl
import Glibc
import ProxyProtocol
import Sessions

/// The settings that only the runtime can judge. They are refused now rather than at the first connection.
public enum MachineCheck {
    private static let proxySchemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"]

    public static func check(_ settings: ProxySettings) throws(ProxyError) {
        guard (1...UnixListener.longestPath).contains(settings.socket.utf8.count), !settings.socket.utf8.contains(0)
        else { throw problem(["socket"], "must be a path of 1 to \(UnixListener.longestPath) bytes") }
        if let address = settings.metricsListen { _ = try ListenAddress(address) }
        do {
            _ = try SocketPermissions(settings.socketAccess)
        } catch {
            throw ProxyError(.badRequest, error.description, keyPath: ["socketGroup"])
        }
        if let http = settings.http { try check(http) }
        try check(caFile: settings.fleet?.memberNetwork.caFile, in: ["fleet"])
        for server in settings.servers {
            let table = ["servers", server.name]
            try check(caFile: server.network.caFile, in: table)
            if server.network.proxyUser != nil, server.network.proxy == nil {
                throw problem(table + ["proxyUser"], "needs \"proxy\"")
            }
            if server.network.proxyPassword != nil, server.network.proxyUser == nil {
                throw problem(table + ["proxyPassword"], "needs \"proxyUser\"")
            }
            if let proxy = server.network.proxy, !proxy.isEmpty, !isProxy(proxy) {
                throw problem(table + ["proxy"], "must be a URL such as http://host:3128 or socks5h://host:1080")
            }
        }
    }

    private static func check(caFile: String?, in table: [String]) throws(ProxyError) {
        guard let caFile, access(caFile, R_OK) != 0 else { return }
        throw problem(table + ["caFile"], "cannot be used: \(SystemError(cannot: "read \(caFile.quoted)"))")
    }

    private static func check(_ http: HTTPSettings) throws(ProxyError) {
        guard
            try ListenAddress(http.listen, at: ["http", "listen"]).isLoopback || http.tls != nil
                || http.isBehindTLSProxy
        else {
            let advice = "set \"certFile\" and \"keyFile\", or behindTLSProxy = true if a proxy in front provides TLS"
            throw problem(
                ["http", "listen"], "is not a loopback address, so tokens would travel in the clear; \(advice)")
        }
        if let fault = http.tls.flatMap(HTTPEngine.fault) {
            let need = "must be a certificate and its unencrypted key, in PEM"
            throw problem(["http", "certFile"], "and \"keyFile\" \(need): \(fault)")
        }
    }

    private static func isProxy(_ text: String) -> Bool {
        let url = text.contains("://") ? text : "http://" + text
        let parsed = curl_url()
        defer { curl_url_cleanup(parsed) }
        return proxySchemes.contains { url.lowercased().hasPrefix($0 + "://") }
            && curl_url_set(parsed, CURLUPART_URL, url, UInt32(CURLU_NON_SUPPORT_SCHEME)) == CURLUE_OK
    }

    private static func problem(_ keyPath: [String], _ text: String) -> ProxyError {
        ProxyError(.badRequest, "\((keyPath.last ?? "").quoted) \(text)", keyPath: keyPath)
    }
}
