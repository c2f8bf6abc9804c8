import ProxyProtocol
import UpstreamAPI

extension HTTPResponseHead {
    /// The wait that a `Retry-After` in seconds asks for.
    public func retryAfter(atMost longest: Duration) -> Duration? {
        values(of: "Retry-After").first.flatMap { UInt32($0.trimmed) }.map { min(.seconds($0), longest) }
    }
}
