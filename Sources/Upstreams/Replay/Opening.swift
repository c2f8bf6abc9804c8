/// Decides which of a recording's first lines make the snapshot of the first subscribers.
struct Opening {
    /// An export may begin with a gap and a stale state. They are played after the snapshot that follows them.
    private(set) var postponed: [Entry] = []
    private var isStale = false
    private var snapshotTopics: Set<Int> = []

    /// Whether the track's line belongs to the opening. Ask for each line, until one does not.
    mutating func takes(lineOf track: Track) -> Bool {
        // Anything later would cut short the stale spell.
        guard !track.hasEnded, postponed.isEmpty || track.at == 0 else { return false }
        switch track.entry {
        case .ignored: return true
        case .flow(isStale: false): return !isStale
        case .gap, .flow(isStale: true):
            let isDamage = track.problem != nil || track.failure != nil
            guard track.at == 0, snapshotTopics.isEmpty, postponed.count < 2, !isDamage else { return false }
            if case .flow = track.entry { isStale = true }
            postponed.append(track.entry)
            return true
        case .snapshotClear: return track.at == 0 && track.topic.map(snapshotTopics.contains) == false
        case .update, .snapshotEnd, .message, .presence:
            guard track.entry.isSnapshot else { return false }
            if let topic = track.topic { snapshotTopics.insert(topic) }
            return true
        }
    }
}
