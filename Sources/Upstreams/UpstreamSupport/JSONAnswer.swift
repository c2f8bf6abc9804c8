import Codecs
import ProxyProtocol
import UpstreamAPI

/// Collects the body of a request, or the output of a command, that answers with one small JSON object.
public struct JSONAnswer: Sendable {
    public static let maxSize = 1 << 20

    public let link: LinkID
    private var bytes: [UInt8] = []

    public init(link: LinkID) { self.link = link }

    /// Keeps at most one byte past `maxSize`, which is enough to know that the answer is too large.
    public mutating func append(_ piece: Span<UInt8>) {
        piece.extracting(first: Self.maxSize + 1 - bytes.count).withUnsafeBufferPointer { bytes += $0 }
    }

    /// Nil unless the answer is one JSON object. No parse error is given, since it could quote a secret.
    public var object: JSONObject? {
        guard bytes.count <= Self.maxSize else { return nil }
        return (try? JSONReader.parse(Array(bytes[...].withoutByteOrderMark)))?.object
    }
}
