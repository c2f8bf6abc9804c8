import CoreSupport
import ProxyProtocol
import Sharing
import UpstreamAPI

/// A table server behind a `FeedHub`. It answers each request `latency` later, with `refusal` or else a confirmation.
final class FakeSupplier: FeedSupplier {
    let machine: FakeMachine
    let environment: Environment
    let hub: FeedHub
    var status = UpstreamStatus(.connected)
    var feedLimit: Int?
    var waitsForReaders = false
    /// While this is set, requests get no answer.
    var isAway = false
    var refusal: (_ items: [String]) -> FeedEvent? = { _ in nil }
    let isMakingFirstAttempt = false
    let linger = Duration.seconds(30)
    let historyLifetime: Duration? = nil
    /// What counts against the limit, also while it is being unsubscribed.
    private(set) var held: [FeedID: FeedRequest] = [:]
    private(set) var mostHeld = 0
    /// The items of each request so far.
    var requests: [[String]] = []
    private let latency = Duration.milliseconds(10)

    init(machine: FakeMachine = FakeMachine(), limits: (inout Limits) -> Void = { _ in }) {
        self.machine = machine
        environment = machine.makeEnvironment(limits)
        hub = FeedHub(name: "s", environment: environment)
        hub.supplier = self
    }

    func advance(_ seconds: Double = 1) { machine.advance(by: .seconds(seconds), in: environment) }

    /// Loses the session, and answers every subscription anew.
    func startNewSession() {
        for id in held.keys.sorted() { hub.pool.handle(.lost(.reconnect), of: id) }
        for id in held.keys.sorted() { answer(id) }
    }

    func replaceUpstream() {
        held = [:]
        hub.pool.startOver(because: .reconnect)
    }

    /// Reports an event to the subscriptions that have the item, or the channel.
    func report(_ event: FeedEvent, about name: String) {
        for id in held.keys.sorted() where names(of: id).contains(name) { hub.pool.handle(event, of: id) }
        environment.settle()
    }

    func update(_ item: String, _ values: String?...) {
        for id in held.keys.sorted() {
            if let position = names(of: id).firstIndex(of: item) {
                hub.pool.update(id, item: position, row: FieldRow(values))
            }
        }
    }

    /// Gives each subscription the fields that it has asked for.
    func update(_ item: String, fields: [ExactString: String]) {
        for id in held.keys.sorted() {
            guard let position = names(of: id).firstIndex(of: item), let own = held[id]?.table?.fields.list else {
                continue
            }
            hub.pool.update(id, item: position, row: FieldRow(own.map { fields[$0] }))
        }
    }

    func subscribe(_ id: FeedID, to request: FeedRequest) {
        held[id] = request
        mostHeld = max(mostHeld, held.count)
        requests.append(names(of: id))
        environment.after(latency) { [self] in answer(id) }
    }

    func unsubscribe(_ id: FeedID) {
        environment.after(latency) { [self] in
            held[id] = nil
            hub.pool.handle(.released, of: id)
        }
    }

    func isValidItem(_ name: String) -> Bool { true }
    func itemsThatFit(in table: TableRequest) -> Int { .max }
    func setFrequency(_ frequency: Frequency, of id: FeedID) {}
    func fetchBacklog(of id: FeedID, _ rewind: Rewind, ticket: Int) {}
    func demandDecreased() {}

    private func names(of id: FeedID) -> [String] {
        if case .channel(let channel)? = held[id] {
            [channel.name]
        } else {
            held[id]?.table?.items.list?.map(\.text) ?? []
        }
    }

    private func answer(_ id: FeedID) {
        guard let request = held[id], !isAway else { return }
        if let event = refusal(names(of: id)) {
            held[id] = nil
            return hub.pool.handle(event, of: id)
        }
        let shape = request.table.map {
            TableShape(
                itemCount: names(of: id).count, fieldCount: $0.fields.list?.count ?? 0, keyField: 0, commandField: 1)
        }
        hub.pool.handle(.confirmed(shape: shape), of: id)
    }
}
