import CoreSupport
import Journal
import UpstreamAPI

/// Deletes old outcomes.
final class OutcomeSweep {
    static let daysKept = 7
    private static let mostKept = 1_000_000
    private static let interval = Duration.seconds(600)

    /// The newest send's.
    var lastNumber = 0
    private let disk: Disk
    private let environment: Environment
    private var isRunning = false

    init(disk: Disk, environment: Environment) { (self.disk, self.environment) = (disk, environment) }

    func start() {
        if !exchange(&isRunning, with: true) { sweep() }
    }

    private func sweep() {
        let oldest = environment.wallTime - Self.daysKept * 86_400_000
        disk.read(SendRows.outcomes(before: oldest, orBelow: lastNumber - Self.mostKept)) { [self] answer in
            let numbers = ((try? answer.get()) ?? []).joined().compactMap { $0[0].int }
            guard !numbers.isEmpty else { return rest() }
            disk.write(numbers.flatMap(SendRows.delete)) { [self] error in
                // A timer, because a daemon that is stopping waits for the disk to be idle.
                if error == nil { environment.after(.milliseconds(10), sweep) } else { rest() }
            }
        }
    }

    private func rest() { environment.after(Self.interval, sweep) }
}
