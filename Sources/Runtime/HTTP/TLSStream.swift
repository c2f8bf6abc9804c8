import CHTTP
import Delivery
import Glibc

/// The TLS session of a connection that has been taken over. Its calls return as those of a socket do.
final class TLSStream {
    private static let recordSize = 16 << 10

    /// Gives the connection back to libmicrohttpd, which closes it.
    private let release: () -> Void
    private let session: gnutls_session_t

    init(_ session: gnutls_session_t, release: @escaping () -> Void) {
        (self.session, self.release) = (session, release)
    }

    /// GnuTLS keeps a record that the socket has not taken, so the bytes that were not written must come next.
    func send(_ pieces: UnsafeBufferPointer<OutputPiece>) -> Int {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: Self.recordSize) { record in
            var (sent, index, offset) = (0, 0, 0)
            while index < pieces.count {
                var size = 0
                while index < pieces.count, size < Self.recordSize {
                    let count = min(pieces[index].count - offset, Self.recordSize - size)
                    (record.baseAddress! + size).update(from: pieces[index].start + offset, count: count)
                    (size, offset) = (size + count, offset + count)
                    if offset == pieces[index].count { (index, offset) = (index + 1, 0) }
                }
                let result = Self.asSystemCall(gnutls_record_send(session, record.baseAddress, size))
                guard result >= 0 else { return sent > 0 ? sent : result }
                sent += result
                if result < size { break }
            }
            return sent
        }
    }

    /// The buffer must hold a whole record: the socket is not readable for what GnuTLS has left over.
    func receive(into buffer: UnsafeMutableBufferPointer<UInt8>) -> Int {
        Self.asSystemCall(gnutls_record_recv(session, buffer.baseAddress, buffer.count))
    }

    func close() {
        gnutls_bye(session, GNUTLS_SHUT_WR)
        release()
    }

    private static func asSystemCall(_ result: Int) -> Int {
        guard result < 0 else { return result }
        errno = result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED ? EAGAIN : EPROTO
        return -1
    }
}
