import CoreSupport
import JournalStore
import ProxyProtocol
import UpstreamAPI

/// The queue before the disk. Writes that gather during one job share the next transaction, and so one sync.
/// Completions come later, never inside the call, and those of writes in the order of the writes.
public final class Disk {
    public typealias Answer = Result<[SQLRows], ProxyError>

    private typealias Request = (statements: [Statement], completion: (Answer) -> Void)

    private static let patience = Duration.seconds(3)
    /// A failure that nobody runs into again is forgotten after this long.
    private static let memoryOfFailure = Duration.seconds(10)
    private static let mostReadsAtOnce = 8
    private static let timeBetweenListings = Duration.seconds(10)

    /// Nil without a `stateDirectory`.
    var device: (any DiskIO)?
    /// The disk has been at one job for too long.
    public private(set) var slowness: ProxyError? { didSet { if slowness != oldValue { onTroubleChanged() } } }
    private(set) var failure: ProxyError? { didSet { if failure != oldValue { onTroubleChanged() } } }
    /// Whether a journal is known to exist.
    private(set) var hasFile = false
    /// The names of the damaged files in the folder.
    private(set) var setAside: [String] = []
    var onTroubleChanged: () -> Void = {}
    /// The journal is gone. All that was queued has failed.
    var onLost: () -> Void = {}
    private let environment: Environment
    private var writes: [Request] = []
    private var reads = Deque<Request>()
    private var isListingDue = false
    private var isClosingDue = false
    private var isBusy = false
    private var wroteLast = false
    private var failureTimer: Timer?
    private var listingTimer: Timer?

    init(device: (any DiskIO)?, environment: Environment) { (self.device, self.environment) = (device, environment) }

    public var trouble: ProxyError? { slowness ?? failure }
    public var hasWrites: Bool { !writes.isEmpty || isClosingDue || (isBusy && wroteLast) }

    /// Gives the rows of each statement. Without a journal there are none.
    public func read(_ statements: [Statement], then completion: @escaping (Answer) -> Void) {
        reads.append((statements, completion))
        startSoon()
    }

    /// All of it is on disk if there is no error. After an error either none of it is, or all.
    public func write(_ statements: [Statement], then completion: @escaping (ProxyError?) -> Void = { _ in }) {
        writes.append((statements, { if case .failure(let error) = $0 { completion(error) } else { completion(nil) } }))
        startSoon()
    }

    func listSetAside() {
        isListingDue = true
        startSoon()
    }

    func close() {
        isClosingDue = hasFile
        if hasFile { startSoon() }
    }

    /// Waiting for the end of the turn lets pipelined requests share a job.
    private func startSoon() {
        if !exchange(&isBusy, with: true) { environment.chores.later { [self] in startNext() } }
    }

    private func startNext() {
        if exchange(&isListingDue, with: false) {
            run(.listSetAside, [([], { [self] in noteSetAside((try? $0.get().first) ?? []) })])
        } else if !writes.isEmpty, reads.isEmpty || !wroteLast {
            run(.write, exchange(&writes, with: []))
        } else if !reads.isEmpty {
            run(.read, (0..<Self.mostReadsAtOnce).compactMap { _ in reads.popFirst() })
        } else if exchange(&isClosingDue, with: false) {
            run(.close, [])
        } else {
            (isBusy, wroteLast) = (false, false)
        }
    }

    private func run(_ kind: DiskJob.Kind, _ requests: [Request]) {
        wroteLast = kind == .write || kind == .close
        guard let device else { return finish(kind, requests, .failure(.unavailable("there is no stateDirectory"))) }
        let timer = environment.after(Self.patience) { [self] in
            slowness = ProxyError(
                .disk, "the disk of the journal has not answered for \(Self.patience.components.seconds) s")
            environment.log(.warning, .actions, slowness?.message ?? "")
        }
        device.run(DiskJob(kind, requests.flatMap(\.statements))) { [self] answer in
            timer.cancel()
            slowness = nil
            finish(kind, requests, answer)
            environment.settle()
        }
    }

    private func finish(_ kind: DiskJob.Kind, _ requests: [Request], _ answer: DiskAnswer) {
        switch answer {
        case .success(let results):
            if kind == .read || kind == .write { hasFile = true }
            if kind == .write { failure = nil }
            var rest = results[...]
            for request in requests {
                let count = kind == .listSetAside ? 1 : request.statements.count
                request.completion(.success(Array(rest.prefix(count))))
                rest = rest.dropFirst(count)
            }
        case .failure(.absent):
            for request in requests { request.completion(.success(request.statements.map { _ in [] })) }
        case .failure(.unavailable(let cause)):
            let error = note(cause)
            for request in requests { request.completion(.failure(error)) }
        case .failure(.lost(let cause)):
            environment.log(.error, .actions, cause)
            let (error, queued) = (
                ProxyError(.disk, cause), exchange(&writes, with: []) + exchange(&reads, with: Deque())
            )
            (hasFile, isListingDue) = (false, true)
            for request in requests + queued { request.completion(.failure(error)) }
            // What those completions have asked for belongs to the old journal too.
            for request in exchange(&writes, with: []) + exchange(&reads, with: Deque()) {
                request.completion(.failure(error))
            }
            onLost()
        }
        startNext()
    }

    private func note(_ cause: String) -> ProxyError {
        let error = ProxyError(.disk, "the journal has failed: \(cause)")
        if error != failure { environment.log(.error, .actions, error.message) }
        failure = error
        failureTimer?.cancel()
        failureTimer = environment.after(Self.memoryOfFailure) { [self] in failure = nil }
        return error
    }

    private func noteSetAside(_ rows: SQLRows) {
        setAside = rows.compactMap(\.first?.text)
        listingTimer?.cancel()
        if !setAside.isEmpty { listingTimer = environment.after(Self.timeBetweenListings, listSetAside) }
    }
}
