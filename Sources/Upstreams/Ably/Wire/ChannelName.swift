import Codecs
import ProxyProtocol
import UpstreamAPI

/// A channel's name, perhaps with a qualifier as in `[meta]log` or `[?delta=vcdiff]room`.
struct ChannelName: Hashable, Comparable, Codable {
    let exact: ExactString

    init(unchecked text: String) { exact = ExactString(text) }

    init(_ text: String) throws(ProxyError) {
        self.init(unchecked: text)
        guard text.utf8.count <= 2048 else { throw ProxyError(.tooLarge, "\"channel\" must be 2048 bytes at most") }
        guard let first = base.utf8.first, !":[".utf8.contains(first),
            !text.utf8.contains(where: { $0 == 10 || $0 == 13 })
        else {
            throw ProxyError(
                .badRequest, "\"channel\" must not be empty, hold a line break or begin with : or a stray [")
        }
    }

    static func < (left: Self, right: Self) -> Bool { left.exact < right.exact }

    var text: String { exact.text }

    var base: String {
        guard let end = qualifierEnd else { return text }
        return String(decoding: text.utf8[end...].dropFirst(), as: UTF8.self)
    }

    /// Parameters and filters lead to the plain channel's messages; `[meta]` is a namespace of its own.
    var accessNames: AccessNames {
        if kind.isEmpty || kind.hasPrefix("filter=") { return .these([base]) }
        return kind == "meta" ? .these(["[meta]" + base]) : .unbounded
    }

    var historyPath: String { "/channels/\(Percent.encode(kind.isEmpty ? base : "[\(kind)]\(base)"))/messages" }

    /// The qualifier without its parameters.
    private var kind: String {
        guard let end = qualifierEnd else { return "" }
        return String(decoding: text.utf8[..<end].dropFirst().prefix { $0 != UInt8(ascii: "?") }, as: UTF8.self)
    }

    private var qualifierEnd: String.Index? {
        text.utf8.first == UInt8(ascii: "[") ? text.utf8.firstIndex(of: UInt8(ascii: "]")) : nil
    }
}
