import Codecs
import ProxyProtocol

/// One `[tokens.NAME]` table, checked.
struct TokenSettings {
    private static let safeLength = 16

    let name: String
    let secret: String
    let digest: String

    init(_ name: String, reading table: OptionReader) throws(ProxyError) {
        var options = table
        guard !name.isEmpty, name.unicodeScalars.allSatisfy({ $0.properties.generalCategory != .control }) else {
            throw ProxyError(.badRequest, "a token needs a name without control characters", keyPath: table.path)
        }
        let given = try options.bearerToken()
        try options.finish()
        let key = options.spelling(among: "tokenFile", "token")
        guard let given else { throw options.error(key, "or \"token\" is required; `rtctl token new` makes one") }
        Self.warnIfGuessable(given, in: options)
        (self.name, secret, digest) = (name, given, Self.digest(of: given))
    }

    static func warnIfGuessable(_ token: String, in options: OptionReader) {
        guard token.utf8.count < safeLength else { return }
        let key = options.spelling(among: "tokenFile", "token")
        options.warn(key, "gives a token that is short enough to be guessed; `rtctl token new` makes a good one")
    }

    static func digest(of text: String) -> String { Base64.encode(Digest.sha256(Array(text.utf8))) }
}
