import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The settings that `credentialsCommand` can replace.
struct Login: Equatable {
    var address: WebAddress?
    var appKey: String?
    var appSecret: String?

    init(reading options: inout OptionReader) throws(ProxyError) {
        address = try options.httpAddress("address")
        appKey = try options.secret("appKey")?.trimmed
        appSecret = try options.secret("appSecret")?.trimmed
        if let appKey, appKey.isEmpty || !appKey.utf8.allSatisfy({ (0x20..<0x7F).contains($0) }) {
            throw options.error("appKey", "must be one line of printable ASCII, as the vendor's dashboard shows it")
        }
        if appSecret?.isEmpty == true { throw options.error("appSecret", "is empty; fill it in or remove it") }
    }

    func replacing(with values: JSONObject) throws(ProxyError) -> Login {
        var options = OptionReader(values)
        var login = try Login(reading: &options)
        login.address = login.address ?? address
        login.appKey = login.appKey ?? appKey
        login.appSecret = login.appSecret ?? appSecret
        return login
    }

    var slot: SlotClaim? {
        guard let address, let appKey else { return nil }
        return SlotClaim(host: address.hostAndPort, application: appKey)
    }
}

extension OptionReader {
    mutating func httpAddress(_ key: String) throws(ProxyError) -> WebAddress? {
        guard let text = try string(key) else { return nil }
        guard text.trimmed.lowercased().hasPrefix("http") else {
            throw error(key, "must start with https:// or http://")
        }
        return try address(text, for: key)
    }
}
