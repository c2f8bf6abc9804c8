import CCurl
import Codecs
import UpstreamAPI

/// A WebSocket client: libcurl connects, then the upgrade and the frames are ours.
final class WebSocketLink: Link {
    private enum State {
        case connecting, upgrading, open
        /// Nobody listens any more, and the last bytes are on their way. Closing the socket at once could reset the
        /// connection before the server has read them.
        case closing
        case closed
    }

    private static let closingTime = Duration.seconds(1)
    /// Well above the sends that a server's queue may hold.
    private static let maxUnsentSize = 128 << 20

    private let id: LinkID
    private unowned let links: Links
    private let inflow: Inflow
    private let transfer: Transfer
    private let framer: WebSocketFramer
    private let maxMessageSize: Int
    private let key = Base64.encode((0..<16).map { _ in UInt8.random(in: 0...255) })
    private var reply: UpgradeReply
    private var state = State.connecting
    private var stream: CurlStream?
    private var closingTimer: Timer?
    private var isFlushDue = false
    private var isReadDue = false
    private var serverHasClosed = false

    private var server: String { transfer.endpoint.authority }

    init(_ id: LinkID, _ request: HTTPRequest, network: NetworkSettings, links: Links) throws(LinkFailure) {
        self.id = id
        self.links = links
        inflow = Inflow(id, cutMark: request.cutMark, links: links)
        transfer = try Transfer(request, network: network)
        maxMessageSize = network.maxFrameSize
        framer = WebSocketFramer(maxMessageSize: maxMessageSize)
        reply = UpgradeReply(key: key)
        transfer.connectOnly()
        // It caps each read, and a short read is taken for a drained socket.
        transfer.set(CURLOPT_BUFFERSIZE, ReadBudget.largest)
        transfer.onCompletion = { [self] in $0 == CURLE_OK ? connected() : fail(transfer.failure($0)) }
        links.curl.add(transfer)
    }

    func send(_ payload: [UInt8], as kind: PayloadKind) {
        if state == .open { queue(kind == .text ? .text : .binary, payload) }
    }

    func abandon() {
        inflow.close()
        switch state {
        case .connecting, .upgrading: tearDown()
        case .open: startClosing(status: [0x03, 0xE8])  // 1000, a normal closure
        case .closing, .closed: break
        }
    }

    // MARK: Opening

    private func connected() {
        let stream = CurlStream(transfer)
        let isWatched = links.loop.watch(stream.socket, for: .readable) { [self] events in
            if events != .writable, !inflow.isBehind { read() }
            if events.contains(.writable) { flush() }
        }
        guard isWatched else { return fail(LinkFailure(.broken, "the connection to \(server) was lost at once")) }
        self.stream = stream
        inflow.onCaughtUp = { [weak self] in if self?.transfer.mayBufferInput == true { self?.readLater() } }
        state = .upgrading
        let upgrade = [
            HTTPHeader("Upgrade", "websocket"), HTTPHeader("Connection", "Upgrade"),
            HTTPHeader("Sec-WebSocket-Key", key), HTTPHeader("Sec-WebSocket-Version", "13"),
        ]
        let headers = (upgrade + transfer.endpoint.headers).adding(HTTPHeader("Host", server))
        let lines = ["GET \(transfer.endpoint.target) HTTP/1.1"] + headers.map { "\($0.name): \($0.value)" }
        framer.output = Array((lines.joined(separator: "\r\n") + "\r\n\r\n").utf8)
        flush()
    }

    private func takeUpgradeReply(_ bytes: [UInt8]) {
        switch reply.consume(bytes) {
        case .incomplete: break
        case .malformed(let problem):
            fail(LinkFailure(.broken, "the answer of \(server) to the WebSocket upgrade is unusable: \(problem)"))
        case .refused(let head):
            let message = "\(server) refused the WebSocket upgrade with HTTP status \(head.status)\(head.explanation)"
            fail(LinkFailure(.upgradeRefused, message, response: head))
        case .accepted(let head, let rest):
            state = .open
            inflow.report(.opened(head))
            rest.withUnsafeBytes(take)
        }
    }

    // MARK: Reading

