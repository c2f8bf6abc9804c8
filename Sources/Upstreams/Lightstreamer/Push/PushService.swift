import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Mobile push notifications: the `mpn.*` operations, for any number of devices.
///
/// One request is open at a time, because MPNREG does not say which request it answers.
final class PushService {
    private static let mostDevices = 1000

    let devices: PushDevices
    private let context: any UpstreamContext
    private let subscriptions: SubscriptionTable
    private let connection: Connection
    private let requests: RequestChannel
    private var waiting = SendQueue<PushRequest>()
    private var current: PushRequest?
    /// The `LS_subId` of the current request, if it subscribes.
    private var currentSubscription = 0
    /// What has come of the two answers to the current request, if it modifies.
    private var modification = (isAccepted: false, isConfirmed: false)
    /// The apps whose registrations are under way. Each becomes a watcher unless its own fails.
    private var registrants: [OperationID: ClientID] = [:]
    /// How many devices each app has been the first to register.
    private var newDevices: [ClientID: Int] = [:]

    init(connection: Connection, requests: RequestChannel, subscriptions: SubscriptionTable) {
        self.connection = connection
        self.requests = requests
        self.subscriptions = subscriptions
        context = connection.context
        devices = PushDevices(subscriptions: subscriptions, context: context)
    }

    var requestCount: Int { waiting.count + (current?.operation == nil ? 0 : 1) }

    func prepare(_ operation: Operation) throws(ProxyError) -> PreparedOperation {
        guard operation.name != "mpn.watch" else {
            try operation.arguments.finish()
            return PreparedOperation(.grant(.subscribe, .unbounded)) { [self] _ in devices.watch(operation) }
        }
        let request = try PushRequest(operation, now: context.now)
        return PreparedOperation(request.access, wakesServer: request.access != .administrator) {
            [self] isServerWaking throws(ProxyError) in
            if !isServerWaking, let error = connection.unavailability { throw error }
            try add(request, for: operation)
        }
    }

    /// The grants by which the app gets `mpn` events, or is about to.
    func grants(of client: ClientID) -> [Grant] {
        let isRegistering = current?.operation.flatMap { registrants[$0] } == client
        return devices.state.watchers[client, default: []] + (isRegistering ? [.send] : [])
    }

    func clientLeft(_ client: ClientID) {
        devices.stopWatching(client)
        newDevices[client] = nil
        registrants = registrants.filter { $0.value != client }
    }

    func withdraw(_ operations: Set<OperationID>, _ error: ProxyError) {
        fail(waiting.removeAll { $0.payload.operation.map(operations.contains) == true }, error)
    }

    private func add(_ request: PushRequest, for operation: Operation) throws(ProxyError) {
        if case .register(let registration, let previous) = request.action {
            let isKnown = devices.all.contains { [registration.token, previous].contains($0.registration.token) }
            let (total, own) = (devices.all.count, newDevices[operation.client, default: 0])
            guard isKnown || FairShare.admits(total: total, own: own, limit: Self.mostDevices) else {
                throw ProxyError(.limit, "\(Self.mostDevices) devices are registered, which is the most for one server")
            }
            registrants[operation.id] = operation.client
            if !isKnown { newDevices[operation.client] = own + 1 }
        }
        waiting.append(request, in: .app(operation.client), deadline: request.deadline)
    }

    private func chooseDevice(_ id: String?) throws(ProxyError) -> PushDevice {
        if let device = id == nil && devices.all.count == 1 ? devices.all.first : devices.device(id) { return device }
        let problem =
            id == nil && !devices.all.isEmpty
            ? "several devices are registered; name one with \"deviceId\""
            : "the device is not registered; register it first"
        throw ProxyError(.badRequest, problem)
    }

    // MARK: Requests

    /// Starts the next request. A new session knows no devices, so those are registered again first.
    func proceed() {
        guard waiting.count > 0 || devices.state.unanswered != nil || !devices.all.isEmpty else { return }
        while current == nil, connection.session != nil, let request = renewal ?? waiting.next(where: isReady)?.payload
        {
            (current, modification) = (request, (false, false))
            do throws(ProxyError) {
                guard let form = try form(for: request) else { continue }
                guard form.size <= requests.largestForm else { throw requests.tooLarge("the request", size: form.size) }
                requests.ledger.submit(.push, form)
            } catch {
                finish(error: error)
            }
        }
    }

