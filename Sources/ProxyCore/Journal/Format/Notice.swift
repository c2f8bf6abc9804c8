import Codecs
import ProxyProtocol
import Sharing
import Subscriptions
import UpstreamAPI

/// An event other than an update or a message, as it is stored. These are rare, so they are JSON.
struct Notice {
    var event: SubscriptionEvent
    let time: Int

    init(_ event: SubscriptionEvent, time: Int) { (self.event, self.time) = (event, time) }

    init?(_ record: Record) {
        var body = record.body
        time = body.number()
        guard let text = body.value(),
            let json = try? JSONReader.parse(Array(text), maxDepth: JSONReader.deepestNesting),
            let event = Self.event(from: json)
        else { return nil }
        self.event = event
    }

    var record: [UInt8] {
        RecordWriter.record(.notice) { out in
            out.put(time)
            JSON.object(members).bytes.withUnsafeBufferPointer { out.put($0) }
        }
    }

    /// The item that it is about, if only one.
    var item: String? {
        switch event {
        case .gap(let gap, _): gap.item
        case .snapshotEnd(let item), .snapshotClear(let item, isChannel: false), .rowFailed(let item, _, _): item
        default: nil
        }
    }

    private var members: JSONObject {
        switch event {
        case .status(let status):
            [
                "is": "status", "state": .string(status.state.rawValue), "error": status.error?.json ?? .null,
                "quiet": .bool(status.isQuiet), "filtered": .bool(status.isFiltered),
                "frequency": status.frequency.map { JSON($0) } ?? .null,
            ]
        case .gap(let gap, _):
            [
                "is": "gap", "reason": .string(gap.reason.rawValue), "lost": gap.lost.map { JSON($0) } ?? .null,
                "item": JSON(gap.item), "key": JSON(gap.key),
            ]
        case .snapshotEnd(let item): ["is": "end", "item": .string(item)]
        case .snapshotClear(let item, let isChannel):
            ["is": "clear", "item": .string(item), "channel": .bool(isChannel)]
        case .rowFailed(let item, let key, let error):
            ["is": "row-error", "item": .string(item), "key": .string(key.text), "error": error.json]
        case .presence(let change, let channel, _, let isSnapshot):
            [
                "is": "presence", "item": .string(channel), "action": .string(change.action.rawValue),
                "key": .string(change.key.text), "member": .string(change.member), "body": .object(change.body),
                "snapshot": .bool(isSnapshot),
            ]
        case .message, .journaled, .end: [:]
        }
    }

    private static func event(from json: JSON) -> SubscriptionEvent? {
        func text(_ key: String) -> String { json[key]?.string ?? "" }
        let error = json["error"].map(ProxyError.init)
        switch text("is") {
        case "status":
            var status = SubscriptionStatus(SubscriptionState(rawValue: text("state")) ?? .stale, error: error)
            (status.isQuiet, status.isFiltered) = (json["quiet"]?.bool == true, json["filtered"]?.bool == true)
            status.frequency = json["frequency"]?.double
            return .status(status)
        case "gap":
            let reason = GapReason(rawValue: text("reason")) ?? .upstream
            return .gap(
                Gap(reason: reason, lost: json["lost"]?.int, item: json["item"]?.string, key: json["key"]?.string))
        case "end": return .snapshotEnd(item: text("item"))
        case "clear": return .snapshotClear(item: text("item"), isChannel: json["channel"]?.bool == true)
        case "row-error": return error.map { .rowFailed(item: text("item"), key: ExactString(text("key")), $0) }
        case "presence":
            let change = PresenceChange(
                action: PresenceAction(rawValue: text("action")) ?? .present, key: ExactString(text("key")),
                member: text("member"), body: json["body"]?.object ?? [:])
            return .presence(change, channel: text("item"), time: 0, isSnapshot: json["snapshot"]?.bool == true)
        default: return nil
        }
    }

    /// With its time in it, where the event has one of its own.
    var timedEvent: SubscriptionEvent {
        guard case .presence(let change, let channel, _, let isSnapshot) = event else { return event }
        return .presence(change, channel: channel, time: time, isSnapshot: isSnapshot)
    }
}
