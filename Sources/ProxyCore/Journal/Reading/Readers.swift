import CoreSupport
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// Who reads the journal: it admits readers, gives consumers to their owners, and carries both through a hand-over.
public final class Readers {
    struct State: Codable {
        fileprivate let streams: [StreamReader.Saved]
        fileprivate let catchUps: [CatchUp.Saved]
    }

    /// Holds the `sub` of a reader from the last process until the journal is open.
    private final class Inherited: PacedReader {
        let saved: StreamReader.Saved
        let app: App
        let isOver = false

        init(_ saved: StreamReader.Saved, of app: App) { (self.saved, self.app) = (saved, app) }

        func resume() {}
        func end() { app.readers[saved.sub] = nil }
    }

    private unowned let journal: Journal

    init(journal: Journal) { self.journal = journal }

    private var all: [any PacedReader] {
        journal.apps.all.values.filter { !$0.readers.isEmpty }.sorted { $0.id < $1.id }.flatMap(\.readers.sortedValues)
    }

    // MARK: Streams

    /// Call it in `Journal.whenOpen`, and then `open` the reader.
    public func subscribe(_ request: StreamRequest, for app: App) throws(ProxyError) -> StreamReader {
        try makeReader(request, for: app, as: nil)
    }

    private func makeReader(_ wish: StreamRequest, for app: App, as sub: Int?) throws(ProxyError) -> StreamReader {
        var request = wish
        let (stream, selection) = try resolve(request, for: app)
        if let refusal = app.account.refusal { throw refusal }
        let known = request.consumer.flatMap { journal.consumers[stream.name, $0] }
        if known == nil, sub == nil { try checkNotAhead(request.since, of: stream) }
        let consumer = try request.consumer.map { name throws(ProxyError) in
            guard let known else { return try addConsumer(name, at: request, to: stream, for: app) }
            guard known.user == app.state.peer.user else {
                let owner = app.isAdministrator ? known.user.description : "another user"
                throw ProxyError(.forbidden, "the consumer \(name.quoted) belongs to \(owner); choose another name")
            }
            try checkIdle(known)
            return known
        }
        if let consumer, sub == nil {
            (request.since, request.from) = (consumer.cursor, .time(consumer.startTime ?? 0))
        }
        let reader = StreamReader(
            request, of: stream, selection: selection, consumer: consumer,
            isResuming: known != nil || wish.since != nil, for: app,
            as: sub ?? app.takeSubNumber(), in: journal)
        if known == nil, consumer != nil, stream.beginsWithLoss,
            wish.from != .start
        {
            reader.suspectLoss()
        }
        app.readers[reader.sub] = reader
        consumer?.reader = reader
        if let consumer, !consumer.isStored {
            journal.consumers.store(consumer) { [weak reader, self] error in
                if let error { reader?.fail(wording(of: error, for: app)) } else { reader?.resume() }
            }
        }
        return reader
    }

    func resolve(_ request: StreamRequest, for app: App) throws(ProxyError) -> (StoredStream, Selection) {
        let stream = try stream(named: request.stream, for: app)
        guard mayRead(stream, items: request.items, app) else {
            let who = app.state.peer.grantee
            throw ProxyError(
                .forbidden, "no allow rule grants these items of the stream \(stream.name.quoted) to \(who)")
        }
        guard request.server ?? stream.layout.server == stream.layout.server else {
            throw ProxyError(.badRequest, "the stream \(stream.name.quoted) is of another server; leave \"server\" out")
        }
        var selection = try Selection(items: request.items, fields: request.fields, in: stream)
        if request.items == nil { selection.formerItems = formerItems(of: stream, for: app) }
        return (stream, selection)
    }

    /// The positions of the items that are no longer configured, and that the app may read. Nil may read all.
    func formerItems(of stream: StoredStream, for app: App?) -> [Int] {
        let items = stream.layout.items
        return Set(items.all.indices).subtracting(items.shown).sorted().filter { position in
            app.map { mayRead(stream, items: [items.all[position]], $0) } ?? true
        }
    }

    func stream(named name: String, for app: App) throws(ProxyError) -> StoredStream {
        if let stream = journal.catalog[name] { return stream }
        // A daemon that ends before its journal is open makes no new streams.
        if journal.hasFolder, !journal.isLoaded || journal.isEnding {
            throw wording(of: journal.trouble ?? ProxyError(.disk, "the journal is not open yet"), for: app)
        }
        let names = journal.catalog.all.filter { mayRead($0, app) }.map(\.name)
        let advice =
            names.isEmpty
            ? "a [streams.NAME] table in the configuration makes one" : Suggestion.advice(for: name, among: names)
        throw ProxyError(.unknownStream, "there is no stream \(name.quoted); \(advice)")
    }

