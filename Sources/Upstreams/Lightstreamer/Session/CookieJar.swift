import Codecs
import FoundationEssentials
import ProxyProtocol

struct Cookie: Codable, Equatable {
    var name: String
    var value: String
    /// Nil in a preset cookie that names none: it goes to every host of its server.
    var domain: String?
    var includesSubdomains = false
    var path: String?
    var isSecure = false
    /// Unix milliseconds.
    var expires: Int?

    /// Reads the value of a Set-Cookie header (RFC 6265).
    init?(parsing line: String, wallTime: Int) {
        guard line.utf8.count <= 4096, !line.hasControlCharacters else { return nil }
        let parts = line.utf8.split(separator: UInt8(ascii: ";"), omittingEmptySubsequences: false).map(Self.pair)
        guard !parts[0].name.isEmpty, let value = parts[0].value else { return nil }
        name = parts[0].name
        self.value = value
        var maxAge: Int?
        for (attribute, value) in parts.dropFirst() {
            switch (attribute.lowercased(), value) {
            case ("domain", let text?) where !text.isEmpty:
                domain = String(text.lowercased().trimmingPrefix("."))
                includesSubdomains = true
            case ("path", let text?) where text.hasPrefix("/"): path = text
            case ("secure", _): isSecure = true
            case ("max-age", let text?): maxAge = Int(text).map { Int(Int32(clamping: $0)) }
            case ("expires", let text?): expires = Self.unixMilliseconds(text)
            default: break
            }
        }
        if let maxAge { expires = wallTime + maxAge * 1000 }
    }

    var json: JSON {
        let members: JSONObject = [
            "name": JSON(name), "value": JSON(value), "domain": JSON(domain), "path": JSON(path),
            "secure": JSON(isSecure), "expires": expires.map { JSON($0) } ?? .null,
        ]
        return .object(members)
    }

    func isFor(host: String) -> Bool {
        guard let domain, domain != host else { return true }
        let isAddress = host.utf8.last?.digit != nil
        return includesSubdomains && !isAddress && domain.contains(".") && host.hasSuffix("." + domain)
    }

    func isFor(path target: String) -> Bool {
        guard let path, path != target else { return true }
        return target.hasPrefix(path.hasSuffix("/") ? path : path + "/")
    }

    func hasExpired(at wallTime: Int) -> Bool { expires.map { $0 <= wallTime } ?? false }

    /// "Wed, 21 Oct 2015 07:28:00 GMT", also with dashes in the date. FoundationEssentials reads only ISO 8601.
    private static func unixMilliseconds(_ text: String) -> Int? {
        let months = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
        let words = text.lowercased().split { " ,-".contains($0) }
        guard words.count >= 5, let month = months.firstIndex(of: String(words[2])), let year = UInt16(words[3])
        else { return nil }
        let fullYear = year < 70 ? year + 2000 : year < 100 ? year + 1900 : year
        let date = try? Date("\(fullYear)-\(month + 1)-\(words[1])T\(words[4])Z", strategy: .iso8601)
        return date.flatMap { Int(exactly: $0.timeIntervalSince1970 * 1000) }
    }

    private static func pair(_ part: Substring.UTF8View) -> (name: String, value: String?) {
        let halves = part.split(separator: UInt8(ascii: "="), maxSplits: 1, omittingEmptySubsequences: false)
            .map { String(decoding: $0, as: UTF8.self).trimmed }
        return (halves[0], halves.count > 1 ? halves[1] : nil)
    }
}

/// One server's cookies, with which load balancers keep a session on one machine.
struct CookieJar: Codable, Equatable {
    static let capacity = 64

    private var cookies: [Cookie] = []

    func all(at wallTime: Int) -> [Cookie] { cookies.filter { !$0.hasExpired(at: wallTime) } }

    mutating func preset(_ lines: [String], wallTime: Int) {
        for line in lines {
            if let cookie = Cookie(parsing: line, wallTime: wallTime) { insert(cookie, wallTime: wallTime) }
        }
    }

    /// Follows a change of the configuration, and leaves alone what the server has set meanwhile.
    mutating func replacePresets(_ old: [String], with new: [String], wallTime: Int) {
        for case let gone? in old.filter({ !new.contains($0) }).map({ Cookie(parsing: $0, wallTime: wallTime) }) {
            cookies.removeAll { $0.name == gone.name && $0.value == gone.value }
        }
        preset(new.filter { !old.contains($0) }, wallTime: wallTime)
    }

    /// Keeps a cookie from the answer to a request for `path` on `host`.
    mutating func accept(_ line: String, host: String, path: String, wallTime: Int) {
        guard var cookie = Cookie(parsing: line, wallTime: wallTime), cookie.isFor(host: host) else { return }
        let folder = String(path[..<(path.lastIndex(of: "/") ?? path.startIndex)])
        cookie.domain = cookie.domain ?? host
        cookie.path = cookie.path ?? (folder.isEmpty ? "/" : folder)
        insert(cookie, wallTime: wallTime)
    }

    /// The `name=value` pairs of a Cookie header.
    func pairs(for address: WebAddress, path: String, wallTime: Int) -> [String] {
        matching(address, path: path, wallTime: wallTime).map { "\($0.name)=\($0.value)" }
    }

    /// The cookies that go with a request for `path`, or for any path if that is nil.
    func matching(_ address: WebAddress, path: String?, wallTime: Int) -> [Cookie] {
        all(at: wallTime).filter {
            $0.isFor(host: address.host) && path.map($0.isFor(path:)) != false && (address.isSecure || !$0.isSecure)
        }
    }

    private mutating func insert(_ cookie: Cookie, wallTime: Int) {
        let overlap = { (old: String?, new: String?) in old == nil || new == nil || old == new }
        cookies.removeAll {
            $0.name == cookie.name && overlap($0.domain, cookie.domain) && overlap($0.path, cookie.path)
        }
        cookies.append(cookie)
        cookies = all(at: wallTime).suffix(Self.capacity)
    }
}
