import ProxyProtocol
import UpstreamAPI

/// Records what an upstream does, on a clock that only the test moves.
public final class FakeContext: UpstreamContext {
    public struct Sent: Equatable {
        public let link: LinkID
        public let kind: PayloadKind
        public let bytes: [UInt8]

        public var text: String { String(decoding: bytes, as: UTF8.self) }
    }

    public enum FeedOutput: Equatable {
        case event(FeedID, FeedEvent)
        case update(FeedID, item: Int, values: [String?], changed: [Int])
    }

    public var now = Instant(microseconds: 1_000_000_000)
    public var wallTime: Int { 1_700_000_000_000 + Int(now.microseconds / 1000) }
    public let hostName = "test-host"
    public var logsTraffic = true
    public var slotAnswer = SlotAnswer.granted
    public var clientsWithoutRoom: Set<ClientID> = []
    public var readers: (count: Int, latestArrival: Instant?) = (1, nil)

    public var opened: [(link: LinkID, request: LinkRequest)] = []
    public var sent: [Sent] = []
    public var closed: [LinkID] = []
    public var events: [UpstreamEvent] = []
    public var feedOutput: [FeedOutput] = []
    public var logs: [String] = []
    public private(set) var slot: SlotClaim?
    public private(set) var status = UpstreamStatus(.initialized)

    public private(set) var heldMemory = 0
    /// An app that is not listed counts as one that floods.
    public var openRequests: [ClientID: (count: Int, size: Int)] = [:]

    private var steps = Deque<() -> Bool>()
    private var generator: SeededRandom
    private var lastNumber = 0

    public init(seed: UInt64 = 1) { generator = SeededRandom(seed: seed) }

    /// Moves the clock, waking the upstream at each of its deadlines on the way.
    public func advance(by duration: Duration, waking upstream: any Upstream) {
        let end = now + duration
        finishSteps()
        while let deadline = upstream.deadline, deadline <= end {
            now = max(now, deadline)
            upstream.wake()
            finishSteps()
            precondition(upstream.deadline.map { $0 > now } ?? true, "wake left its deadline in the past")
        }
        now = end
    }

    /// Does all that the upstream has passed to `keepDoing`.
    public func finishSteps() {
        while let step = steps.popFirst() { while step() {} }
    }

    public func keepDoing(_ step: @escaping () -> Bool) { steps.append(step) }
    public func noteHeldMemory(_ bytes: Int) { heldMemory = bytes }
    public func makeHolding(for client: ClientID?) -> any Holding { FakeHolding() }
    public func openRequests(of client: ClientID) -> (count: Int, size: Int) {
        openRequests[client] ?? (1 << 20, 1 << 40)
    }

    public func operation(_ name: String, _ arguments: JSONObject = [:], client: Int = 1) -> UpstreamAPI.Operation {
        Operation(
            id: OperationID(uniqueNumber()), client: ClientID(client), name: name, arguments: OptionReader(arguments))
    }

    /// Returns what one of the records holds, and empties it.
    public func take<Element>(_ record: ReferenceWritableKeyPath<FakeContext, [Element]>) -> [Element] {
        finishSteps()
        defer { self[keyPath: record] = [] }
        return self[keyPath: record]
    }

    public func random() -> UInt64 { generator.next() }

    public func uniqueNumber() -> Int {
        lastNumber += 1
        return lastNumber
    }

    public func open(_ request: LinkRequest) -> LinkID {
        let link = LinkID(uniqueNumber())
        opened.append((link, request))
        return link
    }

    public func send(_ payload: [UInt8], as kind: PayloadKind, on link: LinkID) {
        sent.append(Sent(link: link, kind: kind, bytes: payload))
    }

    public func close(_ link: LinkID) { closed.append(link) }

    public func claimSlot(_ claim: SlotClaim) -> SlotAnswer {
        slot = slotAnswer == .granted ? claim : nil
        return slotAnswer
    }

    public func releaseSlot() { slot = nil }

    public func reply(to operation: OperationID, with list: LongList) {
        report(.reply(operation, members: JSONObject([(list.name, .array(list.objects.map(JSON.object)))])))
    }

    public func report(_ event: UpstreamEvent) {
        if case .status(let status) = event { self.status = status }
        events.append(event)
    }

    public func report(_ event: FeedEvent, of feed: FeedID) { feedOutput.append(.event(feed, event)) }

    public func update(_ feed: FeedID, item: Int, row: FieldRow) {
        let changed = (0..<row.fieldCount).filter(row.isChanged)
        feedOutput.append(.update(feed, item: item, values: row.values, changed: changed))
    }

    public func hasRoom(_ client: ClientID) -> Bool { !clientsWithoutRoom.contains(client) }
    public func readersHaveRoom() -> Bool { clientsWithoutRoom.isEmpty }

    public func log(_ level: LogLevel, _ category: LogCategory, _ message: @autoclosure () -> String) {
        logs.append(message())
    }
}

extension Upstream {
    /// As an administrator sees them.
    public var statusDetails: JSONObject { statusDetails { _ in true } }
}

/// XCTest runs one test at a time.
nonisolated(unsafe) private let savedRows = SavedRows()

extension NetworkUpstream {
    public func handOver() -> [UInt8] { handOver(rows: savedRows) }
    public func takeOver(_ saved: [UInt8]) throws { try takeOver(saved, rows: savedRows) }

    /// Delivers one text message, or one piece of a body.
    public func link(_ link: LinkID, receivedText text: String) {
        let bytes = Array(text.utf8)
        self.link(link, received: bytes.span, as: .text)
    }
}

private final class FakeHolding: Holding {
    var bytes = 0
}
