import Codecs
import ProxyProtocol

struct APIKey: Equatable {
    static let expectation = "must look like APP.KEYID:SECRET, as Ably's dashboard shows it"

    let name: String
    let secret: String

    init?(_ text: String) {
        let parts = text.trimmed.split(separator: ":", maxSplits: 1).map(String.init)
        guard parts.count == 2, text.trimmed.utf8.allSatisfy({ $0 > 0x20 && $0 < 0x7F }) else { return nil }
        (name, secret) = (parts[0], parts[1])
    }

    var text: String { name + ":" + secret }
    /// The forms to mask in logs: the secret alone, and the key as an Authorization header holds it.
    var secrets: [String] { [secret, Base64.encode(Array(text.utf8))] }

    func tokenRequest(ttl: Int?, capability: String?, clientID: String, timestamp: Int, nonce: String) -> JSON {
        let signed = [name, ttl?.description, capability, clientID, timestamp.description, nonce]
        let mac = Digest.hmacSHA256(key: Array(secret.utf8), message: signed.flatMap { Array(($0 ?? "").utf8) + [10] })
        var request: JSONObject = ["keyName": JSON(name), "clientId": JSON(clientID), "timestamp": JSON(timestamp)]
        request["ttl"] = ttl.map { JSON($0) }
        request["capability"] = capability.map(JSON.string)
        return .object(request + ["nonce": JSON(nonce), "mac": JSON(Base64.encode(mac))])
    }
}

/// The key or token that a connection or request logs in with.
enum Credential: Equatable {
    case key(APIKey)
    case token(String)

    var parameters: Parameters {
        switch self {
        case .key(let key): Parameters(["key": key.text])
        case .token(let token): Parameters(["accessToken": token])
        }
    }

    var authorization: String {
        switch self {
        case .key(let key): "Basic " + Base64.encode(Array(key.text.utf8))
        case .token(let token): "Bearer " + Base64.encode(Array(token.utf8))
        }
    }

    /// Keys and Ably's tokens begin with the application's id; a JWT names its key in its header.
    var application: String? {
        switch self {
        case .key(let key): return Self.head(of: key.name)
        case .token(let token):
            let header = Self.head(of: token).flatMap(Base64.decode).flatMap { try? JSONReader.parse($0) }
            return Self.head(of: header?["kid"]?.string ?? token)
        }
    }

    private static func head(of text: String) -> String? { text.firstIndex(of: ".").map { String(text[..<$0]) } }
}
