import CoreSupport
import JournalStore
import ProxyProtocol

/// Deletes a stream's oldest segments once they are past its age or its size.
final class Retention {
    private static let mostSegmentsAtOnce = 16

    private let stream: StoredStream
    private let settings: (keepFor: Duration, keepSize: Int)
    private let disk: Disk
    private let environment: Environment
    private var timer: Timer?
    private var isBusy = false
    /// The age has been looked into since the last tick, and nothing more is old enough.
    private var isAgeSettled = false

    init(of stream: StoredStream, keepFor: Duration, keepSize: Int, disk: Disk, environment: Environment) {
        (self.stream, settings, self.disk, self.environment) = (stream, (keepFor, keepSize), disk, environment)
        tick()
    }

    func stop() { timer.take()?.cancel() }

    /// Call it when the stream has grown, or could not.
    func check() {
        let cutoff = environment.wallTime - settings.keepFor.milliseconds
        guard timer != nil, !isBusy else { return }
        guard !stream.hasLeftovers else { return delete(before: stream.oldest) }
        guard let writer = stream.writer, writer.segment.start.serial > stream.oldest.start.serial,
            stream.size > settings.keepSize || (!isAgeSettled && stream.oldest.startedAt < cutoff)
        else { return }
        isBusy = true
        let later = Statement(
            """
            SELECT serial, run, number, time, offset, started FROM segments WHERE stream = ? AND serial > ?
            ORDER BY serial LIMIT ?
            """, [.int(stream.id), .int(stream.oldest.start.serial), .int(Self.mostSegmentsAtOnce)])
        disk.read([later]) { [self] answer in
            var first = stream.oldest
            for next in ((try? answer.get().first) ?? []).compactMap({ Segment($0[...]) }) {
                guard next.startedAt < cutoff || stream.committed.offset - first.start.offset > settings.keepSize else {
                    isAgeSettled = true
                    break
                }
                first = next
            }
            if timer != nil, first.start.serial > stream.oldest.start.serial {
                delete(before: first)
            } else {
                isBusy = false
            }
        }
    }

    private func delete(before first: Segment) {
        let values = [SQLValue.int(stream.id), .int(first.start.serial)]
        // A reader that finds a batch gone must know why, even if the answer to the deletion is still on its way.
        // One that fails may have reached the disk all the same, so it is never taken back, but made again.
        (stream.oldest, isBusy) = (first, true)
        disk.write([
            Statement("DELETE FROM batches WHERE stream = ? AND serial <= ?", values),
            Statement("DELETE FROM segments WHERE stream = ? AND serial < ?", values),
        ]) { [self] error in
            (isBusy, stream.hasLeftovers) = (false, error != nil)
            if error == nil { check() }
        }
    }

    private func tick() {
        let step = settings.keepFor / 16
        timer = environment.after(max(min(step, .seconds(60)), .milliseconds(50)), tick)
        // The last segment is never deleted, so a quiet stream needs a new one for its events to expire.
        if let writer = stream.writer, writer.isReady, writer.hasEventsInSegment,
            environment.wallTime - writer.segment.startedAt >= step.milliseconds
        {
            writer.beginSegment()
        }
        isAgeSettled = false
        check()
    }
}
