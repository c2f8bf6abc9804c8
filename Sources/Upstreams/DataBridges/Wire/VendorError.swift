import ProxyProtocol

/// An error as the vendor's libraries give it.
struct VendorError: Equatable {
    private static let longestText = 4096

    var source: String
    var code: String
    var message: String

    init(_ source: String, _ code: String, _ message: String = "") {
        self.source = source
        self.code = String(decoding: code.utf8.prefix(Self.longestText), as: UTF8.self)
        self.message = String(decoding: message.utf8.prefix(Self.longestText), as: UTF8.self)
    }

    /// From a subject or an error tag of the router's.
    init(_ source: String, tag: String, _ message: String = "") {
        self.init(source, "ERR_" + tag.uppercased(), message)
    }

    static func disconnected(_ source: String) -> VendorError { VendorError(source, "NETWORK_DISCONNECTED") }

    var json: JSONObject { ["source": .string(source), "code": .string(code), "message": .string(message)] }

    /// The code and the message, safe to put in a sentence.
    var summary: String { message.isEmpty ? code.quoted : "\(code.quoted), \(message.quoted)" }

    func error(_ code: ErrorCode, _ message: String) -> ProxyError { ProxyError(code, message, upstream: json) }
}
