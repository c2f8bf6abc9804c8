import UpstreamAPI

/// Says when libmicrohttpd runs, so that strangers get at most half of the loop's time.
final class EnginePacer {
    /// It also claims to have work left for as long as a TLS handshake waits for the client, so it is believed only
    /// this often in a row. A request takes fewer steps.
    private static let mostRunsUnasked = 8
    private static let pollInterval = Duration.milliseconds(100)
    private static let slice = Duration.milliseconds(4)
    private static let longestRest = Duration.milliseconds(100)

    private(set) var isResting = false
    private let poller: Int32
    private let loop: EventLoop
    /// Returns whether there is work left.
    private let step: () -> Bool
    private var runsUnasked = 0
    private var busy = Duration.zero
    private lazy var timer = Timer(on: loop) { [unowned self] in
        isResting = false
        loop.setInterest(of: poller, to: .readable)
        run()
    }

    init(watching poller: Int32, on loop: EventLoop, step: @escaping () -> Bool) {
        (self.poller, self.loop, self.step) = (poller, loop, step)
        loop.watch(poller, for: .readable) { [unowned self] _ in
            runsUnasked = 0
            run()
        }
    }

    deinit { loop.unwatch(poller) }

    /// For work that does not make the poller readable.
    func runSoon() {
        runsUnasked = 0
        if !isResting { timer.start(after: .zero) }
    }

    private func run() {
        let start = EventLoop.preciseNow
        let hasWork = step()
        let end = EventLoop.preciseNow
        busy += end - start
        runsUnasked += 1
        if busy > Self.slice {
            isResting = true
            loop.setInterest(of: poller, to: [])
            timer.deadline = end + min(exchange(&busy, with: .zero), Self.longestRest)
        } else if hasWork {
            timer.start(after: runsUnasked < Self.mostRunsUnasked ? .zero : Self.pollInterval)
        }
    }
}
