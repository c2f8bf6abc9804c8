/// The push notification module. Its devices and subscriptions outlive sessions, and clients read them as items.
final class LightstreamerPush {
    static let adapter = "MPN_INTERNAL_DATA_ADAPTER"

    private let world: World
    private var items: [String: Topic] = [:]
    /// The devices and push subscriptions, oldest first, each with its device. Those that are gone stay listed.
    private var known: [(id: String, device: String)] = []
    private var deactivated: Set<String> = []
    private var registrations: [(session: LightstreamerSession, device: String)] = []

    init(world: World) { self.world = world }

    static func deviceID(for token: String) -> String { "phone-" + token.prefix { $0 != "-" } }

    func item(_ name: String) -> Topic? { items[name] }
    func device(of id: String) -> String { known.first { $0.id == id }?.device ?? "" }
    func format(of id: String) -> String? { values(of: id)["notification_format"] }

    func subscriptions(of device: String) -> [String] {
        known.filter { $0.device == device && $0.id != device && !deactivated.contains($0.id) }.map(\.id)
    }

    /// In the session that the daemon is using.
    func registeredDevices(of account: Account) -> [String] {
        registrations.filter { $0.session.account === account && $0.session.isCurrent }.map(\.device)
    }

    func isRegistered(_ device: String) -> Bool {
        registrations.contains { $0.device == device && $0.session.isCurrent }
    }

    /// As apps are told it.
    func status(of id: String) -> String {
        deactivated.contains(id) ? "UNKNOWN" : word(for: values(of: id)["status"], of: id)
    }

    /// Whether it has had that status or notification format.
    func hasEverHad(_ value: String, _ id: String) -> Bool {
        item(of: id)?.events.contains { word(for: $0["status"], of: id) == value || $0["notification_format"] == value }
            == true
    }

    /// A trigger fires, or the phone's platform suspends or restores a device.
    func changeSomeStatus(on server: Server) {
        guard let (id, device) = world.dice.pickIfAny(known.filter { !deactivated.contains($0.id) }) else { return }
        let isActive = values(of: id)["status"] == "ACTIVE"
        set(["status": id != device ? "TRIGGERED" : isActive ? "SUSPENDED" : "ACTIVE"], of: id, on: server)
    }

    /// Returns the code of a refusal.
    func perform(_ request: [String: String], in session: LightstreamerSession) -> Int? {
        guard request["LS_op"] != "register" else { return register(request, in: session) }
        let (device, id) = (request["PN_deviceId"] ?? "", request["PN_subscriptionId"])
        guard registrations.contains(where: { $0.session === session && $0.device == device }) else { return 45 }
        guard id.map(subscriptions(of: device).contains) ?? true else { return 46 }
        switch request["LS_op"] {
        case "activate": return activate(request, on: device, in: session)
        case "pn_reconf":
            guard let id, ["mode", "group", "schema"].allSatisfy({ request["LS_" + $0] == values(of: id)[$0] })
            else { return 56 }
            session.emit("MPNCONF,\(id)")
            let format = request["PN_notificationFormat"] ?? ""
            set(["status": "ACTIVE", "notification_format": format], of: id, on: session.server)
        case "deactivate":
            for each in subscriptions(of: device) where id ?? each == each {
                guard request["PN_subscriptionStatus"].map({ $0 == values(of: each)["status"] }) ?? true else {
                    continue
                }
                deactivated.insert(each)
                session.emit("MPNDEL,\(each)")
                list("DELETE", each, on: session.server)
            }
        default: session.emit("MPNZERO,\(device)")
        }
        return nil
    }

    private func register(_ request: [String: String], in session: LightstreamerSession) -> Int? {
        let device = Self.deviceID(for: request["PN_deviceToken"] ?? "")
        if item(of: device) == nil {
            known.append((device, device))
            items["DEV-" + device] = Topic("DEV-" + device, .merge, world: world)
            items["SUBS-" + device] = Topic("SUBS-" + device, .command, world: world)
            set(["status": "ACTIVE"], of: device, on: session.server)
        }
        registrations.append((session, device))
        session.emit("MPNREG,\(device),\(Self.adapter)")
        return nil
    }

    private func activate(_ request: [String: String], on device: String, in session: LightstreamerSession) -> Int? {
        guard request["LS_group"] != "bad" else { return 21 }
        guard values(of: device)["status"] != "SUSPENDED" else { return 48 }
        var details = ["status": "ACTIVE", "notification_format": request["PN_notificationFormat"] ?? ""]
        for field in ["mode", "group", "schema"] { details[field] = request["LS_" + field] }
        let alike = subscriptions(of: device).first { values(of: $0)["group"] == details["group"] }
        let id = (request["PN_coalescing"] == "true" ? alike : nil) ?? "push\(known.count)"
        session.emit("MPNOK,\(request["LS_subId"] ?? ""),\(id)")
        let isNew = item(of: id) == nil
        if isNew {
            known.append((id, device))
            items["SUB-" + id] = Topic("SUB-" + id, .merge, world: world)
            items["SUBS-" + device]?.rowKeys.append("SUB-" + id)
        }
        set(details, of: id, on: session.server)
        if isNew { list("ADD", id, on: session.server) }
        return nil
    }

    private func item(of id: String) -> Topic? { items["DEV-" + id] ?? items["SUB-" + id] }
    private func values(of id: String) -> [String: String] { item(of: id)?.events.last?.values ?? [:] }

    private func word(for status: String?, of id: String) -> String {
        status != "ACTIVE" ? status ?? "UNKNOWN" : device(of: id) == id ? "REGISTERED" : "SUBSCRIBED"
    }

    private func set(_ changes: [String: String], of id: String, on server: Server) {
        guard let item = item(of: id) else { return }
        item.append(values(of: id).merging(changes) { $1 }.merging(["status_timestamp": "\(world.wallTime)"]) { $1 })
        server.distribute(item)
    }

    private func list(_ command: String, _ id: String, on server: Server) {
        guard let item = items["SUBS-" + device(of: id)] else { return }
        item.append(["key": "SUB-" + id, "command": command])
        server.distribute(item)
    }
}
