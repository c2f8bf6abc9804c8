import FrontDoor
import UpstreamAPI

extension WebRequest {
    /// What libmicrohttpd would pass on. Tabs separate the path, each `?key=value` and each `name:value`.
    init(script: [UInt8]) {
        let parts = String(decoding: script, as: UTF8.self).split(separator: "\t")
        self.init(method: "GET", path: String(parts.first ?? "/"))
        for part in parts.dropFirst() {
            let isQuery = part.hasPrefix("?")
            let halves = part.dropFirst(isQuery ? 1 : 0).split(separator: isQuery ? "=" : ":", maxSplits: 1)
            let (name, value) = (String(halves.first ?? ""), halves.dropFirst().joined())
            if isQuery { query.append((name, value)) } else { headers.append(HTTPHeader(name, value)) }
        }
    }
}
