import ProxyProtocol
import UpstreamAPI

/// The subscriptions through which the server reports on a device.
enum PushFeed: Hashable, Codable {
    case status(device: String)
    case list(device: String)
    case details(device: String, subscription: String)

    var device: String {
        switch self {
        case .status(let device), .list(let device), .details(let device, _): device
        }
    }

    func request(adapter: String) -> TableRequest {
        let (mode, item, fields): (SubscriptionMode, String, [String]) =
            switch self {
            case .status(let device): (.merge, "DEV-\(device)", ["status", "status_timestamp"])
            case .list(let device): (.command, "SUBS-\(device)", ["key", "command"])
            case .details(_, let subscription): (.merge, "SUB-\(subscription)", PushSubscription.fields.map(\.wire))
            }
        return TableRequest(
            mode: mode, items: .list([ExactString(item)]), fields: .list(fields.map { ExactString($0) }),
            frequency: .unfilteredIfAllowed, options: ["dataAdapter": .string(adapter)])
    }
}

enum PushFilter: String, CaseIterable {
    case all = "ALL"
    case subscribed = "SUBSCRIBED"
    case triggered = "TRIGGERED"

    var wireStatus: String? {
        switch self {
        case .all: nil
        case .subscribed: "ACTIVE"
        case .triggered: "TRIGGERED"
        }
    }

    func matches(_ subscription: PushSubscription) -> Bool { self == .all || subscription.status == rawValue }
}

struct PushSubscription: Codable {
    /// The server's fields, and their names in replies.
    static let fields: [(wire: String, name: String)] = [
        ("status", "status"), ("status_timestamp", "statusTimestamp"), ("notification_format", "notificationFormat"),
        ("trigger", "trigger"), ("group", "group"), ("schema", "schema"), ("adapter", "dataAdapter"), ("mode", "mode"),
        ("requested_buffer_size", "bufferSize"), ("requested_max_frequency", "maxFrequency"),
    ]

    /// The fields under their names in replies; empty until the server or an app's request has given them.
    var details = JSONObject()
    /// Whether the server has listed the subscription in this session.
    var isListed = false
    /// The subscription is known only from an earlier list, and is removed unless the next list has it.
    var isStale = false
    var awaitsDetails = false

    var status: String? { details["status"]?.string }

    mutating func update(_ values: [String?]) {
        details = JSONObject(zip(Self.fields, values).map { ($0.name, JSON($1)) })
        if status == PushFilter.subscribed.wireStatus { details["status"] = .string(PushFilter.subscribed.rawValue) }
        awaitsDetails = false
    }

    func json(id: String) -> JSON {
        .object(["subscriptionId": .string(id)] + JSONObject(Self.fields.map { ($0.name, details[$0.name] ?? .null) }))
    }
}

struct PushRegistration: Codable, Equatable {
    enum Platform: String, CaseIterable, Codable {
        case apple = "Apple"
        case google = "Google"
    }

    var platform: Platform
    var appID: String
    /// The token is never shown, because whoever has it can notify the phone.
    var token: String

    func form(replacing previous: String? = nil) -> Form {
        let previous = previous == token ? nil : previous
        return [
            "LS_op": "register", "PN_type": platform.rawValue, "PN_appId": appID, "PN_deviceToken": previous ?? token,
            "PN_newDeviceToken": previous == nil ? nil : token,
        ]
    }
}

/// A registration that was sent and given up. It is made again before any other, which its late MPNREG would seem to answer.
struct UnansweredRegistration: Codable {
    let registration: PushRegistration
    let previousToken: String?
}

/// A phone that this server has registered, and what the server says about it.
final class PushDevice: Codable {
    let id: String
    var registration: PushRegistration
    /// The data adapter of its reports; nil until it is registered in this session.
    var adapter: String?
    var status = "REGISTERED"
    var statusTimestamp: String?
    var subscriptions: [String: PushSubscription] = [:]
    var hasWholeList = false
    var listError: ProxyError?

    init(id: String, registration: PushRegistration) {
        self.id = id
        self.registration = registration
    }

    var isListSettled: Bool {
        listError != nil || (hasWholeList && !subscriptions.values.contains(where: \.awaitsDetails))
    }

    var json: JSON {
        let members: JSONObject = [
            "deviceId": JSON(id), "platform": JSON(registration.platform.rawValue), "appId": JSON(registration.appID),
            "status": JSON(status), "statusTimestamp": JSON(statusTimestamp),
        ]
        return .object(members)
    }

    func subscriptions(matching filter: PushFilter) -> [(key: String, value: PushSubscription)] {
        subscriptions.filter { filter.matches($0.value) }.sorted { $0.key < $1.key }
    }
}