    private var renewal: PushRequest? {
        func request(_ registration: PushRegistration, replacing previous: String?, deviceID: String?) -> PushRequest {
            PushRequest(
                action: .register(registration, previousToken: previous), deviceID: deviceID,
                deadline: context.now + PushRequest.patience)
        }
        return devices.state.unanswered.map { request($0.registration, replacing: $0.previousToken, deviceID: nil) }
            ?? devices.all.first { $0.adapter == nil && $0.listError == nil }.map {
                request($0.registration, replacing: nil, deviceID: $0.id)
            }
    }

    private func isReady(_ request: PushRequest) -> Bool {
        !request.action.needsList || (try? chooseDevice(request.deviceID))?.isListSettled ?? true
    }

    /// Returns nil if the request needs no server and has been answered here.
    private func form(for request: PushRequest) throws(ProxyError) -> Form? {
        if case .register(let registration, let previous) = request.action {
            return registration.form(replacing: previous)
        }
        let device = try chooseDevice(request.deviceID)
        current?.deviceID = device.id
        if let error = device.listError, request.action.needsList || device.adapter == nil { throw error }
        switch request.action {
        case .register: break
        case .subscribe(let details, let coalescing):
            currentSubscription = subscriptions.nextID()
            var form = Self.form("activate", details, device: device)
            form.add("LS_subId", String(currentSubscription))
            form.add("PN_notificationFormat", details["notificationFormat"]?.string)
            form.add("PN_trigger", details["trigger"]?.string)
            form.add("PN_coalescing", coalescing ? "true" : nil)
            form.add("LS_requested_max_frequency", details["maxFrequency"]?.string)
            form.add(bufferSize: details["bufferSize"]?.string)
            return form
        case .modify(let id, let format, let trigger):
            guard let details = device.subscriptions[id]?.details else {
                throw ProxyError(.badRequest, "the device has no push subscription \(id.quoted); list those it has")
            }
            var form = Self.form("pn_reconf", details, device: device)
            form.add("PN_subscriptionId", id)
            form.add("PN_notificationFormat", format)
            form.add("PN_trigger", trigger)
            return form
        case .unsubscribe(let id): return ["LS_op": "deactivate", "PN_deviceId": device.id, "PN_subscriptionId": id]
        case .unsubscribeAll(let filter):
            return ["LS_op": "deactivate", "PN_deviceId": device.id, "PN_subscriptionStatus": filter.wireStatus]
        case .resetBadge: return ["LS_op": "reset_badge", "PN_deviceId": device.id]
        case .list(let filter):
            let list = device.subscriptions(matching: filter).map { $0.value.json(id: $0.key) }
            finish(["device": device.json, "subscriptions": .array(list)])
        case .find(let id): finish(["subscription": device.subscriptions[id]?.json(id: id) ?? .null])
        }
        return nil
    }

    private static func form(_ operation: String, _ details: JSONObject, device: PushDevice) -> Form {
        [
            "LS_op": operation, "LS_mode": details["mode"]?.string, "LS_group": details["group"]?.string,
            "LS_schema": details["schema"]?.string, "LS_data_adapter": details["dataAdapter"]?.string,
            "PN_deviceId": device.id,
        ]
    }

    // MARK: Answers

    func requestWasAnswered(_ fault: ServerFault?) {
        if let fault {
            finish(error: fault.requestError(server: connection.serverName, what: "the push request"))
        } else if case .unsubscribeAll(let filter) = current?.action, let device = devices.device(current?.deviceID) {
            // The server does not mark the last MPNDEL, so the REQOK completes the request.
            for (id, _) in device.subscriptions(matching: filter) { devices.remove(id, from: device) }
            finish()
        } else {
            modification.isAccepted = true
            finishModification()
        }
    }

