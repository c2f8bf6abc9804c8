import ProxyProtocol

extension OptionReader {
    public mutating func address(_ key: String) throws(ProxyError) -> WebAddress? {
        guard let text = try string(key) else { return nil }
        return try address(text, for: key)
    }

    /// For an address to which a secret is sent.
    public func warnIfInClear(_ address: WebAddress, for key: String) {
        guard !address.isSecure, !["localhost", "[::1]"].contains(address.host), !address.host.hasPrefix("127.") else {
            return
        }
        warn(key, "has no TLS, so secrets and data cross the network in the clear; use https://")
    }

    /// An address that was made from the value of `key`.
    public func address(_ text: String, for key: String) throws(ProxyError) -> WebAddress {
        do {
            return try WebAddress(parsing: text)
        } catch {
            throw self.error(key, error.message)
        }
    }
}
