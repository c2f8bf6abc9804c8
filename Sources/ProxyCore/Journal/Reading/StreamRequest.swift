import CoreSupport
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// A checked `subscribe` with `stream`.
public struct StreamRequest: Codable {
    public let stream: String
    public private(set) var server: String?
    public private(set) var consumer: String?
    var from = Moment.now
    var since: Cursor?
    /// The first Unix millisecond that is not wanted.
    private(set) var until: Int?
    private(set) var items: [ExactString]?
    private(set) var fields: [ExactString]?
    private(set) var wantsPresence: Bool?
    private(set) var options = SubscriptionOptions()

    public init(reading keys: inout OptionReader, now: Int) throws(ProxyError) {
        stream = try keys.requiredString("stream")
        server = try keys.string("server")
        consumer = try Consumer.name(in: &keys)
        (from, since) = try Self.readStart(&keys, now: now)
        until = try Moment.read("until", from: &keys, now: now).map {
            if case .time(let time) = $0 { time } else { now + 1 }
        }
        if case .time(let start) = from, let until, until < start { throw keys.error("until", "is before \"from\"") }
        (items, fields) = (try Self.names("items", in: &keys), try Self.names("fields", in: &keys))
        wantsPresence = try keys.bool("presence")
        options.names = try keys.strings("names", as: { ExactString($0) }).flatMap { $0.isEmpty ? nil : Set($0) }
        options.isChangedOnly = try keys.bool("changedOnly") ?? false
        try keys.finish()
    }

    public static func readStart(_ keys: inout OptionReader, now: Int) throws(ProxyError) -> (
        from: Moment, since: Cursor?
    ) {
        let from = try Moment.read("from", from: &keys, now: now) ?? .now
        if case .time(let time) = from, time > now + 1000 { throw keys.error("from", "is in the future") }
        return (from, try cursor("since", in: &keys))
    }

    public static func cursor(_ key: String, in keys: inout OptionReader) throws(ProxyError) -> Cursor? {
        try keys.read(key, as: "the \"cursor\" of an event that was read with \"stream\"") {
            $0.string.flatMap(Cursor.init).flatMap { StoredStream.isOfSomeStream($0) ? $0 : nil }
        }
    }

    public var footprint: Int {
        ((items ?? []) + (fields ?? []) + (options.names ?? [])).reduce(2000) { $0 + $1.text.footprint }
    }

    private static func names(_ key: String, in keys: inout OptionReader) throws(ProxyError) -> [ExactString]? {
        let names = try keys.strings(key, as: { ExactString($0) })
        guard names?.isEmpty != true else { throw keys.error(key, "must not be empty") }
        return names?.withoutRepeats
    }
}

/// The items and fields that a reader gets, as positions in its stream's layout.
struct Selection: Equatable {
    let items: [Int]
    let fields: [Int]
    /// No longer configured, though their events may be yet to be read.
    var formerItems: [Int] = []

    init(items: [ExactString]?, fields: [ExactString]?, in stream: StoredStream) throws(ProxyError) {
        func positions(of wanted: [ExactString]?, among names: StreamLayout.Names, _ kind: String) throws(ProxyError)
            -> [Int]
        {
            try wanted?.map { name throws(ProxyError) in
                if let position = names.position(of: name.text) { return position }
                let advice = kind == "field" ? "; " + Suggestion.advice(for: name.text, among: names.shownNames) : ""
                throw ProxyError(
                    .badRequest, "the stream \(stream.name.quoted) has no \(kind) \(name.text.quoted)\(advice)")
            } ?? names.shown
        }
        self.items = try positions(of: items, among: stream.layout.items, "item")
        self.fields = try positions(of: fields, among: stream.layout.fields, "field")
    }
}
