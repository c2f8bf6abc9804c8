import CShims
import Glibc
import ProxyProtocol

/// A numeric address and a port, such as the value of `metricsListen`. Without an address it means the loopback one.
struct ListenAddress: Equatable, CustomStringConvertible {
    /// As the system spells it.
    private let host: String
    private let port: UInt16

    /// As in a URL. An IPv4 client of an IPv6 socket has reached an IPv4 address.
    var urlHost: String {
        host.hasPrefix("::ffff:") && host.contains(".")
            ? String(host.dropFirst("::ffff:".count)) : host.contains(":") ? "[\(host)]" : host
    }

    var description: String { "\(urlHost):\(port)" }
    var isLoopback: Bool { host == "::1" || urlHost.hasPrefix("127.") }

    init(_ text: String, at keyPath: [String] = ["metricsListen"]) throws(ProxyError) {
        let colon = text.lastIndex(of: ":")
        let name = String((colon.map { text[..<$0] } ?? "").lowercased().filter { $0 != "[" && $0 != "]" })
        let port = UInt16(colon.map { text[$0...].dropFirst() } ?? text[...]) ?? 0
        let found = Self.resolve(name.isEmpty || name == "localhost" ? "127.0.0.1" : name, port) {
            ListenAddress($0.ai_addr, $0.ai_addrlen)
        }
        guard port > 0, let found else {
            let problem = "must be a numeric address and a port, such as \"127.0.0.1:9464\""
            throw ProxyError(.badRequest, "\((keyPath.last ?? "").quoted) \(problem)", keyPath: keyPath)
        }
        self = found
    }

    /// The socket's own end.
    init?(of socket: Int32) {
        var (storage, size) = (sockaddr_storage(), socklen_t(MemoryLayout<sockaddr_storage>.size))
        let found = withUnsafeMutableBytes(of: &storage) { bytes in
            let address = bytes.baseAddress!.assumingMemoryBound(to: sockaddr.self)
            return getsockname(socket, address, &size) == 0 ? ListenAddress(address, size) : nil
        }
        guard let found else { return nil }
        self = found
    }

    private init?(_ address: UnsafePointer<sockaddr>, _ size: socklen_t) {
        var (name, service) = ([CChar](repeating: 0, count: 128), [CChar](repeating: 0, count: 8))
        guard getnameinfo(address, size, &name, 128, &service, 8, NI_NUMERICHOST | NI_NUMERICSERV) == 0 else {
            return nil
        }
        (host, port) = (
            name.withUnsafeBufferPointer { String(cString: $0.baseAddress!) }, UInt16(clamping: atoi(service))
        )
    }

    /// `purpose` completes "cannot …".
    func listen(to purpose: String = "listen") throws(SystemError) -> Int32 {
        let descriptor = Self.resolve(host, port) { address -> Int32 in
            let descriptor = socket(address.ai_family, rt_socket_stream | rt_socket_close_on_exec, 0)
            setOption(SOL_SOCKET, SO_REUSEADDR, to: 1, of: descriptor)
            // Connections inherit these. Without the second, megabytes would age in the kernel for a slow reader.
            setOption(rt_protocol_tcp, TCP_NODELAY, to: 1, of: descriptor)
            setOption(rt_protocol_tcp, TCP_NOTSENT_LOWAT, to: 128 << 10, of: descriptor)
            guard bind(descriptor, address.ai_addr, address.ai_addrlen) == 0, Glibc.listen(descriptor, .max) == 0 else {
                let code = errno
                close(descriptor)
                return -code
            }
            return descriptor
        }
        try SystemError.check(descriptor ?? -EINVAL, purpose)
        return descriptor ?? -1
    }

    private func setOption(_ level: Int32, _ name: Int32, to value: Int32, of descriptor: Int32) {
        setsockopt(descriptor, level, name, [value], socklen_t(MemoryLayout<Int32>.size))
    }

    private static func resolve<Value>(_ host: String, _ port: UInt16, _ body: (addrinfo) -> Value?) -> Value? {
        var hints = addrinfo()
        hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV
        var found: UnsafeMutablePointer<addrinfo>?
        guard getaddrinfo(host, String(port), &hints, &found) == 0, let found else { return nil }
        defer { freeaddrinfo(found) }
        return body(found.pointee)
    }
}