    /// No rule speaks of a stream that has been removed, so only administrators read it.
    func mayRead(_ stream: StoredStream, items: [ExactString]? = nil, _ app: App) -> Bool {
        guard !app.isAdministrator else { return true }
        guard let recorder = journal.recorder(of: stream), let wish = recorder.wish,
            let server = journal.servers[recorder.settings.server]
        else { return false }
        guard let items, wish.table?.items.list != nil, wish.scope.accessNames == nil, wish.scope.secondLevel == nil
        else {
            return server.access.allows(wish.access, to: app.identity)
        }
        return server.access.allows(.grant(.subscribe, .these(items.map(\.text))), to: app.identity)
    }

    /// The cause of a disk's trouble names paths, which are for administrators.
    public func wording(of error: ProxyError, for app: App) -> ProxyError {
        guard error.code == .disk, !app.isAdministrator else { return error }
        return ProxyError(.disk, "the journal cannot use its disk just now; administrators can see why")
    }

    private func checkNotAhead(_ cursor: Cursor?, of stream: StoredStream) throws(ProxyError) {
        guard let position = cursor.flatMap(stream.position), position.run >= stream.run, stream.writer != nil,
            position > journal.flushedEnd(of: stream)
        else { return }
        throw ProxyError(.badRequest, "\"since\" is past the end of the stream \(stream.name.quoted)")
    }

    // MARK: Consumers

    private func addConsumer(_ name: String, at start: StreamRequest, to stream: StoredStream, for app: App)
        throws(ProxyError)
        -> Consumer
    {
        let consumer = try journal.consumers.add(name, to: stream.name, of: app.state.peer.user)
        move(consumer, from: start.from, since: start.since, in: stream)
        return consumer
    }

    private func move(_ consumer: Consumer, from: Moment, since: Cursor?, in stream: StoredStream) {
        (consumer.cursor, consumer.startTime) =
            switch (since, from) {
            case (let since?, _): (Cursor(epoch: since.epoch, feed: since.feed, number: since.number), nil)
            case (nil, .start): (stream.cursor(at: stream.oldest.start.position), nil)
            case (nil, .now): (stream.cursor(at: journal.flushedEnd(of: stream)), nil)
            case (nil, .time(let time)): (nil, time)
            }
    }

    /// A connection that has hung up may still have requests to carry out, its last acks among them.
    private func checkIdle(_ consumer: Consumer) throws(ProxyError) {
        guard let reader = consumer.reader else { return }
        guard !reader.app.queue.isClosed else { return reader.end() }
        throw ProxyError(
            .inUse, "the consumer \(consumer.name.quoted) is connected as \(reader.app.label); stop that first")
    }

    private func idleConsumer(_ name: String, of stream: StoredStream, for app: App) throws(ProxyError) -> Consumer {
        guard let consumer = journal.consumers[stream.name, name] else {
            throw ProxyError(.badRequest, "the stream \(stream.name.quoted) has no consumer \(name.quoted)")
        }
        guard app.isAdministrator || consumer.user == app.state.peer.user else {
            throw ProxyError(.forbidden, "the consumer \(name.quoted) belongs to another user")
        }
        try checkIdle(consumer)
        return consumer
    }

    public func reset(
        _ name: String, of streamName: String, to start: (from: Moment, since: Cursor?), for app: App,
        then answer: @escaping (ProxyError?) -> Void
    ) throws(ProxyError) {
        let stream = try stream(named: streamName, for: app)
        let consumer = try idleConsumer(name, of: stream, for: app)
        if let since = start.since, stream.position(of: since) == nil {
            throw ProxyError(.badRequest, "\"since\" is no cursor of the stream \(stream.name.quoted)")
        }
        try checkNotAhead(start.since, of: stream)
        let old = (consumer.cursor, consumer.startTime)
        move(consumer, from: start.from, since: start.since, in: stream)
        journal.consumers.store(consumer) { error in
            if error != nil, consumer.reader == nil { (consumer.cursor, consumer.startTime) = old }
            answer(error)
        }
    }

    public func remove(_ name: String, of stream: String, for app: App, then answer: @escaping (ProxyError?) -> Void)
        throws(ProxyError)
    {
        journal.consumers.remove(
            try idleConsumer(name, of: self.stream(named: stream, for: app), for: app), then: answer)
    }

    public func purge(_ stream: String, for app: App, then answer: @escaping (ProxyError?) -> Void) throws(ProxyError) {
        journal.purge(try self.stream(named: stream, for: app), then: answer)
    }

    // MARK: Ordinary subscriptions

