import CHTTP
import CShims
import FrontDoor
import Glibc
import ProxyProtocol
import Sessions
import UpstreamAPI

/// One libmicrohttpd server on the loop, with one certificate. It does the TLS handshake, reads a request and replies.
///
/// A feed's connection is taken over rather than upgraded: version 0.9.75 forwards an upgraded TLS connection four
/// bytes at a time, and keeps 32 KiB for a plain one.
final class HTTPEngine {
    /// It bounds the head of a request.
    private static let memoryPerConnection = 32 << 10

    let tls: HTTPSettings.TLS?
    /// The connection is about to be closed, or has been taken over.
    var onDone: (Int32) -> Void = { _ in }

    private let loop: EventLoop
    private let clients: ClientSockets
    private let answer: (WebRequest) -> WebAnswer
    private let pem: [UnsafeMutablePointer<CChar>?]
    private var server: OpaquePointer?
    private var connections = 0
    /// An engine whose certificate has been replaced lasts until its connections have closed.
    private var whileInUse: HTTPEngine?
    private var pacer: EnginePacer?

    init(
        tls: HTTPSettings.TLS?, on loop: EventLoop, clients: ClientSockets, answer: @escaping (WebRequest) -> WebAnswer
    ) throws(ProxyError) {
        (self.tls, self.loop, self.clients, self.answer) = (tls, loop, clients, answer)
        pem = [tls?.certificate, tls?.key].map { $0.flatMap { strdup($0) } }
        server = rt_http_start(
            pem[0], pem[1], Self.memoryPerConnection,
            { engine, connection, path, method, version, _, _, isAnswered in
                // It is set for a connection that is being closed.
                guard exchange(&isAnswered!.pointee, with: engine) == nil else { return .NO }
                var request = WebRequest(method: String(cString: method!), path: String(cString: path!))
                request.isHTTP10 = String(cString: version!) == "HTTP/1.0"
                return object(engine, as: HTTPEngine.self).serve(request, on: connection!)
            },
            { engine, connection, _, event in object(engine, as: HTTPEngine.self).note(event, of: connection) },
            { engine, address, connection in HTTPEngine.refuses(address!, on: connection) ? engine : nil },
            context(of: self))
        guard let server else { throw ProxyError(.badRequest, "libmicrohttpd cannot start a server") }
        pacer = EnginePacer(watching: rt_http_poller(server), on: loop) {
            MHD_run(server)
            var wait: UInt64 = 0
            return MHD_get_timeout(server, &wait) == .YES && wait == 0
        }
    }

    deinit {
        pacer = nil
        if let server { MHD_stop_daemon(server) }
        for text in pem { free(text) }
    }

    /// Why libmicrohttpd would not start with these, if it would not.
    static func fault(of tls: HTTPSettings.TLS) -> String? {
        var credentials: gnutls_certificate_credentials_t?
        gnutls_certificate_allocate_credentials(&credentials)
        defer { gnutls_certificate_free_credentials(credentials) }
        let data = [tls.certificate, tls.key].map { (text: String) in
            gnutls_datum_t(
                data: UnsafeMutableRawPointer(strdup(text)).assumingMemoryBound(to: UInt8.self),
                size: UInt32(text.utf8.count))
        }
        defer { for datum in data { free(datum.data) } }
        let result = gnutls_certificate_set_x509_key_mem(credentials, [data[0]], [data[1]], GNUTLS_X509_FMT_PEM)
        return result < 0 ? String(cString: gnutls_strerror(result)) : nil
    }

    var isResting: Bool { pacer?.isResting == true }

    /// False, with the descriptor closed, if there is no memory for it.
    func add(_ descriptor: Int32) -> Bool {
        var unknownPeer = sockaddr()
        pacer?.runSoon()
        return MHD_add_connection(server, descriptor, &unknownPeer, socklen_t(MemoryLayout<sockaddr>.size)) == .YES
    }

    private func note(_ event: MHD_ConnectionNotificationCode, of connection: OpaquePointer?) {
        connections += event == .CONNECTION_NOTIFY_STARTED ? 1 : -1
        whileInUse = self
        // Not from within the library.
        if connections == 0 { loop.later { [self] in if connections == 0 { whileInUse = nil } } }
        if event == .CONNECTION_NOTIFY_CLOSED { onDone(rt_http_descriptor(connection)) }
    }

    private func serve(_ head: WebRequest, on connection: OpaquePointer) -> MHD_Result {
        let descriptor = rt_http_descriptor(connection)
        var request = head
        request.isSecure = tls != nil
        request.localHost = ListenAddress(of: descriptor)?.urlHost ?? request.localHost
        request.headers = Self.values(.HEADER_KIND, of: connection).map(HTTPHeader.init)
        request.query = Self.values(.GET_ARGUMENT_KIND, of: connection)
        switch answer(request) {
        case .reply(let response): return Self.queue(response, on: connection)
        case .takeOver(let begin):
            guard let session = rt_http_tls_session(connection) else {
                let copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)
                guard copy >= 0, copy < Acceptor.ceilingForHTTP else {
                    close(copy)
                    return Self.queue(.noDescriptors, on: connection)
                }
                clients.takeOver(copy, tls: nil).map(begin)
                return .NO
            }
            MHD_suspend_connection(connection)
            onDone(descriptor)
            let stream = TLSStream(session) { [self] in
                shutdown(descriptor, rt_shut_writing)
                MHD_resume_connection(connection)
                pacer?.runSoon()
            }
            clients.takeOver(descriptor, tls: stream).map(begin)
            return .YES
        }
    }

    /// libmicrohttpd would never answer a request whose query uses up its memory.
    private static func refuses(_ address: UnsafePointer<CChar>, on connection: OpaquePointer?) -> Bool {
        guard let refusal = WebRequest.refusal(ofAddress: String(cString: address)) else { return false }
        let (descriptor, bytes) = (rt_http_descriptor(connection), refusal.whole)
        _ =
            rt_http_tls_session(connection).map { gnutls_record_send($0, bytes, bytes.count) }
            ?? send(descriptor, bytes, bytes.count, 0)
        shutdown(descriptor, rt_shut_both)
        return true
    }

    private static func queue(_ response: WebResponse, on connection: OpaquePointer) -> MHD_Result {
        var body = response.body
        let reply = MHD_create_response_from_buffer(body.count, &body, .RESPMEM_MUST_COPY)
        defer { MHD_destroy_response(reply) }
        for header in response.headers + [HTTPHeader("Connection", "close")] {
            MHD_add_response_header(reply, header.name, header.value)
        }
        return MHD_queue_response(connection, UInt32(response.status), reply)
    }

    private static func values(_ kind: MHD_ValueKind, of connection: OpaquePointer) -> [(key: String, value: String)] {
        typealias Pairs = [(key: String, value: String)]
        var pairs: Pairs = []
        withUnsafeMutablePointer(to: &pairs) { list in
            _ = MHD_get_connection_values_n(
                connection, kind,
                { list, _, key, keySize, value, valueSize in
                    let texts = [(key, keySize), (value, valueSize)].map {
                        String(decoding: UnsafeRawBufferPointer(start: $0, count: $1), as: UTF8.self)
                    }
                    list?.assumingMemoryBound(to: Pairs.self).pointee.append((texts[0], texts[1]))
                    return .YES
                }, list)
        }
        return pairs
    }
}
