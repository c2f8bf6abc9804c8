import Glibc
import ProxyProtocol
import RTProxyClient

/// A line from the daemon. It is parsed only by those who look inside.
struct SocketLine {
    let bytes: ArraySlice<UInt8>

    /// Spares a busy feed the parser. A line written another way is merely parsed.
    var isPlainlyData: Bool { begins(with: #"{"event":"update","#) || begins(with: #"{"event":"message","#) }

    func parsed() throws -> JSON {
        var scanner = JSONScanner()
        return try scan(with: &scanner) { $0.json }
    }

    func scan<Result>(with scanner: inout JSONScanner, _ body: (JSONView) -> Result) throws -> Result {
        do {
            return try bytes.withUnsafeBufferPointer { try scanner.scan($0, body) }
        } catch {
            throw Failure(.unreachable, "the socket does not speak rtproxy's protocol: a line is not valid JSON")
        }
    }

    private func begins(with prefix: StaticString) -> Bool {
        bytes.count >= prefix.utf8CodeUnitCount
            && bytes.withUnsafeBytes { memcmp($0.baseAddress!, prefix.utf8Start, prefix.utf8CodeUnitCount) == 0 }
    }
}
