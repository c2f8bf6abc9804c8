import Codecs
import ProxyProtocol

/// One `[servers.NAME.channels."PATTERN"]` table.
struct ChannelRule: Equatable {
    /// A name, or a prefix followed by `*`.
    var pattern = "*"
    var params = Parameters()
    var modes: Frame.Flags = []
    var cipherKey: [UInt8]?

    private static let modeNames: [String: Frame.Flags] = [
        "presence": .presence, "publish": .publish, "subscribe": .subscribe, "presence_subscribe": .presenceSubscribe,
    ]

    /// Returns the rules with the most specific first.
    static func all(reading options: inout OptionReader) throws(ProxyError) -> [ChannelRule] {
        guard var tables = try options.table("channels") else { return [] }
        var rules: [ChannelRule] = []
        for pattern in tables.object.members.map(\.key) {
            guard var table = try tables.table(pattern) else { continue }
            guard !pattern.utf8.dropLast().contains(UInt8(ascii: "*")) else {
                throw tables.error(pattern, "may have a * only at its end")
            }
            var rule = ChannelRule(pattern: pattern, params: try table.channelParameters())
            for name in try table.strings("modes") ?? [] {
                guard let mode = modeNames[name.trimmed.lowercased()] else {
                    throw table.error("modes", "may list only: " + modeNames.keys.sorted().joined(separator: ", "))
                }
                rule.modes.insert(mode)
            }
            if var cipher = try table.table("cipher") {
                let text = try cipher.secret("key")
                try cipher.finish()
                guard let key = text.flatMap({ Base64.decode($0.trimmed) }), [16, 32].contains(key.count) else {
                    throw cipher.error("key", "must be the base64 of 16 or 32 bytes")
                }
                rule.cipherKey = key
            }
            try table.finish()
            rules.append(rule)
        }
        return rules.sorted { $0.specificity > $1.specificity }
    }

    func matches(_ channel: ChannelName) -> Bool {
        isPrefix
            ? channel.base.utf8.starts(with: pattern.utf8.dropLast()) : channel.base.utf8.elementsEqual(pattern.utf8)
    }

    private var isPrefix: Bool { pattern.utf8.last == UInt8(ascii: "*") }
    private var specificity: Int { isPrefix ? pattern.utf8.count : .max }
}
