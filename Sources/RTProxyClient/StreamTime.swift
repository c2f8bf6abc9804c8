import FoundationEssentials
import ProxyProtocol

/// A place in a stream of the journal.
public enum StreamTime: Sendable {
    /// The oldest event that is kept.
    case start
    case now
    case ago(Duration)
    case unixMilliseconds(Int)

    var json: JSON {
        switch self {
        case .start: "start"
        case .now: "now"
        case .ago(let age): JSON(Self.currentTime - age.milliseconds)
        case .unixMilliseconds(let time): JSON(time)
        }
    }

    /// The request as a later connection must make it, for which `now` would mean another time.
    static func pinning(_ request: JSONObject) -> JSONObject {
        var request = request
        for key in ["from", "until"] where request[key] == "now" { request[key] = JSON(currentTime) }
        return request
    }

    private static var currentTime: Int { Int(Date().timeIntervalSince1970 * 1000) }
}
