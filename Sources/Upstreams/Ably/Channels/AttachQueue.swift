import UpstreamAPI

/// Paces ATTACH and DETACH, in order. Ably closes a connection that sends about 2,000 frames in a second.
final class AttachQueue {
    private let connection: Connection
    private var environment: Environment { connection.environment }
    private var frames = Deque<Frame>()
    private var pacer = BurstPacer(rate: 500, burst: 200)

    init(connection: Connection) { self.connection = connection }

    var deadline: Instant? { frames.isEmpty ? nil : environment.now + pacer.wait(at: environment.now) }
    /// How long a frame that is added now will wait.
    var delay: Duration { pacer.wait(for: frames.count + 1, at: environment.now) }

    func write(_ frame: Frame) {
        frames.append(frame)
        flush()
    }

    func flush() {
        while pacer.wait(at: environment.now) == .zero, let frame = frames.popFirst() {
            pacer.noteUse(at: environment.now)
            connection.write(frame)
        }
    }

    /// Drops the waiting frames, since each channel repeats its request on the next socket.
    func connectionChanged() { frames = Deque() }
}
