import Codecs
import ProxyProtocol

/// Names with text values, for a query, a form or a channel's `params`.
struct Parameters: Equatable, Codable {
    private(set) var object = JSONObject()

    init(_ pairs: KeyValuePairs<String, String?> = [:]) {
        for (name, value) in pairs { self[name] = value }
    }

    subscript(name: String) -> String? {
        get { object[name]?.string }
        set { object[name] = newValue.map(JSON.string) }
    }

    var pairs: [(name: String, value: String)] { object.members.map { ($0.key, $0.value.string ?? "") } }
    var encoded: String { pairs.map { Percent.encode($0) + "=" + Percent.encode($1) }.joined(separator: "&") }

    func overridden(by other: Parameters) -> Parameters {
        other.pairs.reduce(into: self) { $0[$1.name] = $1.value }
    }
}

extension OptionReader {
    /// A table of plain values, sorted by name so that two spellings of it are equal.
    mutating func parameters(_ key: String) throws(ProxyError) -> Parameters {
        let found = try read(key, as: "a table of at most 64 strings, numbers or booleans") { value -> Parameters? in
            guard let members = value.object?.members, members.count <= 64 else { return nil }
            var parameters = Parameters()
            for member in members.sorted(by: { ExactString($0.key) < ExactString($1.key) }) {
                switch member.value {
                case .string(let text): parameters[member.key] = text
                case .number, .bool: parameters[member.key] = member.value.text
                case .null, .array, .object: return nil
                }
            }
            return parameters
        }
        return found ?? Parameters()
    }

    /// A channel's `params`, without those that would change what other apps on the channel get.
    mutating func channelParameters() throws(ProxyError) -> Parameters {
        let params = try parameters("params")
        if let name = ["rewind", "rewindLimit", "echo"].first(where: { params[$0] != nil }) {
            throw error("params", "cannot set \(name.quoted); give \"rewind\" and \"echo\" in the subscribe request")
        }
        return params
    }
}

extension Parameters {
    /// An app's `params`, for the attachment that all apps share. Its `modes` would bar the others from sending or
    /// entering, and without any Ably grants all that the capability allows.
    var shareable: Parameters {
        var params = self
        params["modes"] = nil
        return params
    }
}
