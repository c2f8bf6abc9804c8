import CoreSupport

/// Runs a reader's steps on its app's time, until it has to wait.
final class Pump {
    private static let stepsBetweenLooksAtTheClock = 256

    private let worker: Worker
    private var run: ((_ steps: Int) -> Bool)?
    private var isDue = false

    /// `run` takes up to that many steps, and returns whether it could take more.
    init(on worker: Worker, run: @escaping (_ steps: Int) -> Bool) { (self.worker, self.run) = (worker, run) }

    func wake() {
        guard run != nil, !exchange(&isDue, with: true) else { return }
        worker.later { [self] in
            isDue = false
            var hasMore = true
            repeat {
                worker.measure { hasMore = run?(Self.stepsBetweenLooksAtTheClock) == true }
            } while hasMore && worker.hasTime
            if hasMore { wake() }
        }
    }

    func stop() { run = nil }
}
