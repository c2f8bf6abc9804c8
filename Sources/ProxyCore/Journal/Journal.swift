import Apps
import CoreSupport
import Delivery
import JournalStore
import ProxyProtocol
import Sessions
import Sharing
import Subscriptions
import UpstreamAPI

/// Opens the journal, and gives each configured stream its recorder, its place on disk and its retention.
public final class Journal {
    private static let retryDelay = Duration.seconds(2)
    private static let longestDelayOfServers = Duration.seconds(1)
    private static let mostUnwritten = 64 << 20

    public let disk: Disk
    public let openRequests = OpenRequests()
    /// The journal was damaged or deleted, and a new one begins.
    public var onLost: () -> Void = {}
    public private(set) lazy var readers = Readers(journal: self)
    let environment: Environment
    let servers: ServerRegistry
    let apps: AppRegistry
    let catalog: Catalog
    let consumers: Consumers
    /// In the order of the file.
    private(set) var recorders: [Recorder] = []
    /// Whether the catalog has been read.
    private(set) var isLoaded = false
    private var settings: [StreamSettings]
    private var retentions: [Int: Retention] = [:]
    private var waitingForOpening: [() -> Void] = []
    /// How often the journal has been lost in this process.
    private var losses = 0
    private(set) var isEnding = false
    private var isClosingDue = false

    public init(
        settings: ProxySettings, device: (any DiskIO)?, servers: ServerRegistry, apps: AppRegistry,
        environment: Environment
    ) {
        (self.settings, self.servers, self.apps, self.environment) = (settings.streams, servers, apps, environment)
        disk = Disk(device: device, environment: environment)
        (catalog, consumers) = (Catalog(disk: disk, environment: environment), Consumers(disk: disk))
        disk.onLost = { [unowned self] in beginAnew() }
        disk.onTroubleChanged = { [unowned self] in
            environment.later { [self] in
                for stream in catalog.all { stream.noteChange() }
                readers.resumeAll()
                noteProgress()
            }
        }
    }

    public var hasFolder: Bool { disk.device != nil }

    public var trouble: ProxyError? { disk.trouble ?? catalog.all.lazy.compactMap { $0.writer?.failure }.first }

    var isOpening: Bool { hasFolder && (!isLoaded || catalog.all.contains { $0.writer?.isReady == false }) }

    /// The servers start once the streams have subscribed, so that those miss nothing, but never wait long for the disk.
    public func start(then startServers: @escaping () -> Void) {
        applySettings()
        load()
        guard recorders.contains(where: { !$0.isSubscribed }) else { return startServers() }
        for recorder in recorders where !recorder.isSubscribed { recorder.reserveFeeds() }
        var action: (() -> Void)? = startServers
        environment.after(Self.longestDelayOfServers) { action.take()?() }
        whenOpen { action.take()?() }
    }

    /// `device` counts only if there was none.
    public func apply(_ new: ProxySettings, device: (any DiskIO)?) {
        settings = new.streams
        applySettings()
        if !hasFolder, device != nil {
            disk.device = device
            load()
        }
    }

    /// Calls `action` once the streams can be read, or the disk has failed: now, as a rule.
    public func whenOpen(_ action: @escaping () -> Void) {
        waitingForOpening.append(action)
        noteProgress()
    }

    func recorder(of stream: StoredStream) -> Recorder? { recorders.first { $0.stream === stream } }

    /// The end of the stream, with all that has arrived in this turn.
    func flushedEnd(of stream: StoredStream) -> Position {
        recorder(of: stream)?.flush()
        return stream.end.position
    }

    /// A configured stream begins anew, and keeps its consumers.
    func purge(_ stream: StoredStream, then answer: @escaping (ProxyError?) -> Void) {
        catalog.purge(stream) { [self] error in
            if error == nil {
                retentions.removeValue(forKey: stream.id)?.stop()
                let isConfigured = recorder(of: stream) != nil
                recorder(of: stream)?.attach(to: nil)
                attachStreams()
                for consumer in consumers.all where !isConfigured && consumer.stream == stream.name {
                    consumers.remove(consumer)
                }
            }
            answer(error)
        }
    }

    // MARK: Opening

    private func load() {
        guard hasFolder, !isEnding else { return }
        disk.listSetAside()
        let lossesBefore = losses
        disk.read([StoredStream.listing, Consumers.listing]) { [self] answer in
            guard case .success(let results) = answer else {
                environment.after(Self.retryDelay) { [self] in if losses == lossesBefore { load() } }
                return
            }
            catalog.load(results[0])
            consumers.load(results[1])
            isLoaded = true
            attachStreams(
                afterLoss: catalog.hasUnreadableStream
                    || (catalog.all.isEmpty && (losses > 0 || !disk.setAside.isEmpty)))
        }
    }

    private func beginAnew() {
        (isLoaded, losses) = (false, losses + 1)
        for retention in exchange(&retentions, with: [:]).values { retention.stop() }
        for recorder in recorders { recorder.attach(to: nil) }
        catalog.forgetAll()
        load()
        onLost()
    }

