import Codecs
import CoreSupport
import Delivery
import JSONLines
import ProxyProtocol
import Sessions
import UpstreamAPI

/// An app on `/v1/events`: one `subscribe`, whose reply decides the HTTP status and whose events become Server-Sent ones.
final class EventStreamClient: WebClient {
    enum Stage {
        /// With the headers that the response will get.
        case awaitingReply([HTTPHeader])
        case streaming
        case refused
    }

    private static let newline = UInt8(ascii: "\n")

    private var stage: Stage
    /// HTTP/1.0 has no chunks.
    private let isChunked: Bool
    /// An event's id is known only once its line is whole.
    private var partialLine: [UInt8]

    init(
        _ id: ClientID, isSecure: Bool, isChunked: Bool, stage: Stage, partialLine: [UInt8] = [],
        services: DoorServices
    ) {
        (self.isChunked, self.stage, self.partialLine) = (isChunked, stage, partialLine)
        super.init(id, isSecure: isSecure, services: services)
    }

    private var isStreaming: Bool { if case .streaming = stage { true } else { false } }

    override var isAtRest: Bool { isStreaming }
    /// Only reading shows that the client has gone.
    override var readsWhenAppDoesNot: Bool { true }
    override var heldBytes: Int { partialLine.count }

    override func savedFormat(to writer: StateWriter) -> Saved.Format? {
        .eventStream(isChunked: isChunked, partialLine: writer.store(partialLine))
    }

    override func sendFrame(of pieces: UnsafeBufferPointer<OutputPiece>, from offset: Int) -> Int {
        var (taken, offset) = (0, offset)
        for piece in pieces {
            var rest = UnsafeBufferPointer(start: piece.start + offset, count: piece.count - offset)
            offset = 0
            while !rest.isEmpty, taken < Outflow.frameSize {
                let end = ByteBlock.findFar(in: rest) { $0.equal(to: "\n") }
                let part = UnsafeBufferPointer(rebasing: rest[..<end])
                if end == rest.count {
                    partialLine += part
                } else if partialLine.isEmpty {
                    add(part)
                } else {
                    (exchange(&partialLine, with: []) + part).withUnsafeBufferPointer(add)
                }
                taken += min(end + 1, rest.count)
                rest = UnsafeBufferPointer(rebasing: rest.dropFirst(end + 1))
            }
        }
        sendChunk()
        return taken
    }

    override func sendHeartbeat() {
        guard isStreaming else { return }
        services.scratch.put(":\n\n")
        sendChunk()
    }

    /// EventSource gives up for good on any status but 200, so one that comes during a restart gets an empty stream.
    override func sendFarewell(_ lastLine: [UInt8]?) {
        lastLine.map { Array($0.dropLast()) }?.withUnsafeBufferPointer(add)
        if case .awaitingReply(let headers) = stage { open(with: headers) }
        sendChunk()
        if isStreaming, isChunked { outflow.send(Array("0\r\n\r\n".utf8)) }
    }

    private func add(_ line: UnsafeBufferPointer<UInt8>) {
        switch stage {
        case .streaming:
            if let cursor = LineCursor.find(in: line) {
                services.scratch.put("id: ")
                services.scratch.put(cursor)
                services.scratch.put("\n")
            }
            services.scratch.put("data: ")
            services.scratch.put(line)
            services.scratch.put("\n\n")
        case .awaitingReply(let headers):
            let bytes = Array(line) + [Self.newline]
            guard let error = (try? JSONReader.parse(bytes))?["error"] else { return open(with: headers) }
            let refusal = WebResponse(refusal: bytes, code: error["code"]?.string.flatMap(ErrorCode.init))
            outflow.send(refusal.adding(headers).whole)
            stage = .refused
        case .refused: break
        }
    }

    private func open(with headers: [HTTPHeader]) {
        // The second stops nginx from holding events back.
        var own = [HTTPHeader("Connection", "close"), HTTPHeader("X-Accel-Buffering", "no")]
        if isChunked { own.append(HTTPHeader("Transfer-Encoding", "chunked")) }
        outflow.send(WebResponse(200, type: "text/event-stream").adding(headers + own).head)
        services.scratch.put("retry: 1000\n\n")
        stage = .streaming
    }

    /// Sends what has been put into `scratch`.
    private func sendChunk() {
        let size = services.scratch.count
        guard size > 0 else { return }
        if isChunked { services.scratch.put("\r\n") }
        var head = isChunked ? String(size, radix: 16) + "\r\n" : ""
        head.withUTF8 { outflow.send($0, services.scratch.written) }
        if size > 4 * Outflow.frameSize { services.scratch = JSONWriter() } else { services.scratch.removeAll() }
    }
}
