import ProxyProtocol
import Sessions

/// TOML gives a key to the table above it, so a key for the whole daemon that is added at the end is unknown there.
enum MisplacedKey {
    /// A key that is merely like one of these, such as `token`, is not meant to be it.
    private static let tables = ["servers", "streams", "tokens", "http", "fleet"]

    /// Nil unless the unknown key is nearer to one of the daemon's than to any of its table's `choices`.
    static func error(at keyPath: [String], inTableOf choices: [String]) -> ProxyError? {
        guard keyPath.count > 1, let key = keyPath.last else { return nil }
        let candidates = choices + daemonKeys.filter { $0 == key || !tables.contains($0) }
        guard let meant = Suggestion.nearest(to: key, among: candidates), !choices.contains(meant) else { return nil }
        let subject = meant == key ? key.quoted : "unknown key \(key.quoted); did you mean \(meant.quoted)? It"
        return ProxyError(
            .badRequest, "\(subject) is for the whole daemon; move it to the top of the file, above the first [table]",
            keyPath: keyPath)
    }

    /// The reader of the top level names them when it refuses another.
    private static var daemonKeys: [String] {
        var keys: [String] = []
        let reader = OptionReader(["": .null], observer: { if case .unknownKey(let choices) = $1 { keys = choices } })
        _ = try? ProxySettings(reading: reader, protocols: [], directory: "")
        return keys
    }
}