    private func applySettings() {
        let old = recorders
        recorders = settings.map { stream in
            old.first { $0.settings.name == stream.name }
                ?? Recorder(stream, servers: servers, apps: apps, environment: environment)
        }
        for (recorder, stream) in zip(recorders, settings) { recorder.apply(stream) }
        for gone in old where !recorders.contains(where: { $0 === gone }) { gone.stop() }
        attachStreams()
    }

    private func attachStreams(afterLoss: Bool = false) {
        guard isLoaded, !isEnding else { return noteProgress() }
        for retention in exchange(&retentions, with: [:]).values { retention.stop() }
        for recorder in recorders {
            guard let wish = recorder.wish else { continue }
            let (settings, subject) = (recorder.settings, StreamLayout.Subject(wish.feed))
            let stream =
                catalog[settings.name].flatMap { $0.layout.subject == subject ? $0 : nil }
                ?? catalog.add(settings.name, layout: StreamLayout(of: subject, followsLoss: afterLoss))
            if recorder.stream !== stream { recorder.attach(to: stream) }
            stream.layout.adopt(wish, at: settings.server, after: flushedEnd(of: stream).number)
            let writer = stream.writer ?? makeWriter(for: stream)
            writer.room = min(Self.mostUnwritten, environment.ledger.limit / 8) / recorders.count
            writer.keepSize = settings.keepSize
            retentions[stream.id] = Retention(
                of: stream, keepFor: settings.keepFor, keepSize: settings.keepSize, disk: disk, environment: environment
            )
            recorder.resume()
        }
        for stream in catalog.all { dropIdleWriter(of: stream) }
        readers.reconsiderAll()
        noteProgress()
    }

    private func makeWriter(for stream: StoredStream) -> StreamWriter {
        let writer = StreamWriter(of: stream, disk: disk, environment: environment)
        stream.writer = writer
        writer.onProgress = { [unowned self, unowned stream] in
            recorder(of: stream)?.resume()
            retentions[stream.id]?.check()
            dropIdleWriter(of: stream)
            noteProgress()
        }
        writer.start()
        return writer
    }

    private func dropIdleWriter(of stream: StoredStream) {
        if stream.writer?.isDrained == true, recorder(of: stream) == nil { stream.writer.take()?.abandon() }
    }

    private func noteProgress() {
        if isClosingDue, areStreamsWritten {
            isClosingDue = false
            disk.close()
        }
        guard !waitingForOpening.isEmpty, !isOpening || trouble != nil else { return }
        for action in exchange(&waitingForOpening, with: []) { action() }
    }

    // MARK: Ending

    /// Whether all that can be written is on disk.
    public var isAtRest: Bool {
        !disk.hasWrites && areStreamsWritten && (isEnding || !isOpening || trouble != nil) && !isClosingDue
    }

    private var areStreamsWritten: Bool {
        catalog.all.allSatisfy { $0.writer.map { $0.unwritten == 0 || $0.failure != nil } ?? true }
    }

    /// Call it when the servers have been told to stop, and then wait for `isAtRest`.
    public func stop() {
        isEnding = true
        readers.pauseAll()
        for retention in exchange(&retentions, with: [:]).values { retention.stop() }
        for recorder in exchange(&recorders, with: []) { recorder.stop() }
        isClosingDue = true
        noteProgress()
    }

    /// Events from now on wait for the next process.
    public func prepareHandOver() {
        for retention in exchange(&retentions, with: [:]).values { retention.stop() }
        for recorder in recorders {
            recorder.flush()
            recorder.intake.isClosed = true
        }
    }

    // MARK: Restarts

    public struct State: Codable {
        fileprivate let recorders: [Recorder.Saved]
        fileprivate let readers: Readers.State
    }

    public func sendAllThatIsOwed() {
        for recorder in recorders { recorder.sendAllThatIsOwed() }
    }

    public func save(to writer: StateWriter, chunks: SavedChunks) -> State {
        State(recorders: recorders.compactMap { $0.save(to: writer, chunks: chunks) }, readers: readers.state)
    }

    /// Returns the steps that put subscriptions back on their feeds; `reopen` comes after those.
    public func restore(
        _ state: State, from reader: StateReader, chunks: SavedChunks, hub: (String) -> Result<FeedHub, ProxyError>
    ) throws(UnreadableState) -> [() -> Void] {
        var steps: [() -> Void] = []
        for saved in state.recorders where !recorders.contains(where: { $0.settings.name == saved.name }) {
            guard let stream = settings.first(where: { $0.name == saved.name }) else { continue }
            recorders.append(Recorder(stream, saved: saved, servers: servers, apps: apps, environment: environment))
            steps += try recorders[recorders.count - 1].restore(saved, from: reader, chunks: chunks, hub: hub)
        }
        return steps + (try readers.restore(state.readers, hub: hub))
    }

    public func reopen() {
        for recorder in recorders { recorder.reopen() }
    }
}