    private func read() {
        var budget = links.readBudget.bytes
        while let stream, budget > 0 {
            let buffer = UnsafeMutableRawBufferPointer(rebasing: links.buffer[..<max(budget, ReadBudget.smallest)])
            do {
                switch try stream.read(into: buffer) {
                case .nothingYet: return
                case .end: return fail(LinkFailure(.broken, "\(server) closed the connection"))
                case .bytes(let count):
                    budget -= count
                    take(UnsafeRawBufferPointer(rebasing: buffer[..<count]))
                    // Asking again would only delay a lone update.
                    if count < buffer.count, !transfer.mayBufferInput { return }
                }
            } catch {
                return fail(error)
            }
        }
        if transfer.mayBufferInput { readLater() }
    }

    /// What TLS has already taken from the socket would not wake the loop.
    private func readLater() {
        guard !isReadDue else { return }
        isReadDue = true
        links.loop.later { [self] in
            isReadDue = false
            if stream != nil, !inflow.isBehind { read() }
        }
    }

    private func take(_ bytes: UnsafeRawBufferPointer) {
        guard state != .upgrading else { return takeUpgradeReply(Array(bytes)) }
        guard state != .closed, !serverHasClosed else { return }
        do {
            try framer.decode(bytes, deliver: handle)
        } catch .violation(let problem) {
            fail(LinkFailure(.broken, "\(server) broke the WebSocket protocol with \(problem)"))
        } catch {
            let message = "\(server) sent a message larger than maxFrameSize (\(maxMessageSize) bytes)"
            fail(LinkFailure(.tooLarge, message))
        }
    }

    /// Returns whether to go on decoding.
    private func handle(_ opcode: WebSocketFramer.Opcode, _ payload: UnsafeBufferPointer<UInt8>) -> Bool {
        switch opcode {
        case .text where state == .open: inflow.received(payload, as: .text)
        case .binary where state == .open: inflow.received(payload, as: .binary)
        case .ping where state == .open: queue(.pong, Array(payload))
        case .close:
            serverHasClosed = true
            if state == .open {
                let code = payload.count >= 2 ? Int(payload[0]) << 8 | Int(payload[1]) : nil
                startClosing(status: code == nil ? [] : Array(payload.prefix(2)))
                inflow.report(.ended(closeCode: code))
            }
            flush()
            return false
        default: break
        }
        return true
    }

    // MARK: Writing

    /// All the frames of a turn share one write.
    private func queue(_ opcode: WebSocketFramer.Opcode, _ payload: [UInt8]) {
        framer.encode(opcode, payload)
        guard !isFlushDue else { return }
        isFlushDue = true
        links.loop.later { [self] in flush() }
    }

    private func flush() {
        isFlushDue = false
        guard let stream else { return }
        do {
            let isDone = try stream.write(from: &framer.output)
            if isDone, serverHasClosed { return tearDown() }
            links.loop.setInterest(of: stream.socket, to: isDone ? .readable : [.readable, .writable])
            if framer.output.count > Self.maxUnsentSize { fail(LinkFailure(.broken, "\(server) has stopped reading")) }
        } catch {
            // The server's last words often give the reason.
            read()
            fail(error)
        }
    }

    // MARK: Closing

    private func startClosing(status: [UInt8]) {
        queue(.close, status)
        state = .closing
        // The owner may have given up on a silent socket, and its next request comes before `tearDown`.
        if !serverHasClosed { links.curl.idle.retire(to: server) }
        closingTimer = Timer(on: links.loop) { [self] in tearDown() }
        closingTimer?.start(after: Self.closingTime)
    }

    private func fail(_ failure: LinkFailure) {
        let isWanted = state != .closing && state != .closed
        tearDown()
        if isWanted { inflow.report(.failed(failure)) }
    }

    private func tearDown() {
        if !serverHasClosed { links.curl.idle.retire(to: server) }
        state = .closed
        if let stream { links.loop.unwatch(stream.socket) }
        stream = nil
        closingTimer = nil
        links.curl.remove(transfer)
        links.forget(id)
    }
}

extension HTTPResponseHead {
    /// What an operator would otherwise need a packet capture to see.
    fileprivate var explanation: String {
        if (300..<400).contains(status) { return ", a redirect, which is never followed; check the address" }
        let isPage = values(of: "Content-Type").contains { $0.lowercased().hasPrefix("text/html") }
        return isPage ? " and an HTML page; a proxy or a captive portal may be in the way" : ""
    }
}
