import Apps
import CoreSupport
import ProxyProtocol
import Subscriptions
import UpstreamAPI

/// What operators see of the journal, its streams and their consumers.
public struct JournalReport {
    private let journal: Journal
    /// Nil sees everything.
    private let app: App?

    public init(of journal: Journal, for app: App?) { (self.journal, self.app) = (journal, app) }

    public var health: JSON {
        let isOn = journal.disk.hasFile || !journal.recorders.isEmpty
        let state = journal.trouble != nil ? "failing" : journal.isOpening ? "opening" : isOn ? "ok" : "off"
        let error = journal.trouble.map { error in app.map { journal.readers.wording(of: error, for: $0) } ?? error }
        let members: JSONObject = ["state": .string(state), "error": error?.json ?? .null]
        guard app?.isAdministrator != false else { return .object(members) }
        return .object(
            members + ["directory": JSON(journal.disk.device?.folder), "setAside": JSON(journal.disk.setAside)])
    }

    public var streams: JSONObject {
        ["journal": health, "streams": .array(visibleStreams.map { .object(describe($0)) })]
    }

    public func consumers(of stream: String?) throws(ProxyError) -> JSONObject {
        if let stream, let app { _ = try journal.readers.stream(named: stream, for: app) }
        return [
            "consumers": .array(
                visibleConsumers.filter { stream ?? $1.name == $1.name }.map { .object(describe($0, of: $1)) })
        ]
    }

    public var metrics: [MetricFamily] {
        guard journal.disk.hasFile || !journal.recorders.isEmpty || journal.trouble != nil else { return [] }
        let (streams, consumers) = (visibleStreams, visibleConsumers)
        func perStream(_ name: String, _ type: String, _ help: String, _ value: (StoredStream) -> Int) -> MetricFamily {
            MetricFamily(
                "stream_" + name, type, help, streams.map { (MetricFamily.label("stream", $0.name), value($0)) })
        }
        func perConsumer(_ name: String, _ help: String, _ value: (Consumer, StoredStream) -> Int?) -> MetricFamily {
            let samples = consumers.compactMap { consumer, stream in
                value(consumer, stream).map {
                    (
                        MetricFamily.label("stream", stream.name) + "," + MetricFamily.label("consumer", consumer.name),
                        $0
                    )
                }
            }
            return MetricFamily("consumer_" + name, "gauge", help, samples)
        }
        return [
            MetricFamily(
                "journal_up", "gauge", "Whether the journal's disk works.", [("", journal.trouble == nil ? 1 : 0)]),
            perStream("up", "gauge", "Whether the stream's subscription is live.") {
                journal.recorder(of: $0)?.status.state == .live ? 1 : 0
            },
            perStream("events", "gauge", "Events on disk.", Self.eventCount),
            perStream("bytes", "gauge", "Disk counted against keepSize.", \.size),
            perStream("unwritten_bytes", "gauge", "Events that wait for the disk.") { $0.writer?.unwritten ?? 0 },
            perStream("events_lost", "counter", "Events that the disk has cost.") {
                journal.recorder(of: $0)?.lost ?? 0
            },
            perConsumer("lag", "Events that the consumer has yet to acknowledge.") { $0.lag(in: $1) },
            perConsumer("connected", "Whether the consumer has a connection.") { consumer, _ in
                consumer.reader == nil ? 0 : 1
            },
        ]
    }

    private var visibleStreams: [StoredStream] {
        journal.catalog.all.filter { stream in app.map { journal.readers.mayRead(stream, $0) } ?? true }
            .sorted { ExactString($0.name) < ExactString($1.name) }
    }

    /// A token never administers, so the status page could otherwise show no lag but its own.
    private var visibleConsumers: [(Consumer, StoredStream)] {
        let watched = app?.state.peer.user.tokenName == nil ? [] : Set(visibleStreams.map(\.name))
        return journal.consumers.all.filter { isOwn($0) || watched.contains($0.stream) }
            .compactMap { consumer in journal.catalog[consumer.stream].map { (consumer, $0) } }
    }

    private func isOwn(_ consumer: Consumer) -> Bool {
        app.map { $0.isAdministrator || $0.state.peer.user == consumer.user } ?? true
    }

    private static func eventCount(of stream: StoredStream) -> Int {
        max(stream.committed.position.number - stream.oldest.start.position.number, 0)
    }

    private func describe(_ stream: StoredStream) -> JSONObject {
        let (layout, recorder, events) = (stream.layout, journal.recorder(of: stream), Self.eventCount(of: stream))
        var members: JSONObject = [
            "name": .string(stream.name), "server": .string(layout.server), "configured": .bool(recorder != nil),
        ]
        if let mode = layout.subject.mode {
            let former = journal.readers.formerItems(of: stream, for: app).map { layout.items.all[$0].text }
            members =
                members + [
                    "mode": .string(mode.rawValue), "items": JSON(layout.items.shownNames),
                    "fields": JSON(layout.fields.shownNames), "formerItems": JSON(former),
                ]
        } else {
            members = members + ["channel": JSON(layout.subject.channel?.text), "presence": .bool(layout.hasPresence)]
        }
        let counts: [(String, Int?)] = [
            ("events", events), ("size", stream.size),
            ("oldest", events > 0 ? min(stream.oldest.startedAt, stream.committed.time) : nil),
            ("newest", events > 0 ? stream.committed.time : nil), ("keepSize", recorder?.settings.keepSize),
            ("unwritten", stream.writer?.unwritten ?? 0), ("lost", recorder?.lost ?? 0),
            ("consumers", journal.consumers.all.count { $0.stream == stream.name }),
        ]
        return members + [
            "state": .string((recorder?.status.state ?? .stale).rawValue),
            "error": recorder?.status.error?.json ?? .null,
            "keepFor": recorder.map { JSON(seconds: $0.settings.keepFor) } ?? .null,
        ] + JSONObject(counts.map { ($0, Self.json($1)) })
    }

    private func describe(_ consumer: Consumer, of stream: StoredStream) -> JSONObject {
        let names: JSONObject = ["name": .string(consumer.name), "stream": .string(stream.name)]
        return names + (isOwn(consumer) ? consumer.user.members : ["uid": .null]) + [
            "client": Self.json(consumer.reader?.app.id.number), "cursor": JSON(consumer.cursor?.description),
            "lag": Self.json(consumer.lag(in: stream)), "ackedAt": Self.json(consumer.ackedAt),
            "expired": .bool(consumer.hasExpired(in: stream)),
        ]
    }

    private static func json(_ number: Int?) -> JSON { number.map { JSON($0) } ?? .null }
}
