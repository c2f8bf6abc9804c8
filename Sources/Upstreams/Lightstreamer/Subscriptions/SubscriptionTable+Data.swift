import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// What the server says about subscriptions.
extension SubscriptionTable {
    /// About what a field of a row takes before it holds a long value.
    private static let bytesPerField = 48

    /// The hot path: a `U` line. Returns false if it may have led to a request. Throws only if it cannot tell whose
    /// line it is.
    @inline(__always)
    func update(_ line: Span<UInt8>) throws(ServerFault) -> Bool {
        var position = 2
        guard let id = line.numberBeforeComma(at: &position) else { throw .unusable("malformed U line") }
        guard let subscription = subscription(id), subscription.state.stage != .deleting else { return true }
        guard let number = line.numberBeforeComma(at: &position), number >= 1, number <= subscription.items.count else {
            broke(subscription, .unusable("an update names an item that was not subscribed to"))
            return false
        }
        let item = number &- 1
        let row = subscription.items[item].row ?? firstRow(of: subscription, item: item)
        do {
            try decoder.apply(line, from: position, to: row, patched: &subscription.items[item].patchedFields)
        } catch {
            broke(subscription, error)
            return false
        }
        guard let feed = subscription.liveFeed else {
            if case .push(let feed) = subscription.state.owner { push?.feed(feed, updated: row.values) }
            return false
        }
        context.update(feed, item: item, row: row)
        return true
    }

    @inline(never)
    private func firstRow(of subscription: Subscription, item: Int) -> FieldRow {
        let row = FieldRow(fieldCount: subscription.state.fieldCount)
        subscription.items[item].row = row
        return row
    }

    func handle(_ notice: ServerLine.SubscriptionNotice, of id: Int) {
        guard let subscription = byID[id] else {
            if case .started = notice { deleteRevenant(id) }
            return
        }
        let stage = subscription.state.stage
        switch notice {
        case .ended:
            // Unasked, it means that data stops; so the subscription is made again.
            if stage != .deleting { broke(subscription, .unusable("the server ended a subscription by itself")) }
            ended(subscription)
        case .started(let items, let fields, let key, let command):
            guard stage == .adding || stage == .accepted else { return }
            let shape = TableShape(
                itemCount: items, fieldCount: fields, keyField: key.map { $0 - 1 },
                commandField: command.map { $0 - 1 })
            start(subscription, shape: shape)
        case .granted(let frequency, let filtered):
            guard stage != .deleting else { return }
            report(.granted(frequency: frequency, filtered: filtered), to: subscription.state.owner)
        case .snapshotEnded(let item): report(.snapshotEnded(item: item - 1), item: item, of: subscription)
        case .snapshotCleared(let item): report(.snapshotCleared(item: item - 1), item: item, of: subscription)
        case .overflowed(let item, let lost):
            report(.gap(.upstream, lost: lost, item: item - 1), item: item, of: subscription)
        }
    }

    private func report(_ event: FeedEvent, item: Int, of subscription: Subscription) {
        guard subscription.items.indices.contains(item - 1) else { return }
        report(event, to: subscription.state.owner)
    }

    private func start(_ subscription: Subscription, shape: TableShape) {
        requests.ledger.withdraw(.add(subscription.state.id))
        subscription.state.stage = .active
        if let error = problem(with: shape, for: subscription.state.request) {
            refuse(subscription, error)
        } else {
            subscription.state.fieldCount = shape.fieldCount
            subscription.items = Array(repeating: Subscription.Item(), count: shape.itemCount)
            report(.confirmed(shape: shape), to: subscription.state.owner)
        }
        advance(subscription)
    }

    private func problem(with shape: TableShape, for request: TableRequest) -> ProxyError? {
        let counts = "\(shape.itemCount) items and \(shape.fieldCount) fields"
        guard shape.itemCount == request.items.count ?? shape.itemCount, shape.fieldCount > 0,
            shape.fieldCount == request.fields.count ?? shape.fieldCount
        else {
            let text =
                "it confirmed \(counts), which is not what was listed; for names that it expands, use group or schema"
            return ServerFault.unusable(text).unusableLineError
        }
        let hasPositions = [shape.keyField, shape.commandField].allSatisfy {
            $0.map((0..<shape.fieldCount).contains) ?? false
        }
        guard request.mode == .command ? hasPositions : shape.keyField == nil else {
            return ServerFault.unusable("the places of key and command do not fit the mode").unusableLineError
        }
        guard shape.itemCount <= common.maxCacheEntries, shape.fieldCount <= Self.mostFields,
            shape.itemCount * shape.fieldCount * Self.bytesPerField <= common.maxCacheSize
        else {
            return ProxyError(.limit, "the subscription has \(counts), more than maxCacheEntries or maxCacheSize allow")
        }
        return nil
    }

    /// Later updates build on the one that could not be read, so the subscription starts afresh. The vendor's client
    /// ends the whole session here, which would cost every other app a gap.
    @inline(never)
    private func broke(_ subscription: Subscription, _ fault: ServerFault) {
        let now = context.now
        let earlier = subscription.breakages.flatMap { now - $0.last < .seconds(300) ? $0.count : nil } ?? 0
        subscription.breakages = (earlier + 1, now)
        if earlier > 0 {
            let backoff = Backoff(first: .milliseconds(100), cap: .seconds(60), steadyAttempts: 5)
            subscription.pausedUntil = now + backoff.delay(attempt: earlier, chance: context.randomFraction())
        }
        context.log(.warning, .protocol, "\(fault.unusableLineError) (error 61); renewing \(subscription.summary)")
        delete(subscription)
        report(.lost(.upstream), to: subscription.state.owner)
    }
}
