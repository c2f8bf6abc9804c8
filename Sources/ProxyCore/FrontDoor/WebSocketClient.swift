import Codecs
import CoreSupport
import Delivery
import JSONLines
import ProxyProtocol
import Sessions
import UpstreamAPI

/// An app on `/v1/socket`. A frame is a header before the very bytes that other apps share.
final class WebSocketClient: WebClient {
    private static let timeForHello = Duration.seconds(10)
    private static let longestHello = 8 << 10
    private static let mostReadWhileLeaving = 2 << 20
    private static let newline = UInt8(ascii: "\n")

    private var isMidMessage = false
    /// Only in the middle of a message, since it takes 8 KiB.
    private var reader: WebSocketReader?
    private var readWhileLeaving = 0
    private var isInputOver = false
    /// The text so far, and the size of all frames, until a hello has shown a token.
    private var greeting: (text: [UInt8], size: Int) = ([], 0)

    init(_ id: ClientID, isSecure: Bool, isMidMessage: Bool = false, services: DoorServices) {
        self.isMidMessage = isMidMessage
        super.init(id, isSecure: isSecure, services: services)
    }

    /// The response that accepts the request, or else the one that refuses it.
    static func handshake(for request: WebRequest) throws(ProxyError) -> WebResponse {
        guard request.lists("websocket", in: "Upgrade"), request.lists("upgrade", in: "Connection"), !request.isHTTP10,
            try request.header("Sec-WebSocket-Version") == "13"
        else {
            let advice = "/v1/socket is a WebSocket; a proxy must use HTTP/1.1 and pass on Upgrade and Connection"
            return WebResponse(ProxyError(.badRequest, advice), status: 426)
                .adding([HTTPHeader("Upgrade", "websocket"), HTTPHeader("Sec-WebSocket-Version", "13")])
        }
        guard let key = try request.header("Sec-WebSocket-Key"), Base64.decode(key)?.count == 16 else {
            throw ProxyError(.badRequest, "the header Sec-WebSocket-Key is missing or malformed")
        }
        return WebResponse(101).adding([
            HTTPHeader("Upgrade", "websocket"), HTTPHeader("Connection", "Upgrade"),
            HTTPHeader("Sec-WebSocket-Accept", WebSocketWire.accept(for: key)),
        ])
    }

    override var isAtRest: Bool { reader == nil }
    /// At a restart, the rest of a message that has begun lets the connection be handed over.
    override var readsWhenAppDoesNot: Bool {
        reader != nil && !services.apps.output.readsRequests && readWhileLeaving < Self.mostReadWhileLeaving
    }
    override var expectsInput: Bool { !isInputOver }
    override func savedFormat(to _: StateWriter) -> Saved.Format? { .webSocket(isMidMessage: isMidMessage) }

    // MARK: Writing

    override func sendFrame(of pieces: UnsafeBufferPointer<OutputPiece>, from offset: Int) -> Int {
        var frame = exchange(&services.pieces, with: [])
        defer { services.pieces = frame }
        Outflow.gather(pieces, from: offset, into: &frame)
        guard frame.count > 1 else { return 0 }
        let isFinal = endAtNewline(&frame)
        let size = outflow.send(frame: isMidMessage ? .continuation : .text, isFinal: isFinal, gathered: &frame)
        isMidMessage = !isFinal
        return size
    }

    /// Clients limit a message's size, so a long line's ends with it, and any other with its last whole line.
    /// False if the pieces after the header have no newline.
    private func endAtNewline(_ frame: inout [OutputPiece]) -> Bool {
        for step in 1..<frame.count {
            let index = isMidMessage ? step : frame.count - step
            let bytes = UnsafeBufferPointer(start: frame[index].start, count: frame[index].count)
            guard let end = isMidMessage ? bytes.firstIndex(of: Self.newline) : bytes.lastIndex(of: Self.newline)
            else { continue }
            frame[index].count = end + 1
            frame.removeLast(frame.count - index - 1)
            return true
        }
        return false
    }

    override func sendHeartbeat() { outflow.send(frame: .ping, []) }

    override func sendFarewell(_ lastLine: [UInt8]?) {
        guard !isInputOver else { return }
        if let lastLine, !isMidMessage { outflow.send(frame: .text, lastLine) }
        outflow.send(frame: .close, withUnsafeBytes(of: closeCode.rawValue.bigEndian, Array.init))
    }

    // MARK: Reading

    override func received(_ bytes: Span<UInt8>) {
        guard !isInputOver else { return }
        let reader = reader ?? WebSocketReader()
        reader.read(bytes)
        if !services.apps.output.readsRequests { readWhileLeaving += bytes.count }
        self.reader = reader.isBetweenMessages ? nil : reader
        if !isClosing, app == nil {
            greet(with: reader.text, size: bytes.count)
        } else if !isClosing, case let text = reader.text, !text.isEmpty {
            services.connections.received(text.span, from: id)
        }
        // Nothing may follow a close, and pongs do not pile up for a client that does not read.
        if !isClosing, reader.hasEnded || outflow.unwritten.count <= 2 * Outflow.frameSize {
            outflow.send(reader.replies)
        }
        if reader.hasEnded {
            isInputOver = true
            beginClosing()
            if app != nil { services.connections.hungUp(id) }
        }
        settle()
    }

    func awaitHello() {
        setTimer(after: Self.timeForHello) { [self] in
            refuse(ProxyError(.unauthorized, "no {\"op\":\"hello\",\"token\":\"…\"} came within 10 s"))
        }
    }

    private func greet(with text: [UInt8], size: Int) {
        greeting = (greeting.text + text, greeting.size + size)
        var lines = LineSplitter()
        let all = greeting.text
        lines.append(all.span)
        let first = lines.next(limit: Self.longestHello)
        guard first != nil || greeting.size > 8 * Self.longestHello else { return }
        let hello = if case .line(let line)? = first { try? JSONReader.parse(line) } else { JSON?.none }
        greeting = ([], 0)
        do throws(ProxyError) {
            guard hello?["op"]?.string?.trimmed.lowercased() == "hello", let token = hello?["token"]?.string else {
                throw ProxyError(.unauthorized, "the first request must be {\"op\":\"hello\",\"token\":\"…\"}")
            }
            admit(with: try services.tokens.pass(forTokenOrTicket: token, at: services.environment.wallTime))
            services.connections.received(all.span, from: id)
        } catch {
            refuse(error, id: hello?["id"]?.requestID)
        }
    }

    private func refuse(_ error: ProxyError, id: JSON? = nil) {
        services.noteRefusal(error)
        dismiss(error, id: id)
    }
}