    /// An MPNCONF alone may be the late answer to an earlier request, so this one's REQOK must have come too.
    private func finishModification() {
        guard modification == (true, true), case .modify(let id, let format, let trigger) = current?.action else {
            return
        }
        let device = devices.device(current?.deviceID)
        if let format { device?.subscriptions[id]?.details["notificationFormat"] = .string(format) }
        if let trigger { device?.subscriptions[id]?.details["trigger"] = JSON(trigger.isEmpty ? nil : trigger) }
        finish()
    }

    func handle(_ notice: ServerLine.PushNotice) {
        if case .deactivated(let id) = notice {
            for device in devices.all { devices.remove(id, from: device) }
        }
        let device = devices.device(current?.deviceID)
        switch (notice, current?.action) {
        case (.registered(let id, let adapter), .register(let registration, let previous)?):
            // A request that is sent again after a cut may be answered twice, and the second time seem to answer the next.
            let knownToken = devices.device(id)?.registration.token
            guard knownToken == nil || [registration.token, previous].contains(knownToken) else { return }
            addRegistrantAsWatcher()
            devices.registered(id, adapter: adapter, as: registration, replacing: previous)
            finish(["deviceId": .string(id)])
        case (.activated(currentSubscription, let id), .subscribe(let details, _)?):
            if let device { devices.change(id, of: device) { if $0.details.isEmpty { $0.details = details } } }
            finish(["subscriptionId": .string(id)])
        case (.modified(let id), .modify(let wanted, _, _)?) where id == wanted:
            modification.isConfirmed = true
            finishModification()
        case (.deactivated(let id), .unsubscribe(let wanted)?) where id == wanted: finish()
        case (.badgeReset, .resetBadge?): finish()
        default: break
        }
    }

    private func addRegistrantAsWatcher() {
        if let operation = current?.operation, let client = registrants[operation] {
            devices.addWatcher(client, by: .send)
        }
    }

    private func fail(_ requests: [SendQueue<PushRequest>.Entry], _ error: ProxyError) {
        for case let operation? in requests.map(\.payload.operation) { reply(to: operation, [:], error) }
    }

    private func reply(to operation: OperationID, _ members: JSONObject, _ error: ProxyError?) {
        registrants[operation] = nil
        context.report(.reply(operation, members: members, error: error))
    }

    private func finish(_ members: JSONObject = [:], error: ProxyError? = nil) {
        guard let request = current.take() else { return }
        requests.ledger.withdraw(.push)
        if request.operation == nil { devices.noteUnanswered(nil) }
        if let operation = request.operation {
            reply(to: operation, members, error)
        } else if let error, let device = devices.device(request.deviceID) {
            context.log(.warning, .subscriptions, "a push device could not be registered again: \(error.message)")
            device.listError = error
            device.status = "UNKNOWN"
            devices.announce(device)
        }
    }

    // MARK: Sessions and time

    func abortAll(_ cause: String) {
        if current?.operation == nil { current = nil }
        giveUp(cause, unsentCode: .notConnected)
        fail(waiting.removeAll(), ProxyError(.notConnected, "\(cause) before the push request was sent"))
    }

    func sessionEnded() {
        abortAll("the session ended")
        devices.noteUnanswered(nil)
        for device in devices.all {
            (device.adapter, device.listError) = (nil, nil)
            devices.forgetList(of: device)
        }
    }

    private func giveUp(_ cause: String, unsentCode: ErrorCode) {
        let wasSent = requests.ledger.wasEverSent(.push)
        if wasSent, current?.operation != nil, case .register(let registration, let previous) = current?.action {
            devices.noteUnanswered(UnansweredRegistration(registration: registration, previousToken: previous))
            addRegistrantAsWatcher()
        }
        finish(
            error: wasSent
                ? ProxyError(.outcomeUnknown, "the push request was sent, and \(cause) before it was answered")
                : ProxyError(unsentCode, "\(cause) before the push request was sent"))
    }

    var deadline: Instant? { earlier(current?.deadline, waiting.deadline) }

    func wake() {
        guard let deadline, deadline <= context.now else { return }
        let error = ProxyError(.timeout, "its timeout passed before the push request could be carried out")
        fail(waiting.removeExpired(at: context.now), error)
        if let current, current.deadline <= context.now { giveUp("its timeout passed", unsentCode: .timeout) }
    }
}
