import CoreSupport
import Journal
import JournalStore
import ProxyProtocol
import UpstreamAPI

/// Reads the sends that an earlier process has left open. Requests wait for it, or they would overtake those.
final class SendLoader {
    private static let retries = Backoff(first: .seconds(1), cap: .seconds(30))

    /// Gets each send in order, or nil for a row that was never accepted.
    var onRow: (_ number: Int, DurableSend?) -> Void = { _, _ in }
    var onFinished: (_ lastNumber: Int) -> Void = { _ in }
    private let disk: Disk
    private let environment: Environment
    private var waiting: [(ProxyError?) -> Void] = []
    private var position = 0
    private var failures = 0
    private var retry: Timer?
    private var isReading = false
    private var isFinished = false

    init(disk: Disk, environment: Environment) { (self.disk, self.environment) = (disk, environment) }

    func whenLoaded(_ job: @escaping (ProxyError?) -> Void) {
        guard !isFinished else { return job(nil) }
        waiting.append(job)
        start()
    }

    func start() {
        retry.take()?.cancel()
        if !isFinished, !exchange(&isReading, with: true) { readPage() }
    }

    func releaseWaiting(_ error: ProxyError?) {
        for job in exchange(&waiting, with: []) { job(error) }
    }

    private func readPage() {
        disk.read([SendRows.open(after: position), SendRows.lastNumber]) { [self] answer in
            switch answer {
            case .failure(let error):
                (isReading, failures) = (false, failures + 1)
                retry = environment.after(Self.retries.delay(attempt: failures, chance: 0), start)
                releaseWaiting(error)
            case .success(let results):
                let rows = results[0].compactMap { row in row[0].int.map { (number: $0, values: row) } }
                guard let last = rows.last else { return finish(lastNumber: results[1].first?[0].int ?? 0) }
                position = last.number
                for row in rows { onRow(row.number, SendRows.send(fromOpen: row.values)) }
                readPage()
            }
        }
    }

    private func finish(lastNumber: Int) {
        isFinished = true
        onFinished(max(lastNumber, position))
        releaseWaiting(nil)
    }
}
