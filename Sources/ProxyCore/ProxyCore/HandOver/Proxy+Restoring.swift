import ProxyProtocol
import UpstreamAPI

extension Proxy {
    /// Carries on from the last process, before `start`. `present` are the apps whose sockets came through.
    /// After an error this proxy must not be used.
    public func takeOver(_ state: SavedState, clients present: [ClientID]) throws(UnreadableState) {
        guard (0..<1 << 60).contains(state.lastNumber) else { throw UnreadableState("a counter is out of range") }
        environment.epoch = state.epoch
        environment.lastNumber = state.lastNumber
        var restored: [(Server, SavedState.SavedServer)] = []
        for saved in state.servers {
            guard
                let server = servers.first(where: {
                    $0.name == saved.name && $0.settings.protocolName == saved.protocolName
                }),
                !restored.contains(where: { $0.0 === server })
            else { continue }
            try restore(server, from: saved, in: state)
            restored.append((server, saved))
        }
        let present = Set(present)
        var subscriptions: [Subscription] = []
        for saved in state.clients where present.contains(saved.id) && clients[saved.id] == nil {
            subscriptions += try restore(saved, in: state, servers: restored.map(\.0))
        }
        for id in present.sorted() where clients[id] == nil { environment.platform.close(id) }
        // Only now do apps hear anything, and only what differs from what they last heard.
        for (server, saved) in restored { try resume(server, from: saved, in: state) }
        let placements = Dictionary(state.clients.map { ($0.id, $0.placements ?? [:]) }) { first, _ in first }
        for subscription in subscriptions {
            let before = placements[subscription.client.id]?[subscription.view.number] ?? []
            subscription.demand.server.feeds.place(subscription.demand, asBefore: before)
        }
        environment.settle()
        for subscription in subscriptions {
            let demand = subscription.demand
            if let owed = subscription.owedAfterHandOver {
                demand.reopen(for: subscription, owing: owed)
            } else {
                demand.open(for: subscription)
            }
        }
        for feed in servers.flatMap(\.feeds.feeds.sortedValues) where feed.uses.isEmpty {
            feed.server.feeds.noteUnused(feed)
        }
        for client in clients.sortedValues { revokeWhatIsNoLongerAllowed(to: client) }
        environment.settle()
    }

    /// Call it before `start`, with the last notes of a process that died.
    public func endAbandonedSessions(_ notes: [CrashNote]) {
        for note in notes {
            servers.first { $0.name == note.server }?.endSession(note: note.note, fingerprint: note.fingerprint)
        }
        environment.settle()
    }

    private func restore(_ server: Server, from saved: SavedState.SavedServer, in state: SavedState)
        throws(UnreadableState)
    {
        server.totals = saved.totals
        server.isHeldClosed = saved.isHeldClosed
        server.restoreStatus(saved.status)
        for savedFeed in saved.feeds {
            let feed = Feed(id: savedFeed.id, server: server, request: savedFeed.request, scope: savedFeed.scope)
            guard server.feeds.feeds[feed.id] == nil, feed.scope.secondLevel == nil else {
                throw UnreadableState("a feed is inconsistent")
            }
            try restore(feed, from: savedFeed, in: state)
            server.feeds.register(feed)
        }
        for savedCarrier in saved.carriers {
            let riders = savedCarrier.riders.withoutRepeats.compactMap { server.feeds.feeds[$0] }.filter {
                $0.carrier == nil
            }
            guard let first = riders.first else { throw UnreadableState("a subscription has no feed") }
            let carrier =
                savedCarrier.packed.map { Carrier(id: savedCarrier.id, packing: riders, as: $0) }
                ?? Carrier(id: savedCarrier.id, for: first)
            guard carrier.seatsAllRiders else { throw UnreadableState("a subscription lacks part of a feed") }
            carrier.isConfirmed = savedCarrier.isConfirmed
            for feed in carrier.riders { feed.carrier = carrier }
            server.carriers.restore(carrier)
        }
        server.carriers.queue = Deque(server.feeds.feeds.sortedValues.filter { $0.carrier == nil })
    }

    /// Gives the session to the new upstream, or starts afresh if the settings have changed or it cannot have it.
    private func resume(_ server: Server, from saved: SavedState.SavedServer, in state: SavedState)
        throws(UnreadableState)
    {
        let (fingerprint, upstream) = (try state.load(saved.fingerprint), try state.load(saved.upstream))
        let isUnchanged = fingerprint == server.settings.fingerprint
        if isUnchanged, (try? server.network?.takeOver(upstream)) != nil {
            if let slot = saved.slot { slots.restore(slot, for: server.name) }
            server.session.operators = Set(saved.operators.filter { clients[$0] != nil })
            for gone in saved.operators where clients[gone] == nil {
                server.callUpstream { ($0 as? any OperatingUpstream)?.clientLeft(gone) }
            }
            if server.status.state == .connected { server.setStatus(UpstreamStatus(.connecting)) }
            server.carriers.admitLater()
            return
        }
        environment.log(
            .info, .session, server: server.name,
            "the session of the last process cannot be resumed; starting a new one")
        server.session.end()
        server.replaceSession(because: .restart)
        if let note = saved.crashNote { server.endSession(note: note, fingerprint: fingerprint) }
    }

