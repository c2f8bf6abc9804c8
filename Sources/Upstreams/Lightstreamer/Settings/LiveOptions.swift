import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The operations `options`, `set` and `cookies`, and the `property` events.
final class LiveOptions {
    /// What `set` has changed, on top of the configuration.
    private(set) var overrides = JSONObject()
    private var configured: Options
    private var lastShown = JSONObject()
    private let connection: Connection
    private let bandwidth: BandwidthControl

    init(configured: Options, connection: Connection, bandwidth: BandwidthControl) {
        self.configured = configured
        self.connection = connection
        self.bandwidth = bandwidth
        lastShown = shown
    }

    /// The options, with the values that the server has granted in place of the requested ones.
    var shown: JSONObject {
        let facts = connection.record.facts
        var shown = connection.options.shown
        let granted = [
            ("keepaliveInterval", facts.keepaliveInterval), ("idleTimeout", facts.idleTimeout),
            ("pollingInterval", facts.pollingInterval),
            ("currentConnectTimeout", connection.binder.stepTimeout),
        ]
        for case (let name, let duration?) in granted { shown[name] = JSON(seconds: duration) }
        if connection.binder.transports.state.isHeldToPolling {
            shown["forcedTransport"] = .string(Transport.httpPolling.rawValue)
        }
        shown["realMaxBandwidth"] = facts.bandwidth.flatMap { Double($0) }.map { JSON($0) } ?? JSON(facts.bandwidth)
        shown["serverSocketName"] = JSON(facts.socketName)
        shown["clientIp"] = JSON(facts.clientAddress)
        shown["serverInstanceAddress"] = JSON(facts.instanceAddress)
        return shown
    }

    func announceChanges() {
        let current = shown
        for member in current.members where (lastShown[member.key] ?? .null) != member.value {
            connection.context.report(.property(name: member.key, value: member.value))
        }
        lastShown = current
    }

    /// Announces `currentConnectTimeout`, which with "auto" grows when attempts time out.
    func announceTimeout() {
        let timeout = JSON(seconds: connection.binder.stepTimeout)
        if lastShown["currentConnectTimeout"] != timeout { announceChanges() }
    }

    func options(_ operation: Operation) throws(ProxyError) -> JSONObject {
        try operation.arguments.finish()
        return ["options": .object(shown)]
    }

    /// Changes all of the options or none.
    func set(_ operation: Operation) throws(ProxyError) -> JSONObject {
        var arguments = operation.arguments
        var changes = try arguments.table("options")?.object ?? [:]
        let value = arguments.value("value")
        if let name = try arguments.string("name") {
            guard arguments.object.members.contains(where: { $0.key == "value" }) else {
                throw arguments.error("value", "is required; null restores the default")
            }
            changes[name] = value ?? .null
        }
        // Options may also stand in the request itself; an unknown one is refused below.
        changes = changes + arguments.unread
        guard !changes.isEmpty else {
            throw ProxyError(.badRequest, "set needs \"options\" with names and values, or \"name\" and \"value\"")
        }
        var reader = OptionReader(changes)
        let changed = try connection.options.applying(&reader)
        if let fixed = changes.members.first(where: { Self.fixedNames.contains($0.key) }) {
            throw reader.error(fixed.key, "cannot be changed with set; it comes from the server or the configuration")
        }
        try reader.finish()
        guard changed.address != nil || connection.logins.gate.hasCommand else { throw reader.missing("address") }

        for change in changes.members {
            overrides[OptionReader.otherSpellings.first { $0.value == change.key }?.key ?? change.key] = change.value
        }
        apply(changed)
        return ["options": .object(shown)]
    }

    private static let fixedNames = [
        "realMaxBandwidth", "serverSocketName", "clientIp", "serverInstanceAddress", "sessionId", "maxSubscriptions",
        "distinctSnapshotLength",
    ]

    func cookies(_ operation: Operation) throws(ProxyError) -> JSONObject {
        var arguments = operation.arguments
        let added = try arguments.cookies("add") ?? []
        let url = try arguments.address("url")
        try arguments.finish()
        let (dialer, wallTime) = (connection.dialer, connection.context.wallTime)
        guard let url else {
            dialer.cookies.preset(added, wallTime: wallTime)
            return ["cookies": .array(dialer.cookies.all(at: wallTime).map(\.json))]
        }
        guard added.allSatisfy({ Cookie(parsing: $0, wallTime: wallTime)?.isFor(host: url.host) == true }) else {
            throw arguments.error("add", "has a cookie whose Domain does not cover the host of \"url\"")
        }
        for line in added { dialer.cookies.accept(line, host: url.host, path: url.path, wallTime: wallTime) }
        let path = url.path.isEmpty ? nil : url.path
        return ["cookies": .array(dialer.cookies.matching(url, path: path, wallTime: wallTime).map(\.json))]
    }

    /// A value that a reload changes wins over an earlier `set`.
    func reconfigure(_ options: Options) throws(ProxyError) {
        for name in options.differences(from: configured) { overrides[name] = nil }
        configured = options
        try restore(overrides)
    }

    func restore(_ saved: JSONObject) throws(ProxyError) {
        var reader = OptionReader(saved)
        apply(try configured.applying(&reader))
        overrides = saved
    }

    private func apply(_ options: Options) {
        let isLimitChanged = options.requestedMaxBandwidth != connection.options.requestedMaxBandwidth
        connection.binder.change(to: options)
        if isLimitChanged { bandwidth.limitChanged() }
        announceChanges()
    }
}
