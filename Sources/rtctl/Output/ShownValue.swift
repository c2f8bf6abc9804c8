import ProxyProtocol
import RTProxyClient

extension JSONView {
    /// The item or the channel of an event.
    var subject: JSONView? { self["item"] ?? self["channel"] }

    /// Who published a message, in dataBridges' word or in Ably's.
    var sender: JSONView? { self["sender"] ?? self["clientId"] }

    /// Gives a string's own text, and any other value as JSON without the spaces and needless escapes of its publisher.
    @inline(__always) func withShownText<Result>(_ body: (Bytes) -> Result) -> Result {
        guard kind == .array || kind == .object else { return body(plain) }
        var compact = TextBuffer(expecting: source.count)
        write(to: &compact)
        return withExtendedLifetime(compact) { body($0.written) }
    }

    private func write(to json: inout TextBuffer) {
        switch kind {
        case .null, .bool, .number: json.put(source)
        case .string: json.put(string: plain)
        case .array:
            json.put("[")
            for element in elements {
                element.write(to: &json)
                json.put(",")
            }
            json.close(with: "]")
        case .object:
            json.put("{")
            for (key, value) in members {
                key.write(to: &json)
                json.put(":")
                value.write(to: &json)
                json.put(",")
            }
            json.close(with: "}")
        }
    }
}
