import Codecs
import ProxyProtocol

extension OptionReader {
    public mutating func address(_ key: String) throws(ProxyError) -> WebAddress? {
        guard let text = try string(key) else { return nil }
        return try address(text, for: key)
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
