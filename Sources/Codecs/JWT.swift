import ProxyProtocol

public enum JWT {
    /// `header` gets `alg` and, unless it has one, `typ`.
    public static func signHS256(header: JSONObject, claims: JSONObject, secret: String) -> String {
        var header = header
        header["alg"] = "HS256"
        header["typ"] = header["typ"] ?? "JWT"
        let signed = [header, claims].map { Base64.encodeURLSafe(JSON.object($0).bytes) }.joined(separator: ".")
        let signature = Digest.hmacSHA256(key: Array(secret.utf8), message: Array(signed.utf8))
        return signed + "." + Base64.encodeURLSafe(signature)
    }

    /// The claims of a token that is signed with HS256. `secret` chooses the key by the claims, not yet checked.
    public static func verifyHS256(_ token: String, secret: (JSONObject) -> String?) -> JSONObject? {
        let parts = token.utf8.split(separator: UInt8(ascii: "."), omittingEmptySubsequences: false).map(Array.init)
        func object(_ part: [UInt8]) -> JSONObject? { Base64.decode(part).flatMap { try? JSONReader.parse($0).object } }
        guard parts.count == 3, let header = object(parts[0]), header["alg"] == "HS256", header["crit"] == nil,
            let claims = object(parts[1]), let key = secret(claims), let signature = Base64.decode(parts[2])
        else { return nil }
        let expected = Digest.hmacSHA256(key: Array(key.utf8), message: parts[0] + [UInt8(ascii: ".")] + parts[1])
        return Digest.areEqual(signature, expected) ? claims : nil
    }
}
