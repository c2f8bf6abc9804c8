import JournalStore

/// The real database in memory, behind a disk that is slow, fills up and fails. It outlives the daemon's processes.
final class SimulatedDisk: DiskIO {
    let folder = "/state"
    private let world: World
    private let database: Database?
    private let longestJob: Int
    /// The percentage of jobs that fail while the world is troubled.
    private let failureRate: Int
    private var hasFile = false
    private var inFlight: DiskJob?
    private var jobs = 0
    private var fullUntil = 0
    private var stalledUntil = 0

    init(world: World) {
        self.world = world
        database = try? Database(path: ":memory:")
        longestJob = world.dice.pick([1, 20, 400])
        failureRate = world.dice.pick([0, 0, 3, 20])
    }

    func beginBadSpell() {
        let (until, isFull) = (world.now + world.dice.pick([300, 3000, 9000]), world.dice.chance(50))
        world.trace("the disk \(isFull ? "is full" : "stalls") until \(until)")
        if isFull { fullUntil = until } else { stalledUntil = until }
    }

    func run(_ job: DiskJob, answer: @escaping (DiskAnswer) -> Void) {
        world.require(inFlight == nil, .journal, "two jobs at once")
        (inFlight, jobs) = (job, jobs + 1)
        world.after(max(stalledUntil - world.now, 0) + world.dice.roll(0...longestJob)) { [self, jobs] in
            if jobs == self.jobs, let job = inFlight.take() { answer(outcome(of: job)) }
        }
    }

    /// The commit in flight is lost, or kept without an answer.
    func processEnded() {
        guard let job = inFlight.take(), job.kind == .write else { return }
        let isKept = world.dice.chance(50)
        world.trace("the disk \(isKept ? "keeps" : "loses") the commit in flight")
        if isKept { _ = outcome(of: job) }
    }

    private func outcome(of job: DiskJob) -> DiskAnswer {
        guard job.kind == .read || job.kind == .write else { return .success([[]]) }
        if job.kind == .write, fullUntil > world.now { return .failure(.unavailable("the disk is full")) }
        guard world.isTroubled, world.dice.chance(failureRate) else { return carryOut(job) }
        let isApplied = job.kind == .write && world.dice.chance(50)
        world.trace("the disk fails a \(job.kind)\(isApplied ? " that it has applied" : "")")
        if isApplied { _ = carryOut(job) }
        return .failure(.unavailable("an I/O error"))
    }

    private func carryOut(_ job: DiskJob) -> DiskAnswer {
        hasFile = hasFile || job.kind == .write
        guard hasFile, let database else { return .failure(.absent) }
        do {
            return .success(try database.run(job))
        } catch {
            world.fail(.journal, "SQLite refuses a job: \(error.message)")
            return .failure(.unavailable(error.message))
        }
    }
}
