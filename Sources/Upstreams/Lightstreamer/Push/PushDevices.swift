import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// The registered devices: follows what the server reports on each, and tells the apps that watch.
final class PushDevices {
    struct State: Codable {
        var devices: [PushDevice] = []
        /// The apps that get `mpn` events, each with the grants that entitle it to them.
        var watchers: [ClientID: [Grant]] = [:]
        var unanswered: UnansweredRegistration?
    }

    private static let mostSubscriptions = 10_000
    private static let keyPrefix = "SUB-"

    private(set) var state = State()
    private let subscriptions: SubscriptionTable
    private let context: any UpstreamContext

    init(subscriptions: SubscriptionTable, context: any UpstreamContext) {
        (self.subscriptions, self.context) = (subscriptions, context)
    }

    var all: [PushDevice] { state.devices }

    func device(_ id: String?) -> PushDevice? { all.first { $0.id == id } }
    func takeOver(_ saved: State) { state = saved }
    func noteUnanswered(_ registration: UnansweredRegistration?) { state.unanswered = registration }

    func registered(_ id: String, adapter: String, as registration: PushRegistration, replacing previous: String?) {
        for old in all where old.id != id && old.registration.appID == registration.appID {
            guard old.registration == registration || old.registration.token == previous else { continue }
            forgetList(of: old)
            subscriptions.unsubscribe(.push(.status(device: old.id)))
            subscriptions.unsubscribe(.push(.list(device: old.id)))
            state.devices.removeAll { $0 === old }
        }
        let known = device(id)
        let device = known ?? PushDevice(id: id, registration: registration)
        (device.registration, device.adapter, device.listError) = (registration, adapter, nil)
        if known == nil {
            state.devices.append(device)
            announce(device)
        }
        follow(.status(device: id), of: device)
        follow(.list(device: id), of: device)
    }

    func forgetAll() {
        for device in exchange(&state.devices, with: []) {
            device.status = "UNKNOWN"
            announce(device)
        }
    }

    private func follow(_ feed: PushFeed, of device: PushDevice) {
        guard let adapter = device.adapter else { return }
        subscriptions.subscribe(.push(feed), to: feed.request(adapter: adapter))
    }

    func feed(_ feed: PushFeed, updated values: [String?]) {
        guard let device = device(feed.device) else { return }
        switch feed {
        case .status:
            let status = values[0] == "ACTIVE" ? "REGISTERED" : values[0] ?? device.status
            device.statusTimestamp = values[1]
            guard status != device.status else { return }
            device.status = status
            announce(device)
        case .list:
            guard let key = values[0], key.hasPrefix(Self.keyPrefix), NameRules.isValidItem(key) else { return }
            let id = String(key.trimmingPrefix(Self.keyPrefix))
            guard values[1] != "DELETE" else { return remove(id, from: device) }
            guard device.subscriptions[id]?.isListed != true else { return }
            change(id, of: device) { ($0.isListed, $0.isStale, $0.awaitsDetails) = (true, false, true) }
            if device.subscriptions[id] != nil { follow(.details(device: device.id, subscription: id), of: device) }
        case .details(_, let id): change(id, of: device) { $0.update(values) }
        }
    }

    func feed(_ feed: PushFeed, reported event: FeedEvent) {
        guard let device = device(feed.device) else { return }
        switch (feed, event) {
        case (.list, .snapshotEnded):
            device.hasWholeList = true
            for (id, subscription) in device.subscriptions(matching: .all) where subscription.isStale {
                remove(id, from: device)
            }
        case (.list, .snapshotCleared):
            for (id, _) in device.subscriptions(matching: .all) { remove(id, from: device) }
        case (.list, .confirmed): device.listError = nil
        case (.list, .lost): forgetList(of: device)
        case (.list, .refused(let error)), (.list, .faulted(let error)): device.listError = error
        case (.details(_, let id), .refused), (.details(_, let id), .faulted):
            device.subscriptions[id]?.awaitsDetails = false
        default: break
        }
    }

    /// Marks the device's subscriptions as stale, so that the next list shows which of them have gone meanwhile.
    func forgetList(of device: PushDevice) {
        device.hasWholeList = false
        for id in device.subscriptions.keys.sorted() {
            device.subscriptions[id]?.isListed = false
            device.subscriptions[id]?.isStale = true
            subscriptions.unsubscribe(.push(.details(device: device.id, subscription: id)))
        }
    }

    func change(_ id: String, of device: PushDevice, _ edit: (inout PushSubscription) -> Void) {
        guard device.subscriptions[id] != nil || device.subscriptions.count < Self.mostSubscriptions else { return }
        let before = device.subscriptions[id]?.status
        edit(&device.subscriptions[id, default: PushSubscription()])
        if device.subscriptions[id]?.status != before { announce(device, subscription: id) }
    }

    func remove(_ id: String, from device: PushDevice) {
        guard let removed = device.subscriptions.removeValue(forKey: id) else { return }
        subscriptions.unsubscribe(.push(.details(device: device.id, subscription: id)))
        if removed.status != nil { announce(device, subscription: id) }
    }

    // MARK: Watchers

    func addWatcher(_ client: ClientID, by grant: Grant) {
        state.watchers[client] = (state.watchers[client, default: []] + [grant]).withoutRepeats
    }

    func stopWatching(_ client: ClientID) { state.watchers[client] = nil }

    func watch(_ operation: Operation) {
        addWatcher(operation.client, by: .subscribe)
        context.report(.reply(operation.id))
        for device in all {
            announce(device, to: [operation.client])
            for (id, _) in device.subscriptions(matching: .all) {
                announce(device, subscription: id, to: [operation.client])
            }
        }
    }

    func announce(_ device: PushDevice, subscription id: String? = nil, to clients: [ClientID]? = nil) {
        var members: JSONObject = ["deviceId": .string(device.id)]
        members["subscriptionId"] = id.map(JSON.string)
        members["status"] = .string(id.map { device.subscriptions[$0]?.status ?? "UNKNOWN" } ?? device.status)
        for client in clients ?? state.watchers.keys.sorted() {
            context.report(.clientEvent(client, name: "mpn", members: members))
        }
    }
}
