import ProxyProtocol
import UpstreamAPI

/// Merges the recordings into one timeline, and says when its next line is due.
final class Playhead {
    /// Lines of the same moment come in the order of their files.
    private struct Place: Comparable {
        let order: Double
        let track: Int

        init(_ track: Track) { (order, self.track) = (track.order, track.part.number) }

        static func < (left: Place, right: Place) -> Bool { (left.order, left.track) < (right.order, right.track) }
    }

    let tracks: [Track]
    /// The track with the next line; nil at the end.
    private(set) var current: Track?
    private var others = Heap<Place>()
    private let speed: Double
    private var roundBegan = Instant(microseconds: 0)
    /// In milliseconds of the timeline.
    private var reached = 0.0
    /// From the round's beginning to the next line, in microseconds.
    private var offset: Int64 = 0

    init(_ settings: ReplaySettings) { (tracks, speed) = (settings.catalog.parts.map(settings.track), settings.speed) }

    /// When the next line is due.
    var due: Instant { Instant(microseconds: roundBegan.microseconds + offset) }

    /// Until then the tracks may be read on their own.
    func start(at now: Instant) {
        roundBegan = now
        for track in tracks where !track.hasEnded { others.insert(Place(track)) }
        takeEarliest()
        schedule()
    }

    func advance() {
        guard let track = current else { return }
        track.advance()
        if track.hasEnded {
            takeEarliest()
        } else if let other = others.first, other < Place(track) {
            others.insert(Place(track))
            takeEarliest()
        }
        schedule()
    }

    private func takeEarliest() { current = others.count > 0 ? tracks[others.removeFirst().track] : nil }

    private func schedule() {
        guard let current else {
            // After the last line, the round ends a second later, so that looping is never busy.
            offset = max(microseconds(until: reached + 1000), 10_000)
            return
        }
        guard case let time = current.part.offset + current.at, time > reached else { return }
        (reached, offset) = (time, microseconds(until: time))
    }

    private func microseconds(until time: Double) -> Int64 { Int64(min(1000 * time / speed, 0x1p60)) }
}
