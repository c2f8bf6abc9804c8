import ProxyProtocol
import UpstreamAPI

extension Proxy {
    /// Ends this process's part. Call it once `isFinished`, after `prepareHandOver`.
    public func handOver() -> SavedState {
        for client in clients.sortedValues {
            for lookup in client.lookups.sortedValues {
                lookup.cancel(ProxyError(.notConnected, "the daemon is restarting; ask again"))
            }
        }
        for server in servers { server.carriers.comeToRest() }
        environment.settle()
        let upstreams = servers.map { server in
            let before = (
                status: server.status, note: server.session.crashNote,
                slot: slots.holders.first { $0.server == server.name }?.claim
            )
            server.session.stopReportingStatus()
            let saved = server.network?.handOver() ?? []
            server.session.abandonOperations()
            return (before, saved)
        }
        for subscription in clients.sortedValues.flatMap(\.subscriptions.sortedValues) {
            subscription.sendAllThatIsOwed()
        }
        var state = SavedState(epoch: environment.epoch, lastNumber: 0)
        // The apps come first: making their backfills puts their subscriptions in step.
        for client in clients.sortedValues {
            client.write(makingBackfill: true)
            if !client.isClosed { state.clients.append(save(client, in: &state)) }
        }
        for (server, (before, upstream)) in zip(servers, upstreams) {
            let feeds = server.feeds.feeds.sortedValues.filter { $0.join == nil }.map { save($0, in: &state) }
            let carriers = server.carriers.carriers.sortedValues.map {
                SavedState.SavedCarrier(
                    id: $0.id, riders: $0.riders.map(\.id), packed: $0.direct == nil ? $0.table : nil,
                    isConfirmed: $0.isConfirmed)
            }
            state.servers.append(
                SavedState.SavedServer(
                    name: server.name, protocolName: server.settings.protocolName,
                    fingerprint: state.store(server.settings.fingerprint),
                    upstream: state.store(upstream), crashNote: before.note, status: before.status,
                    isHeldClosed: server.isHeldClosed,
                    slot: before.slot, totals: server.totals, operators: server.session.operators.sorted(),
                    feeds: feeds, carriers: carriers))
        }
        state.lastNumber = environment.lastNumber
        return state
    }

    func crashNotesChanged() {
        onCrashNotes(
            servers.compactMap { server in
                server.session.crashNote.map {
                    CrashNote(server: server.name, fingerprint: server.settings.fingerprint, note: $0)
                }
            })
    }

    private func save(_ client: Client, in state: inout SavedState) -> SavedState.SavedClient {
        let unwritten = state.store(client.outbox.drain())
        let subscriptions = client.subscriptions.sortedValues.map {
            SavedState.SavedSubscription(
                number: $0.view.number, server: $0.demand.server.name, request: $0.request,
                announced: $0.announcer.announced,
                owed: $0.demand.hasStarted ? $0.demand.ranksOwingSnapshots : nil, lastEvent: $0.quietWatch?.lastEvent)
        }
        return SavedState.SavedClient(
            id: client.id, peer: client.peer, name: client.name, connectedAt: client.connectedAt, lost: client.lost,
            lastSubNumber: client.lastSubNumber, watch: client.watch, unwritten: unwritten,
            placements: client.subscriptions.mapValues(\.demand.placements), subscriptions: subscriptions)
    }

    private func save(_ feed: Feed, in state: inout SavedState) -> SavedState.SavedFeed {
        SavedState.SavedFeed(
            id: feed.id, request: feed.request, scope: feed.scope, createdAt: feed.createdAt, phase: feed.phase,
            outage: feed.outage,
            shape: feed.shape, ceiling: feed.ceiling, isFiltered: feed.isFiltered,
            givenUpItems: feed.givenUpItems.sorted(),
            sources: feed.sources.map { save($0, in: &state) }, error: feed.error, retry: feed.retry?.state)
    }

    private func save(_ source: Source, in state: inout SavedState) -> SavedState.SavedSource {
        var saved = SavedState.SavedSource(
            isReady: source.isReady, received: source.received, lastTime: source.lastTime)
        if let stream = source as? StreamSource {
            saved.stream = SavedState.SavedStream(
                events: stream.events.map { save($0, in: &state) }, completeAfter: stream.completeAfter,
                openedAtNumber: stream.openedAtNumber, twinEndedAt: stream.twinEndedAt)
        }
        switch source {
        case let source as MergeSource:
            saved.rows = source.row.map { [SavedState.SavedEvent(number: 0, time: 0, values: $0.values)] } ?? []
        case let source as CommandSource:
            saved.rows = source.snapshot.map {
                SavedState.SavedEvent(number: $0.firstVersion, time: $0.time, values: $0.values.values)
            }
        case let source as EventSource:
            saved.rows = source.arriving.map { save($0, in: &state) }
            saved.stream?.snapshotAfter = source.snapshotAfter
            saved.stream?.snapshotLength = source.snapshotLength
        case let source as ChannelSource:
            saved.stream?.members = source.roster
            saved.stream?.areMembersOrphaned = source.areMembersOrphaned
        default: break
        }
        return saved
    }

    private func save(_ event: KeptEvent, in state: inout SavedState) -> SavedState.SavedEvent {
        var saved = SavedState.SavedEvent(number: event.number, time: event.time)
        switch event.content {
        case .row(let row, let isOld):
            (saved.values, saved.changed, saved.isOld) = (
                row.values, (0..<row.fieldCount).filter(row.isChanged), isOld
            )
        case .message(let message, let encoded): (saved.message, saved.encoded) = (message, state.store(encoded))
        case .gap(let gap): saved.gap = gap
        case .cleared: break
        }
        return saved
    }
}

extension Subscription {
    /// Leaves nothing that only this process knows the app should get.
    fileprivate func sendAllThatIsOwed() {
        if held.isAwaitingHistory { release(.gap(line(for: Gap(reason: .restart)), place.lastReleased)) }
        held.isAwaitingHistory = false
        releaseHeldLines(ignoringPace: true)
        if isMerge, interval != nil { flushPacedUpdates(of: demand.bindings) }
        if isLagging { catchUp() }
    }
}
