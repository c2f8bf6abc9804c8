import Codecs
import JSONLines
import ProxyProtocol

/// Turns the query of `/v1/events` into a `subscribe`, which then checks the keys as it does on the socket.
enum EventQuery {
    private static let lists: Set = ["items", "fields", "names", "secondLevelFields", "commandSecondLevelFields"]
    private static let flags: Set = ["changedOnly", "presence", "echo"]
    private static let truths = ["": true, "true": true, "1": true, "false": false, "0": false]

    static func line(for request: WebRequest) throws(ProxyError) -> [UInt8] {
        var keys: JSONObject = ["op": "subscribe"]
        // "_" is what libraries add to defeat caches.
        for (key, text) in request.query where !key.isEmpty && key != "ticket" && key != "_" {
            guard key != "op", key != "id" else { throw ProxyError(.badRequest, "a query takes no \(key.quoted)") }
            guard key != "consumer" else {
                throw ProxyError(.badRequest, "a consumer must send acks, so it needs /v1/socket")
            }
            if lists.contains(key) {
                keys[key] = .array((keys[key]?.array ?? []) + names(in: text))
            } else {
                guard keys[key] == nil else { throw ProxyError(.badRequest, "\(key.quoted) is given twice; keep one") }
                keys[key] = value(of: key, text)
            }
        }
        // Only DISTINCT takes a length.
        if keys["mode"]?.string?.trimmed.uppercased() != "DISTINCT",
            let flag = keys["snapshot"]?.string.flatMap({ truths[$0] })
        {
            keys["snapshot"] = .bool(flag)
        }
        // A browser reconnects with the same address, so this is the later of the two.
        if let cursor = try request.header("Last-Event-ID"), !cursor.isEmpty { keys["since"] = .string(cursor) }
        return keys.line
    }

    /// Encoders escape the commas between names too, so names with commas need the form of a JSON list.
    private static func names(in text: String) -> [JSON] {
        (try? JSONReader.parse(text))?.array.flatMap { $0.allSatisfy { $0.string != nil } ? $0 : nil }
            ?? text.split(separator: ",").map { .string(String($0).trimmed) }
    }

    private static func value(of key: String, _ text: String) -> JSON {
        let truth = truths[text.trimmed.lowercased()]
        // A number here is a length.
        let isSnapshotFlag = key.lowercased().hasSuffix("snapshot") && Int(text) == nil
        if let truth, flags.contains(key) || isSnapshotFlag { return .bool(truth) }
        return (key == "params" ? try? JSONReader.parse(text) : nil) ?? .string(text)
    }
}
