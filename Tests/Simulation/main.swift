import Glibc

let usage = """
    Usage: simulate [--from SEED] [--count N] [--fail-fast]   run seeds; without --count, for ever
           simulate --seed SEED                               replay one, printing all that happens
    With --journal first, each seed has streams and a bad disk.
    With --fleet first, each seed has three daemons and etcd.
    """

func run() -> Int32 {
    var arguments = CommandLine.arguments.dropFirst()
    var (first, count, failsFast) = (1, Int.max / 2, false)
    let story = [Story.journal, .fleet].first { arguments.first == "--\($0)" } ?? .plain
    if story != .plain { arguments.removeFirst() }
    while let option = arguments.popFirst() {
        if option == "--fail-fast" {
            failsFast = true
            continue
        }
        switch (option, arguments.popFirst().flatMap { UInt32($0) }.map(Int.init)) {
        case ("--from", let seed?): first = seed
        case ("--count", let number?): count = number
        case ("--seed", let seed?):
            let world = Campaign.play(seed, story: story, isTraced: true)
            print("seed \(seed): \(world.violation ?? "passed")")
            return world.violation == nil ? 0 : 1
        default:
            print(usage)
            return 2
        }
    }
    return Campaign(seeds: first..<first + count, failsFast: failsFast, story: story).run() ? 0 : 1
}

exit(run())
