import Codecs
import Delivery
import UpstreamAPI

/// A WebSocket that belongs to no app. Whoever has it gets the client's text, and sends what it likes.
public final class WebPipe {
    public var onText: ([UInt8]) -> Void = { _ in }
    /// Comes once, also after `close`.
    public var onClose: () -> Void = {}
    public private(set) var isOpen = true
    public var isReading = true { didSet { updateInterest() } }
    private let id: ClientID
    private let services: DoorServices
    private let reader = WebSocketReader()
    private var outflow: Outflow
    private var watched = (reading: true, writing: false)

    init(_ id: ClientID, handshake: WebResponse, services: DoorServices) {
        (self.id, self.services) = (id, services)
        outflow = Outflow(to: id, through: services.sockets, unwritten: handshake.head)
    }

    /// Whether the socket has taken all that was sent.
    public var hasRoom: Bool { isOpen && outflow.unwritten.isEmpty && !outflow.isBroken }

    public func send(text: [UInt8]) {
        guard isOpen else { return }
        outflow.send(frame: .text, text)
        updateInterest()
    }

    /// Sends binary messages while the socket takes them, and returns how many of the bytes those hold.
    public func send(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int {
        var (frame, rest) = (exchange(&services.pieces, with: []), UnsentPieces(pieces))
        while hasRoom, !rest.isEmpty {
            Outflow.gather(rest.pieces, from: rest.offset, into: &frame)
            rest.drop(outflow.send(frame: .binary, isFinal: true, gathered: &frame))
        }
        services.pieces = frame
        if !hasRoom { updateInterest() }
        return rest.taken
    }

    public func close() {
        guard exchange(&isOpen, with: false) else { return }
        services.sockets.close(id)
        services.onGone(id)
        onText = { _ in }
        exchange(&onClose, with: {})()
    }

    func received(_ bytes: Span<UInt8>) {
        reader.read(bytes)
        if hasRoom { outflow.send(reader.replies) }
        if !reader.text.isEmpty { onText(reader.text) }
        if reader.hasEnded { close() } else { updateInterest() }
    }

    func becameWritable() {
        outflow.flush()
        if outflow.isBroken { close() } else { updateInterest() }
    }

    private func updateInterest() {
        let interest = (reading: isReading, writing: !outflow.unwritten.isEmpty || outflow.isBroken)
        guard isOpen, exchange(&watched, with: interest) != interest else { return }
        services.sockets.watch(id, reading: interest.reading, writing: interest.writing)
    }
}

/// What the door's owner answers at addresses of its own.
public enum MountedAnswer {
    case bytes([UInt8])
    case pipe((WebPipe) -> Void)
}
