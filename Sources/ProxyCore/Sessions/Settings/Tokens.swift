import Codecs
import CoreSupport
import ProxyProtocol

/// The configuration's tokens, and the tickets that are signed with them.
public struct Tokens {
    /// What a connection has shown. It holds for as long as that token is unchanged.
    public struct Pass: Codable {
        fileprivate let name: String
        fileprivate let digest: String

        public var user: Principal { .token(name) }
    }

    /// In seconds. A ticket may be in a URL, and so in logs.
    private static let longestTicket = 15.0 * 60
    /// For a signer whose clock is ahead.
    private static let leeway = 30.0

    private var byName: [String: TokenSettings] = [:]
    /// The time of a lookup by digest tells nothing of a token.
    private var namesByDigest: [String: String] = [:]

    init() {}

    init(reading table: OptionReader) throws(ProxyError) {
        var tables = table
        for name in tables.object.members.map(\.key) {
            guard let table = try tables.table(name) else { continue }
            let token = try TokenSettings(name, reading: table)
            if let twin = namesByDigest.updateValue(name, forKey: token.digest) {
                throw tables.error(name, "is the same token as \(twin.quoted); `rtctl token new` makes another")
            }
            byName[name] = token
        }
    }

    var names: Set<String> { Set(byName.keys) }

    public func honours(_ pass: Pass) -> Bool { byName[pass.name]?.digest == pass.digest }

    public func pass(forTokenOrTicket text: String, at wallTime: Int) throws(ProxyError) -> Pass {
        let digest = TokenSettings.digest(of: text.trimmed)
        if let name = namesByDigest[digest] { return Pass(name: name, digest: digest) }
        if let pass = try check(ticket: text, at: wallTime) { return pass }
        throw ProxyError(.unauthorized, "that is no token of this daemon, and no ticket that is signed with one")
    }

    public func pass(forTicket text: String, at wallTime: Int) throws(ProxyError) -> Pass {
        if let pass = try check(ticket: text, at: wallTime) { return pass }
        throw ProxyError(
            .unauthorized, "a ticket must be an HS256 JWT that is signed with a token and has its name as \"sub\"")
    }

    /// Nil unless it is well signed, so that a stranger learns no token's name.
    private func check(ticket: String, at wallTime: Int) throws(ProxyError) -> Pass? {
        func token(_ claims: JSONObject) -> TokenSettings? { claims["sub"]?.string.flatMap { byName[$0] } }
        guard let claims = JWT.verifyHS256(ticket.trimmed, secret: { token($0)?.secret }), let token = token(claims)
        else { return nil }
        let now = Double(wallTime) / 1000
        guard let expiry = claims["exp"]?.double, expiry <= now + Self.longestTicket + Self.leeway else {
            throw ProxyError(.unauthorized, "a ticket needs \"exp\", in Unix seconds and at most 15 minutes ahead")
        }
        guard expiry > now else { throw ProxyError(.unauthorized, "the ticket has expired; get a new one") }
        guard claims["nbf"]?.double ?? now <= now + Self.leeway else {
            throw ProxyError(.unauthorized, "the ticket is not valid yet")
        }
        return Pass(name: token.name, digest: token.digest)
    }
}
