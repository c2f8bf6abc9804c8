/// The events that a stream has read and not yet handed out, and what those handed out have told it.
struct Inbox {
    private var waiting: [Result<Delivery, ClientError>] = []
    private var taken = 0
    private(set) var resume: Resume
    private(set) var lastState: Line?
    private(set) var hasEnded = false

    init(_ resume: Resume) { self.resume = resume }

    /// The error that ends the stream, once every event before it has been taken.
    var failure: ClientError? {
        if taken < waiting.count, case .failure(let error) = waiting[taken] { error } else { nil }
    }

    mutating func take() -> Event? {
        guard taken < waiting.count, case .success(let delivery) = waiting[taken] else { return nil }
        taken += 1
        resume.delivered(delivery)
        if case .subscription = delivery.event { lastState = delivery.line }
        hasEnded = delivery.isEnd
        return delivery.event
    }

    mutating func replace(with deliveries: [Result<Delivery, ClientError>]) { (waiting, taken) = (deliveries, 0) }
    mutating func connectionLost() { announce([resume.lossNotice]) }
    mutating func resumed() { announce(resume.resumed()) }

    private mutating func announce(_ notices: [Event]) { replace(with: notices.map { .success(Delivery(event: $0)) }) }
}
