import CoreSupport
import Journal
import JournalStore
import ProxyProtocol
import UpstreamAPI

/// Brings the disk up to date with the stages of the sends, and keeps trying while it fails.
final class SendStore {
    private static let mostAtOnce = (count: 500, size: 1 << 20)
    private static let retryDelay = Duration.seconds(1)

    /// The disk has the send's present stage.
    var onSaved: (DurableSend) -> Void = { _ in }
    /// The disk has failed, and holds nothing that would make this send go out.
    var onRefused: (DurableSend, ProxyError) -> Void = { _, _ in }
    private let disk: Disk
    private let environment: Environment
    /// In the order of their changes, so that no mark reaches the disk before the outcomes of earlier sends.
    private var changed = Deque<DurableSend>()
    private var changedNumbers: Set<Int> = []
    private var storedRequests: Set<Int> = []
    private var isBusy = false
    private var retry: Timer?

    init(disk: Disk, environment: Environment) { (self.disk, self.environment) = (disk, environment) }

    var trouble: ProxyError? { disk.trouble }
    /// False while there are changes to write, unless the disk has just failed.
    var isIdle: Bool { !isBusy }

    func save(_ send: DurableSend) {
        guard changedNumbers.insert(send.id.number).inserted else { return }
        changed.append(send)
        // An app waits for this one, so it hears at once how the disk is now.
        if case .offered = send.stage { retry.take()?.cancel() }
        if retry == nil, !exchange(&isBusy, with: true) { environment.chores.later { [self] in writeNext() } }
    }

    func noteLoaded(_ send: DurableSend) { storedRequests.insert(send.id.number) }

    /// The journal is gone, and these are all the sends that are open.
    func saveAnew(_ sends: [DurableSend]) {
        storedRequests = []
        sends.forEach(save)
    }

    /// Lets go of a send that has its outcome, or was not accepted.
    func forget(_ send: DurableSend) { storedRequests.remove(send.id.number) }

    /// For one that was not accepted. If this fails too, the next start does it.
    func delete(_ number: Int) { disk.write(SendRows.delete(number)) }

    private func writeNext() {
        var (batch, statements, size) = ([DurableSend](), [Statement](), 0)
        while batch.count < Self.mostAtOnce.count, size < Self.mostAtOnce.size, let send = changed.popFirst() {
            changedNumbers.remove(send.id.number)
            if case .gone = send.stage { continue }
            if !send.isOver, !storedRequests.contains(send.id.number) {
                statements.append(SendRows.saveRequest(of: send))
                size += send.request.count
            }
            statements += SendRows.saveStage(of: send, at: environment.wallTime)
            batch.append(send)
        }
        isBusy = !batch.isEmpty
        guard isBusy else { return }
        disk.write(statements) { [self] error in
            if let error { return failed(batch, error) }
            for send in batch {
                if case .gone = send.stage { continue }
                storedRequests.insert(send.id.number)
                if !changedNumbers.contains(send.id.number) { onSaved(send) }
            }
            environment.chores.later { [self] in writeNext() }
        }
    }

    private func failed(_ batch: [DurableSend], _ error: ProxyError) {
        let unsaved = batch.filter { changedNumbers.insert($0.id.number).inserted } + changed
        changed = Deque(unsaved)
        for send in unsaved { if case .offered = send.stage { onRefused(send, error) } }
        // Only the disk knows whether a confirmation has reached it. If it cannot say, the app has to wait.
        let confirming = unsaved.filter { if case .confirming = $0.stage { true } else { false } }
        guard let first = confirming.map(\.id.number).min() else { return retryLater() }
        disk.read([SendRows.acceptedNumbers(from: first)]) { [self] answer in
            if case .success(let rows) = answer {
                let accepted = Set(rows[0].compactMap { $0[0].int })
                for send in confirming where !accepted.contains(send.id.number) {
                    if case .confirming = send.stage { onRefused(send, error) }
                }
            }
            retryLater()
        }
    }

    private func retryLater() {
        isBusy = false
        changed = Deque(changed.filter { if case .gone = $0.stage { false } else { true } })
        changedNumbers = Set(changed.map(\.id.number))
        retry = environment.after(Self.retryDelay) { [self] in
            (retry, isBusy) = (nil, true)
            writeNext()
        }
    }
}