    private func restore(_ saved: SavedState.SavedClient, in state: SavedState, servers: [Server])
        throws(UnreadableState) -> [Subscription]
    {
        guard (0..<1 << 60).contains(saved.lastSubNumber) else { throw UnreadableState("a counter is out of range") }
        let client = addClient(saved.id, peer: saved.peer)
        (client.name, client.connectedAt, client.lost, client.watch) = (
            saved.name, saved.connectedAt, saved.lost, saved.watch
        )
        client.lastSubNumber = saved.lastSubNumber
        environment.views.lastNumber = max(environment.views.lastNumber, saved.lastSubNumber)
        if client.watch.isActive { watchers[client.id] = client }
        client.sendLeftover(try state.load(saved.unwritten))
        var subscriptions: [Subscription] = []
        for old in saved.subscriptions {
            guard (1...max(saved.lastSubNumber, 1)).contains(old.number), client.subscriptions[old.number] == nil,
                old.request.isWellFormed
            else {
                throw UnreadableState("a subscription is inconsistent")
            }
            guard let server = servers.first(where: { $0.name == old.server }) else {
                let error = Server.removal(of: old.server)
                client.notify(
                    (["event": "subscription", "sub": JSON(old.number), "state": "failed", "error": error.json]
                        as JSONObject).line)
                continue
            }
            let view = environment.views.acquire(
                old.request.viewKey, above: old.number - 1, exactly: true, ledger: environment.delivery.ledger)
            let demand = Demand(server: server, request: old.request.feed, scope: old.request.scope)
            let subscription = Subscription(client: client, view: view, request: old.request, demand: demand)
            (subscription.announcer.announced, subscription.owedAfterHandOver) = (old.announced, old.owed.map(Set.init))
            subscription.quietWatch?.lastEvent = old.lastEvent
            subscriptions.append(subscription)
        }
        return subscriptions
    }

    private func restore(_ feed: Feed, from saved: SavedState.SavedFeed, in state: SavedState) throws(UnreadableState) {
        (feed.createdAt, feed.phase, feed.outage) = (saved.createdAt, saved.phase, saved.outage)
        (feed.ceiling, feed.isFiltered, feed.givenUpItems) = (saved.ceiling, saved.isFiltered, Set(saved.givenUpItems))
        feed.error = saved.error
        if let retry = saved.retry {
            feed.retry = FeedRetry(feed: feed)
            feed.retry?.state = retry
        }
        guard saved.phase != .unconfirmed else { return }
        guard feed.table.flatMap({ feed.problem(with: saved.shape, for: $0) }) == nil else {
            throw UnreadableState("a table has the wrong shape")
        }
        feed.adopt(saved.shape)
        guard feed.sources.count == saved.sources.count else { throw UnreadableState("a table has the wrong shape") }
        for (source, saved) in zip(feed.sources, saved.sources) {
            let load = { (event: SavedState.SavedEvent) throws(UnreadableState) in
                try Self.event(from: event, fieldCount: feed.shape?.fieldCount, in: state)
            }
            (source.isReady, source.received, source.lastTime) = (saved.isReady, saved.received, saved.lastTime)
            let rows = try saved.rows.map(load)
            for event in rows {
                guard case .row(let row, _) = event.content else { continue }
                (source as? MergeSource)?.row = row
                if let table = source as? CommandSource, let key = row.text(table.keyField) {
                    table.restore(
                        TableRow(
                            key: ExactString(key), values: row, time: event.time, firstVersion: event.number,
                            version: event.number))
                }
            }
            guard let stream = source as? StreamSource, let savedStream = saved.stream else { continue }
            (stream.completeAfter, stream.openedAtNumber, stream.twinEndedAt) = (
                savedStream.completeAfter, savedStream.openedAtNumber, savedStream.twinEndedAt
            )
            try savedStream.events.map(load).forEach(stream.keep)
            if let source = source as? EventSource {
                (source.arriving, source.snapshotAfter) = (rows, savedStream.snapshotAfter)
                source.snapshotLength = max(savedStream.snapshotLength ?? source.snapshotLength, 0)
            }
            if let source = source as? ChannelSource {
                (source.openedAt, source.areMembersOrphaned) = (feed.createdAt, savedStream.areMembersOrphaned == true)
                for member in savedStream.members { source.store(member, as: member.change.key) }
            }
        }
    }

    private static func event(from saved: SavedState.SavedEvent, fieldCount: Int?, in state: SavedState)
        throws(UnreadableState) -> KeptEvent
    {
        var content = saved.gap.map(KeptEvent.Content.gap) ?? .cleared
        if let values = saved.values {
            guard values.count == fieldCount else { throw UnreadableState("a row has the wrong length") }
            let row = FieldRow(values)
            row.beginUpdate()
            for field in saved.changed ?? [] where values.indices.contains(field) { row.mark(field) }
            content = .row(row, isOld: saved.isOld ?? false)
        } else if let message = saved.message, let encoded = saved.encoded {
            content = .message(message, encoded: try state.load(encoded))
        }
        return KeptEvent(number: saved.number, time: saved.time, content: content)
    }
}

extension SubscriptionRequest {
    /// What reading a request guarantees, and a saved one must keep.
    fileprivate var isWellFormed: Bool {
        if case .count(let count)? = options.rewind, count < 0 { return false }
        guard let table else { return true }
        return table.frequency.rate >= 0.001 && options.snapshotLength ?? 0 >= 0 && table.items.list?.isEmpty != true
            && table.fields.list?.isEmpty != true
    }
}
