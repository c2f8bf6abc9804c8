import Delivery
import UpstreamAPI

/// Writes whole frames. An app's queue may drop what it has yet to write, so the rest of one that is begun is kept here.
struct Outflow {
    /// About the most that is framed at once, and so that is kept for a client that does not read.
    static let frameSize = 64 << 10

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
