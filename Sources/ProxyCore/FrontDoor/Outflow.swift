import Codecs
import Delivery
import UpstreamAPI

/// Writes whole frames. An app's queue may drop what it has yet to write, so the rest of one that is begun is kept here.
struct Outflow {
    /// About the most that is framed at once, and so that is kept for a client that does not read.
    static let frameSize = 64 << 10
    /// The kernel takes 1,024, and a header is one.
    private static let mostPieces = 1023

    private(set) var unwritten: [UInt8]
    private(set) var isBroken = false
    private let id: ClientID
    private let sockets: any ClientIO

    init(to id: ClientID, through sockets: any ClientIO, unwritten: [UInt8] = []) {
        (self.id, self.sockets, self.unwritten) = (id, sockets, unwritten)
    }

    mutating func send(_ bytes: [UInt8]) {
        unwritten += bytes
        flush()
    }

    mutating func send(_ head: UnsafeBufferPointer<UInt8>, _ body: UnsafeBufferPointer<UInt8>) {
        withUnsafeTemporaryAllocation(of: OutputPiece.self, capacity: 2) { pieces in
            pieces[0] = OutputPiece(start: head.baseAddress ?? body.baseAddress!, count: head.count)
            pieces[1] = OutputPiece(start: body.baseAddress!, count: body.count)
            send(UnsafeBufferPointer(rebasing: pieces[..<2]))
        }
    }

    mutating func send(_ pieces: UnsafeBufferPointer<OutputPiece>) {
        var written = unwritten.isEmpty ? write(pieces) : 0
        for piece in pieces {
            if written < piece.count {
                unwritten += UnsafeBufferPointer(start: piece.start + written, count: piece.count - written)
            }
            written = max(written - piece.count, 0)
        }
    }

    // MARK: WebSocket frames

    /// Fills `frame` with a place for a header, and then with as much of the pieces as one frame takes.
    @inline(__always) static func gather(
        _ pieces: UnsafeBufferPointer<OutputPiece>, from offset: Int, into frame: inout [OutputPiece]
    ) {
        frame.removeAll(keepingCapacity: true)
        frame.append(pieces[0])
        var (size, offset) = (0, offset)
        for piece in pieces.prefix(mostPieces) where size < frameSize {
            let count = min(piece.count - offset, frameSize - size)
            if count > 0 { frame.append(OutputPiece(start: piece.start + offset, count: count)) }
            (size, offset) = (size + count, 0)
        }
    }

    /// Returns the size of the payload.
    @inline(__always) mutating func send(
        frame opcode: WebSocketWire.Opcode, isFinal: Bool, gathered frame: inout [OutputPiece]
    ) -> Int {
        let size = frame.dropFirst().reduce(0) { $0 + $1.count }
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: 10) { header in
            var length = 0
            WebSocketWire.header(opcode, size: size, isFinal: isFinal) {
                header[length] = $0
                length += 1
            }
            frame[0] = OutputPiece(start: header.baseAddress!, count: length)
            frame.withUnsafeBufferPointer { send($0) }
        }
        return size
    }

    mutating func send(frame opcode: WebSocketWire.Opcode, _ payload: [UInt8]) {
        var header: [UInt8] = []
        WebSocketWire.header(opcode, size: payload.count) { header.append($0) }
        send(header + payload)
    }

    // MARK: The socket

    mutating func flush() {
        guard !unwritten.isEmpty else { return }
        let bytes = unwritten
        let written = bytes.withUnsafeBufferPointer { buffer in
            withUnsafePointer(to: OutputPiece(start: buffer.baseAddress!, count: buffer.count)) {
                write(UnsafeBufferPointer(start: $0, count: 1))
            }
        }
        if written > 0 { unwritten = Array(bytes.dropFirst(written)) }
    }

    private mutating func write(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int {
        if let written = sockets.write(pieces, to: id) { return written }
        isBroken = true
        return .max
    }
}

/// What is left of a write that goes out frame by frame.
struct UnsentPieces {
    private(set) var pieces: UnsafeBufferPointer<OutputPiece>
    /// In the first of them.
    private(set) var offset = 0
    private(set) var taken = 0

    init(_ pieces: UnsafeBufferPointer<OutputPiece>) { self.pieces = pieces }

    var isEmpty: Bool { pieces.isEmpty }

    mutating func drop(_ count: Int) {
        (taken, offset) = (taken + count, offset + count)
        while let first = pieces.first, offset >= first.count {
            offset -= first.count
            pieces = UnsafeBufferPointer(rebasing: pieces.dropFirst())
        }
    }
}