    /// Nil unless a stream may have events after the request's `since` that the demand's caches have not.
    public func catchUp(_ request: SubscriptionRequest, with demand: Demand, for app: App) -> CatchUp? {
        guard let since = request.options.since, since.stragglers.isEmpty, !StoredStream.isOfSomeStream(since),
            recorder(covering: request, at: demand.hub.name) != nil
        else { return nil }
        let isKept = demand.uses.allSatisfy { use in
            use.feed.phase != .unconfirmed
                && use.feed.caches.allSatisfy {
                    ($0 as? StreamCache).map { $0.kept.completeAfter <= since.number } ?? true
                }
        }
        guard !isKept || since.epoch != journal.environment.state.epoch else { return nil }
        let reader = CatchUp(request, since: since, with: demand, for: app, as: app.takeSubNumber(), in: journal)
        app.readers[reader.sub] = reader
        return reader
    }

    func recorder(covering request: SubscriptionRequest, at server: String) -> Recorder? {
        func covers(_ offered: TableRequest.Names, _ wanted: TableRequest.Names) -> Bool {
            offered == wanted || (offered.list != nil && wanted.list.map(Set(offered.list ?? []).isSuperset) == true)
        }
        let covering = journal.recorders.filter { recorder in
            guard recorder.settings.server == server, let wish = recorder.wish,
                wish.scope.options == request.scope.options
            else { return false }
            switch (wish.feed, request.feed) {
            case (.table(let offered), .table(let wanted)):
                return offered.mode == wanted.mode && covers(offered.items, wanted.items)
                    && covers(offered.fields, wanted.fields)
            case (.channel(let offered), .channel(let wanted)):
                return ExactString(offered.name) == ExactString(wanted.name)
                    && wish.options.names.map { request.options.names?.isSubset(of: $0) == true } ?? true
            default: return false
            }
        }
        return covering.min { $0.stream?.oldest.startedAt ?? .max < $1.stream?.oldest.startedAt ?? .max }
    }

    // MARK: Changes

    func resumeAll() {
        for reader in all { reader.resume() }
    }

    /// Call it when the streams or the rules may have changed.
    public func reconsiderAll() {
        for reader in all {
            if journal.isLoaded { (reader as? StreamReader)?.reconsider() }
            (reader as? CatchUp)?.reconsider()
        }
    }

    /// The daemon is stopping. What they have not read stays for them.
    func pauseAll() {
        for reader in all {
            (reader as? StreamReader)?.stop()
            if reader is CatchUp { reader.end() }
        }
    }

    // MARK: Restarts

    var state: State {
        State(
            streams: all.compactMap { ($0 as? StreamReader)?.saved ?? ($0 as? Inherited)?.saved },
            catchUps: all.compactMap { ($0 as? CatchUp)?.saved })
    }

    func restore(_ state: State, hub: (String) -> Result<FeedHub, ProxyError>) throws(UnreadableState) -> [() -> Void] {
        func owner(_ client: ClientID, of sub: Int) throws(UnreadableState) -> App? {
            guard let app = journal.apps.all[client] else { return nil }
            let isFree =
                (1...max(app.state.lastSubNumber, 1)).contains(sub) && app.subscriptions[sub] == nil
                && app.readers[sub] == nil
            try UnreadableState.check(isFree, "a reader is inconsistent")
            return app
        }
        var steps: [() -> Void] = []
        for saved in state.streams {
            guard let app = try owner(saved.client, of: saved.sub) else { continue }
            app.readers[saved.sub] = Inherited(saved, of: app)
            steps.append { [self] in journal.whenOpen { [self] in carryOn(saved, for: app) } }
        }
        for saved in state.catchUps {
            guard let app = try owner(saved.client, of: saved.sub), let since = saved.options.since else { continue }
            let request = SubscriptionRequest(feed: saved.feed, scope: saved.scope, options: saved.options)
            try UnreadableState.check(request.isWellFormed, "a reader is inconsistent")
            switch hub(saved.server) {
            case .failure(let error): Self.tell(app, of: error, sub: saved.sub)
            case .success(let hub):
                let demand = Demand(
                    hub: hub, request: saved.feed, scope: saved.scope, account: app.account, quota: saved.quota)
                let reader = CatchUp(
                    request, since: since, with: demand, for: app, as: saved.sub, announced: saved.announced,
                    in: journal)
                app.readers[saved.sub] = reader
                steps.append {
                    demand.place(asBefore: [])
                    reader.open()
                }
            }
        }
        return steps
    }

    private func carryOn(_ saved: StreamReader.Saved, for app: App) {
        guard app.readers.removeValue(forKey: saved.sub) != nil else { return }
        do {
            try makeReader(saved.request, for: app, as: saved.sub).open(as: saved)
        } catch {
            Self.tell(app, of: error, sub: saved.sub)
        }
    }

    private static func tell(_ app: App, of error: ProxyError, sub: Int) {
        app.queue.notify(app.encoder.encode(.status(SubscriptionStatus(.failed, error: error)), sub: sub))
    }
}
