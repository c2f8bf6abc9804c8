import ProxyProtocol
import UpstreamAPI

/// Push devices outlast sessions and apps, but a new hub knows none. So the relay registers its apps' devices again on
/// each connection, and finds out which push subscriptions have gone meanwhile.
final class RelayedDevices {
    struct Device: Codable {
        /// If an app of this daemon has registered it.
        fileprivate var registration: JSONObject?
        /// The hub has given it up, perhaps because it has another account now, which must not get the token.
        fileprivate var isUnknown = false
        /// Those that apps have heard of.
        fileprivate var subscriptions: Set<String> = []
    }

    struct State: Codable {
        fileprivate var devices: [String: Device] = [:]
        fileprivate var toRegister: Set<String> = []
        fileprivate var toList: Set<String> = []
    }

    /// As many as a hub has.
    private static let mostDevices = 1100
    private static let mostSubscriptions = 10_000
    private static let keysOfADevice = ["platform", "appId", "deviceToken"]
    private static let gone = "UNKNOWN"

    var state = State()
    private let connection: HubConnection
    private let holdings: Holdings
    /// The devices about which a question is under way.
    private var asked: Set<String> = []

    init(connection: HubConnection, holdings: Holdings) { (self.connection, self.holdings) = (connection, holdings) }

    // MARK: Apps' requests

    func registered(_ id: String, by request: JSONObject) {
        let tokens = [request["deviceToken"], request["previousDeviceToken"]]
        for (old, device) in state.devices where old != id {
            guard let known = device.registration, known["appId"] == request["appId"] else { continue }
            if tokens.contains(known["deviceToken"]) { state.devices[old] = nil }
        }
        let registration = JSONObject(members: request.members.filter { Self.keysOfADevice.contains($0.key) })
        change(id) { ($0.registration, $0.isUnknown) = (registration, false) }
        state.toRegister.remove(id)
    }

    /// The hub takes push requests in order, so one that follows these finds its device.
    func registerAhead(of request: JSONObject) {
        let named = request["deviceId"]?.string
        for id in state.toRegister.sorted() where named == nil || named == id { register(id) }
    }

    // MARK: The connection

    func connectionClosed() {
        asked = []
        state.toRegister = Set(state.devices.filter { $1.registration != nil && !$1.isUnknown }.keys)
        state.toList = Set(state.devices.filter { !$1.subscriptions.isEmpty }.keys)
    }

    /// Call it whenever the hub says that it has a session, which it does every few seconds.
    func catchUp() {
        for id in state.toRegister.union(state.toList).subtracting(asked).sorted() {
            if state.toRegister.contains(id) { register(id) } else { list(id) }
        }
    }

    func forgetAll() {
        for id in exchange(&state, with: State()).devices.keys.sorted() { announceGone(id) }
    }

    private func register(_ id: String) {
        guard let registration = state.devices[id]?.registration else {
            _ = state.toRegister.remove(id)
            return
        }
        asked.insert(id)
        connection.ask("mpn.register", registration, for: .registerDevice(id))
    }

    private func list(_ id: String) {
        guard state.toList.contains(id), asked.insert(id).inserted else { return }
        connection.ask("mpn.list", ["deviceId": .string(id)], for: .listDevice(id))
    }

    // MARK: The hub's lines

    func registeredAgain(_ id: String, error: ProxyError?) {
        asked.remove(id)
        guard error?.isOfTheConnection != true, state.toRegister.remove(id) != nil else { return }
        guard let error else { return list(id) }
        connection.context.log(
            .warning, .subscriptions, "a push device could not be registered again: \(error.message)")
        announceGone(id)
    }

    func listed(_ id: String, in reply: JSON, error: ProxyError?) {
        asked.remove(id)
        // A device that the hub does not know may yet be registered by another relay.
        guard error?.isOfTheConnection != true, error?.code != .badRequest, state.toList.remove(id) != nil,
            let listed = reply["subscriptions"]?.array?.compactMap({ $0["subscriptionId"]?.string })
        else { return }
        for subscription in state.devices[id]?.subscriptions.subtracting(listed).sorted() ?? [] {
            state.devices[id]?.subscriptions.remove(subscription)
            announceGone(id, subscription: subscription)
        }
    }

    /// Takes an `mpn` event.
    func changed(_ members: JSONObject) {
        holdings.tellOwners(of: .pushWatch, "mpn", members)
        guard let id = members["deviceId"]?.string else { return }
        let isGone = members["status"]?.string == Self.gone
        change(id) { device in
            guard let subscription = members["subscriptionId"]?.string else {
                device.isUnknown = isGone
                return
            }
            if isGone {
                device.subscriptions.remove(subscription)
            } else if device.subscriptions.count < Self.mostSubscriptions {
                device.subscriptions.insert(subscription)
            }
        }
    }

    private func change(_ id: String, _ edit: (inout Device) -> Void) {
        guard state.devices[id] != nil || state.devices.count < Self.mostDevices else { return }
        edit(&state.devices[id, default: Device()])
        guard let device = state.devices[id], device.registration == nil, device.subscriptions.isEmpty else { return }
        state.devices[id] = nil
    }

    private func announceGone(_ id: String, subscription: String? = nil) {
        var members: JSONObject = ["deviceId": .string(id)]
        members["subscriptionId"] = subscription.map(JSON.string)
        members["status"] = .string(Self.gone)
        holdings.tellOwners(of: .pushWatch, "mpn", members)
    }
}
