import CCurl
import CShims
import UpstreamAPI

/// The byte stream of a libcurl handle that has only connected.
final class CurlStream {
    enum Input {
        case bytes(Int)
        case nothingYet
        case end
    }

    let socket: Int32
    private let transfer: Transfer
    /// After a blocked write OpenSSL wants the very same buffer again, so nothing is added to this one.
    private var outgoing: [UInt8] = []
    private var written = 0

    init(_ transfer: Transfer) {
        self.transfer = transfer
        socket = rt_curl_active_socket(transfer.handle)
    }

    var unwrittenCount: Int { outgoing.count - written }

    func read(into buffer: UnsafeMutableRawBufferPointer) throws(LinkFailure) -> Input {
        var count = 0
        switch curl_easy_recv(transfer.handle, buffer.baseAddress, buffer.count, &count) {
        case CURLE_OK: return count > 0 ? .bytes(count) : .end
        case CURLE_AGAIN: return .nothingYet
        case let code: throw transfer.failure(code)
        }
    }

    /// Writes what was left over and then `queue`, as far as the socket allows. Returns whether all has gone.
    func write(from queue: inout [UInt8]) throws(LinkFailure) -> Bool {
        while true {
            if unwrittenCount == 0 {
                (outgoing, queue, written) = (queue, [], 0)
                if outgoing.isEmpty { return true }
            }
            var count = 0
            let code = outgoing.withUnsafeBytes {
                curl_easy_send(transfer.handle, $0.baseAddress! + written, $0.count - written, &count)
            }
            guard code != CURLE_AGAIN else { return false }
            guard code == CURLE_OK else { throw transfer.failure(code) }
            written += count
        }
    }
}
