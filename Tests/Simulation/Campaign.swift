import Glibc

/// Runs seeds in child processes, a batch each, so that a trap or an endless loop names its seed like any other failure.
struct Campaign {
    private struct Progress {
        var seed = 0
        var passed = 0
        var failed = 0
    }

    private static let batchSize = 250
    /// One seed in this many runs twice, and must put out the very same bytes.
    private static let replayInterval = 16
    /// One seed in this many also has a story with the journal.
    private static let journalInterval = 20

    let seeds: Range<Int>
    let failsFast: Bool
    let story: Story

    func run() -> Bool {
        let size = MemoryLayout<Progress>.size
        let shared = mmap(nil, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
        guard let progress = shared?.bindMemory(to: Progress.self, capacity: 1) else { return false }
        progress.pointee = Progress(seed: seeds.lowerBound)
        while progress.pointee.seed < seeds.upperBound, !failsFast || progress.pointee.failed == 0 {
            let start = progress.pointee.seed
            fflush(nil)
            let child = fork()
            if child == 0 { runBatch(upTo: min(start + Self.batchSize, seeds.upperBound), progress) }
            var status: Int32 = -1
            if child > 0 { waitpid(child, &status, 0) }
            if status != 0 { report(status & 0x7F == SIGALRM ? "it hangs" : "it crashes", progress) }
            if progress.pointee.seed / 10000 > start / 10000 {
                print("up to seed \(progress.pointee.seed - 1): \(progress.pointee.failed) failed")
            }
        }
        print("\(progress.pointee.passed) passed, \(progress.pointee.failed) failed")
        return progress.pointee.failed == 0
    }

    private func runBatch(upTo end: Int, _ progress: UnsafeMutablePointer<Progress>) -> Never {
        while progress.pointee.seed < end, !failsFast || progress.pointee.failed == 0 {
            alarm(120)
            report(violation(of: progress.pointee.seed), progress)
        }
        _exit(0)
    }

    private func report(_ violation: String?, _ progress: UnsafeMutablePointer<Progress>) {
        if let violation { print("seed \(progress.pointee.seed): \(violation)") }
        fflush(nil)
        if violation == nil { progress.pointee.passed += 1 } else { progress.pointee.failed += 1 }
        progress.pointee.seed += 1
    }

    private func violation(of seed: Int) -> String? {
        let alsoJournal = story == .plain && seed.isMultiple(of: Self.journalInterval)
        for story in alsoJournal ? [story, .journal] : [story] {
            guard let violation = Self.violation(of: seed, in: story) else { continue }
            return story == .plain ? violation : "with --\(story), \(violation)"
        }
        return nil
    }

    private static func violation(of seed: Int, in story: Story) -> String? {
        let world = play(seed, story: story, isTraced: false)
        if seed.isMultiple(of: replayInterval) {
            let again = play(seed, story: story, isTraced: false)
            world.require(again.digest == world.digest, .replay, "a second run differs")
        }
        return world.violation
    }

    static func play(_ seed: Int, story: Story, isTraced: Bool) -> World {
        let scenario = Scenario(seed: seed, isTraced: isTraced, story: story)
        if let fleet = scenario.site.fleet {
            FleetScenario(around: scenario, fleet: fleet).run()
        } else if story == .journal {
            JournalScenario(around: scenario).run()
        } else {
            scenario.run()
        }
        return scenario.world
    }
}
