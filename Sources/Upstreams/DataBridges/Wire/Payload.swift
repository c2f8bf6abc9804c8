import Codecs
import ProxyProtocol

/// The protocol's payloads are text; this is how they look on the local socket.
enum Payload {
    /// Reads a request's `data`. A value other than a string goes as its JSON text.
    static func read(from options: inout OptionReader) -> [UInt8] {
        options.value("data").map { Array(($0.string ?? $0.text).utf8) } ?? []
    }

    static func members(_ bytes: [UInt8]) -> JSONObject {
        if let text = String(validating: bytes, as: UTF8.self) { return ["data": .string(text)] }
        return binaryMembers(bytes)
    }

    /// Writes `members`.
    static func write(_ bytes: [UInt8], to out: inout JSONWriter) {
        guard UTF8Text.isValid(bytes) else { return out.put(members: binaryMembers(bytes)) }
        out.put(#""data":"#)
        bytes.withUnsafeBufferPointer { out.put(string: $0) }
        out.put(",")
    }

    /// Bytes that are not UTF-8 reach the app as base64, since a publisher may send any.
    private static func binaryMembers(_ bytes: [UInt8]) -> JSONObject {
        ["data": .string(Base64.encode(bytes)), "encoding": "base64"]
    }
}
