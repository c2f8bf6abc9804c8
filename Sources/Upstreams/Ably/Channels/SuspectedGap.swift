import ProxyProtocol

/// A point in a channel's messages where some may be missing.
struct SuspectedGap: Codable {
    var reason: GapReason
    /// The serial at which live delivery went on.
    var endSerial: String?
    /// The channel stayed attached, so messages may have been dropped between ones that arrived.
    var isRagged = false

    /// How many milliseconds before the last delivered message others may be missing. A server begins dropping before
    /// it says so; and history is in order of time, where a message from another region arrives late.
    var span: Int { isRagged ? 10_000 : 2000 }
}
