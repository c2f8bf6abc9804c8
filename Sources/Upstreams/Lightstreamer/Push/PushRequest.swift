import ProxyProtocol
import UpstreamAPI

/// A checked `mpn.*` operation.
struct PushRequest {
    enum Action {
        case register(PushRegistration, previousToken: String?)
        /// `details` are those of `PushSubscription`.
        case subscribe(details: JSONObject, coalescing: Bool)
        case modify(id: String, format: String?, trigger: String?)
        case unsubscribe(id: String)
        case unsubscribeAll(PushFilter)
        case resetBadge
        case list(PushFilter)
        case find(id: String)

        var needsList: Bool {
            switch self {
            case .modify, .list, .find: true
            case .register, .subscribe, .unsubscribe, .unsubscribeAll, .resetBadge: false
            }
        }
    }

    static let names = [
        "mpn.register", "mpn.subscribe", "mpn.modify", "mpn.unsubscribe", "mpn.resetBadge", "mpn.list", "mpn.find",
        "mpn.watch",
    ]

    /// Nil when a device is registered again in a new session.
    var operation: OperationID?
    var action: Action
    var deviceID: String?
    var deadline: Instant
    var access = AccessNeed.grant(.send, .unbounded)
}

extension PushRequest {
    static let patience = Duration.seconds(30)

    init(_ operation: Operation, now: Instant) throws(ProxyError) {
        var reader = operation.arguments
        self.operation = operation.id
        action = try Self.action(named: operation.name, &reader)
        deviceID = operation.name == "mpn.register" ? nil : try reader.name("deviceId")
        deadline = now + (try reader.positiveDuration("timeout") ?? Self.patience)
        try reader.finish()
        switch action {
        case .unsubscribeAll: access = .administrator
        case .subscribe: access = .grant(.subscribe, try reader.strings("items").map(AccessNames.these) ?? .unbounded)
        case .list, .find: access = .grant(.subscribe, .unbounded)
        case .register, .modify, .unsubscribe, .resetBadge: break
        }
    }

    private static func action(named name: String, _ reader: inout OptionReader) throws(ProxyError) -> Action {
        switch name {
        case "mpn.register":
            guard let platform = try reader.choice("platform", of: PushRegistration.Platform.self) else {
                throw reader.missing("platform")
            }
            let registration = PushRegistration(
                platform: platform, appID: try required("appId", &reader), token: try required("deviceToken", &reader))
            return .register(registration, previousToken: try reader.name("previousDeviceToken"))
        case "mpn.subscribe":
            return .subscribe(details: try details(&reader), coalescing: try reader.bool("coalescing") ?? false)
        case "mpn.modify":
            let id = try required("subscriptionId", &reader)
            let (format, trigger) = (try notificationFormat(&reader), try reader.string("trigger"))
            guard format != nil || trigger != nil else {
                throw ProxyError(.badRequest, "mpn.modify needs \"notificationFormat\" or \"trigger\"")
            }
            return .modify(id: id, format: format, trigger: trigger)
        case "mpn.unsubscribe":
            switch (try reader.name("subscriptionId"), try reader.choice("filter", of: PushFilter.self)) {
            case (let id?, nil): return .unsubscribe(id: id)
            case (nil, let filter?): return .unsubscribeAll(filter)
            default: throw ProxyError(.badRequest, "mpn.unsubscribe needs either \"subscriptionId\" or \"filter\"")
            }
        case "mpn.list": return .list(try reader.choice("filter") ?? .all)
        case "mpn.find": return .find(id: try required("subscriptionId", &reader))
        default: return .resetBadge
        }
    }

    private static func details(_ reader: inout OptionReader) throws(ProxyError) -> JSONObject {
        let mode = try reader.choice("mode", of: SubscriptionMode.self) ?? .merge
        guard mode == .merge || mode == .distinct else { throw reader.error("mode", "must be MERGE or DISTINCT") }
        var details: JSONObject = ["status": .string(PushFilter.subscribed.rawValue), "mode": .string(mode.rawValue)]
        details["group"] = .string(try names("items", or: "group", &reader, check: NameRules.check(items:)))
        details["schema"] = .string(try names("fields", or: "schema", &reader, check: NameRules.check(fields:)))
        guard let format = try notificationFormat(&reader) else { throw reader.missing("notificationFormat") }
        details["notificationFormat"] = .string(format)
        details["trigger"] = JSON(try reader.string("trigger").flatMap { $0.isEmpty ? nil : $0 })
        details["dataAdapter"] = JSON(try reader.name("dataAdapter"))
        details["bufferSize"] = JSON(try reader.bufferSize())
        let frequency = try reader.read("maxFrequency", as: "updates a second, above zero, or \"unlimited\"") {
            $0.isWord("unlimited") ? "unlimited" : $0.positiveNumber.map(Form.decimal)
        }
        details["maxFrequency"] = JSON(frequency)
        return details
    }

    private static func names(
        _ listKey: String, or nameKey: String, _ reader: inout OptionReader,
        check: ([String]) throws(ProxyError) -> Void
    ) throws(ProxyError) -> String {
        switch (try reader.strings(listKey), try reader.name(nameKey)) {
        case (let list?, nil) where !list.isEmpty:
            try check(list)
            return list.joined(separator: " ")
        case (nil, let name?): return name
        default: throw ProxyError(.badRequest, "mpn.subscribe needs either \(listKey.quoted) or \(nameKey.quoted)")
        }
    }

    private static func notificationFormat(_ reader: inout OptionReader) throws(ProxyError) -> String? {
        try reader.read("notificationFormat", as: "a JSON object, or its text") {
            $0.object == nil ? $0.string : $0.text
        }
    }

    private static func required(_ key: String, _ reader: inout OptionReader) throws(ProxyError) -> String {
        guard let text = try reader.name(key) else { throw reader.missing(key) }
        return text
    }
}
