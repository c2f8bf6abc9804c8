import ProxyProtocol
import UpstreamAPI

/// Cuts what a bind delivers into lines, and hands each to the part that it concerns. This is the hot path.
final class StreamReader {
    var maxFrameSize: Int {
        didSet { decoder.valueLimit = maxFrameSize }
    }
    private let connection: Connection
    private let binder: Binder
    private let record: SessionRecord
    private let requests: RequestChannel
    private let subscriptions: SubscriptionTable
    private let messages: MessageSender
    private let push: PushService
    private let context: any UpstreamContext
    private var decoder: UpdateDecoder
    private var mayHaveMadeRequests = false

    init(
        connection: Connection, requests: RequestChannel, subscriptions: SubscriptionTable, messages: MessageSender,
        push: PushService
    ) {
        (self.connection, binder, record, context) = (
            connection, connection.binder, connection.record, connection.context
        )
        (self.requests, self.subscriptions, self.messages, self.push) = (requests, subscriptions, messages, push)
        maxFrameSize = subscriptions.common.maxFrameSize
        decoder = UpdateDecoder(valueLimit: maxFrameSize)
    }

    /// Returns whether the bytes may have led to a request. Ordinary updates on a WebSocket do not.
    @inline(__always)
    func read(_ bytes: Span<UInt8>, from link: LinkID) -> Bool {
        let isLogged = context.logsTraffic
        guard link == binder.socketLink else {
            read(bytes, overHTTP: link, isLogged: isLogged)
            return true
        }
        binder.heard()
        mayHaveMadeRequests = false
        LineSplitter.split(message: bytes) { line in
            read(line, isLogged: isLogged)
            return link == binder.socketLink
        }
        return mayHaveMadeRequests
    }

    private func read(_ bytes: Span<UInt8>, overHTTP link: LinkID, isLogged: Bool) {
        if let response = binder.exchange, response.link == link {
            binder.heard()
            let outcome = response.lines.split(bytes, limit: maxFrameSize) { line in
                read(line, isLogged: isLogged)
                return binder.exchange === response
            }
            guard outcome == .lineTooLong else { return }
            binder.linkFailed(LinkFailure(.tooLarge, "the server sent a line that is larger than maxFrameSize"))
        } else if requests.owns(link) {
            requests.link(link, received: bytes)
        } else {
            connection.link(link, received: bytes)
        }
    }

    @inline(__always)
    private func read(_ line: Span<UInt8>, isLogged: Bool) {
        if isLogged { connection.log(line) }
        do throws(ServerFault) {
            if line.count >= 2, line[0] == UInt8(ascii: "U"), line[1] == .comma {
                if record.admit(), try !update(line) { mayHaveMadeRequests = true }
            } else {
                mayHaveMadeRequests = true
                dispatch(try ServerLine(line))
            }
        } catch {
            // An unreadable line may have concerned any subscription or request, so only a new session is safe.
            connection.replaceSession(error.unusableLineError)
        }
    }

    /// Applies a `U` line. Returns false if it may have led to a request. Throws only if it names no subscription.
    @inline(__always)
    private func update(_ line: Span<UInt8>) throws(ServerFault) -> Bool {
        var position = 2
        guard let id = line.numberBeforeComma(at: &position) else { throw .unusable("malformed U line") }
        guard let subscription = subscriptions.subscription(id), subscription.state.stage != .deleting else {
            return true
        }
        guard let number = line.numberBeforeComma(at: &position), number >= 1, number <= subscription.items.count else {
            subscriptions.renew(subscription, after: .unusable("an update names an item that was not subscribed to"))
            return false
        }
        let item = number &- 1
        let row = subscription.items[item].row ?? subscription.makeRow(item: item)
        do {
            try decoder.apply(line, from: position, to: row, patched: &subscription.items[item].patchedFields)
        } catch {
            subscriptions.renew(subscription, after: error)
            return false
        }
        guard let feed = subscription.liveFeed else {
            if case .push(let feed) = subscription.state.owner { push.devices.feed(feed, updated: row.values) }
            return false
        }
        context.update(feed, item: item, row: row)
        return true
    }

    @inline(never)
    private func dispatch(_ line: ServerLine) {
        guard !line.isCounted || record.admit() else { return }
        switch line {
        case .subscription(let id, let notice): subscriptions.handle(notice, of: id)
        case .accepted(let id?): requests.answered(id, fault: nil)
        case .refused(let id, let fault): requests.answered(id, fault: fault)
        case .messageDone(let sequence, let number, let response):
            messages.processed(Sequences.Position(sequence: sequence, number: number), response: response)
        case .messageFailed(let sequence, let number, let fault):
            messages.failed(Sequences.Position(sequence: sequence, number: number), connection.redacted(fault))
        case .push(let notice): push.handle(notice)
        case .unparsableRequest:
            requests.repeatLater()
            connection.handle(line)
        default: connection.handle(line)
        }
    }
}
