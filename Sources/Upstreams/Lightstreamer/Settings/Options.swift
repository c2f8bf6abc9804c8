import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The vendor's connection options, under the vendor's names and with its defaults.
struct Options: Equatable {
    var address: WebAddress?
    var adapterSet: String?
    var user: String?
    var password: String?

    var contentLength = 50_000_000
    /// Zero leaves it to the server.
    var keepaliveInterval = Duration.zero
    var idleTimeout = Duration.seconds(19)
    var pollingInterval = Duration.zero
    var reverseHeartbeatInterval = Duration.zero
    /// In kbit/s; nil is unlimited.
    var requestedMaxBandwidth: Double?
    var slowingEnabled = true
    var forcedTransport: ForcedTransport?
    /// Nil is "auto": `currentConnectTimeout`, longer after attempts that timed out.
    var connectTimeout: Duration?
    var currentConnectTimeout = Duration.seconds(4)
    var retryDelay = Duration.seconds(2)
    var firstRetryMaxDelay = Duration.milliseconds(100)
    var stalledTimeout = Duration.seconds(2)
    var reconnectTimeout = Duration.seconds(3)
    var sessionRecoveryTimeout = Duration.seconds(15)
    var extraHeaders: [HTTPHeader] = []
    var extraHeadersOnCreationOnly = false
    var serverInstanceAddressIgnored = false
    var earlyWSOpenEnabled = true
    var diffsEnabled = true

    /// These options with those that `reader` holds changed. A null restores the default.
    func applying(_ reader: inout OptionReader) throws(ProxyError) -> Options {
        var changed = self
        for option in Option.all {
            let key = reader.spelling(of: option.name)
            if reader.object.members.last(where: { $0.key == key })?.value.isNull == true {
                option.copy(Options(), &changed)
            }
            try option.read(&reader, key, &changed)
        }
        return changed
    }

    /// What anyone may see: no password, and of the headers only their names.
    var shown: JSONObject {
        JSONObject(Option.all.compactMap { option in option.show(self).map { (option.name, $0) } })
    }

    /// The names of the options in which `other` differs.
    func differences(from other: Options) -> [String] {
        Option.all.filter { option in
            var mixed = self
            option.copy(other, &mixed)
            return mixed != self
        }.map(\.name)
    }
}

/// How one option is read and shown. The configuration, `set` and `options` all go through this table.
private struct Option {
    typealias Reader<Value> = (inout OptionReader, String) throws(ProxyError) -> Value?

    let name: String
    let read: (inout OptionReader, String, inout Options) throws(ProxyError) -> Void
    let copy: (Options, inout Options) -> Void
    let show: (Options) -> JSON?

    init<Value>(
        _ name: String, _ path: WritableKeyPath<Options, Value>, show: @escaping (Value) -> JSON?,
        read: @escaping Reader<Value>
    ) {
        self.name = name
        self.read = { reader, key, options throws(ProxyError) in
            if let value = try read(&reader, key) { options[keyPath: path] = value }
        }
        self.copy = { $1[keyPath: path] = $0[keyPath: path] }
        self.show = { show($0[keyPath: path]) }
    }

    static var all: [Option] {
        [
            address, text("adapterSet", \.adapterSet), text("user", \.user), password, contentLength,
            duration("keepaliveInterval", \.keepaliveInterval),
            duration("idleTimeout", \.idleTimeout),
            duration("pollingInterval", \.pollingInterval),
            duration("reverseHeartbeatInterval", \.reverseHeartbeatInterval),
            bandwidth, flag("slowingEnabled", \.slowingEnabled), forcedTransport, connectTimeout,
            positiveDuration("currentConnectTimeout", \.currentConnectTimeout),
            positiveDuration("retryDelay", \.retryDelay),
            duration("firstRetryMaxDelay", \.firstRetryMaxDelay),
            positiveDuration("stalledTimeout", \.stalledTimeout),
            positiveDuration("reconnectTimeout", \.reconnectTimeout),
            duration("sessionRecoveryTimeout", \.sessionRecoveryTimeout),
            headers, flag("HTTPExtraHeadersOnSessionCreationOnly", \.extraHeadersOnCreationOnly),
            flag("serverInstanceAddressIgnored", \.serverInstanceAddressIgnored),
            flag("earlyWSOpenEnabled", \.earlyWSOpenEnabled),
            flag("diffsEnabled", \.diffsEnabled),
        ]
    }

    private static func text(_ name: String, _ path: WritableKeyPath<Options, String?>) -> Option {
        Option(name, path, show: JSON.init(_:)) { reader, key throws(ProxyError) in
            try reader.read(key, as: "a string") { $0.string?.trimmed ?? $0.int.map(String.init) }
        }
    }

    private static func flag(_ name: String, _ path: WritableKeyPath<Options, Bool>) -> Option {
        Option(name, path, show: JSON.init(_:)) { reader, key throws(ProxyError) in
            try reader.bool(key)
        }
    }

    private static func duration(_ name: String, _ path: WritableKeyPath<Options, Duration>) -> Option {
        Option(name, path, show: JSON.init(seconds:)) { reader, key throws(ProxyError) in
            // The wire counts whole milliseconds.
            try reader.duration(key).map { $0 > .zero ? max($0, .milliseconds(1)) : $0 }
        }
    }

    private static func positiveDuration(_ name: String, _ path: WritableKeyPath<Options, Duration>) -> Option {
        Option(name, path, show: JSON.init(seconds:)) { reader, key throws(ProxyError) in
            try reader.positiveDuration(key)
        }
    }

    private static var address: Option {
        Option("address", \.address) {
            JSON($0?.text)
        } read: { reader, key throws(ProxyError) in
            guard let address = try reader.address(key) else { return nil }
            guard address.query == nil else { throw reader.error(key, "must not have a query; remove the ?… part") }
            return address
        }
    }

    private static var password: Option {
        Option("password", \.password) {
            _ in
            nil
        } read: { reader, key throws(ProxyError) in
            try reader.secret(key).map { $0 }
        }
    }

    private static var contentLength: Option {
        Option("contentLength", \.contentLength, show: JSON.init(_:)) { reader, key throws(ProxyError) in
            try reader.size(key)
        }
    }

    private static var bandwidth: Option {
        Option("requestedMaxBandwidth", \.requestedMaxBandwidth) {
            $0.map { JSON($0) } ?? "unlimited"
        } read: { reader, key throws(ProxyError) in
            try reader.read(key, as: "kilobits a second, above zero, or \"unlimited\"") { value -> Double?? in
                value.isWord("unlimited") ? .some(nil) : value.positiveNumber.map { $0 }
            }
        }
    }

    private static var forcedTransport: Option {
        Option("forcedTransport", \.forcedTransport) {
            JSON($0?.rawValue)
        } read: { reader, key throws(ProxyError) in
            if reader.value(key)?.isWord("none") == true { return .some(nil) }
            return try reader.choice(key, of: ForcedTransport.self).map { $0 }
        }
    }

    private static var connectTimeout: Option {
        Option("connectTimeout", \.connectTimeout) {
            $0.map { JSON(seconds: $0) } ?? "auto"
        } read: { reader, key throws(ProxyError) in
            if reader.value(key)?.isWord("auto") == true { return .some(nil) }
            return try reader.positiveDuration(key).map { $0 }
        }
    }

    private static var headers: Option {
        Option("HTTPExtraHeaders", \.extraHeaders) {
            JSON($0.map(\.name))
        } read: { reader, key throws(ProxyError) in
            try reader.extraHeaders(key)
        }
    }
}
