import Delivery
import ProxyProtocol
import Sharing
import Subscriptions

/// A second wire format, of a few words and a semicolon for each event. It counts the updates that it encodes.
final class WordEncoder: EventEncoder, ViewEncoder {
    private final class Rows: RowEncoder {
        let (owner, map): (WordEncoder, [Int])

        init(_ owner: WordEncoder, map: [Int]) { (self.owner, self.map) = (owner, map) }

        func bytes(of update: Update, of item: String) -> [UInt8] {
            owner.encodedUpdates += 1
            return owner.event((update.isSnapshot ? ["snapshot"] : []) + map.map { update.row.text($0) ?? "-" })
        }

        func encode(_ update: Update, of item: String, into writer: inout ChunkWriter) -> Line {
            let bytes = bytes(of: update, of: item)
            return writer.write(bytes.span)
        }
    }

    private(set) var encodedUpdates = 0
    private let end = UInt8(ascii: ";")

    private func event(_ words: [String]) -> [UInt8] { Array(words.joined(separator: " ").utf8) + [end] }

    func encode(_ members: JSONObject) -> [UInt8] {
        event(["event", "server", "state"].compactMap { members[$0]?.string })
    }

    func encode(_ event: SubscriptionEvent, sub: Int) -> [UInt8] {
        let words =
            switch event {
            case .status(let status): [status.isQuiet ? "quiet" : status.error?.code.rawValue ?? status.state.rawValue]
            case .gap(let gap, _): ["gap", gap.reason.rawValue] + (gap.lost.map { [String($0)] } ?? [])
            case .journaled, .end: ["journaled"]
            case .snapshotEnd: ["end"]
            case .snapshotClear: ["clear"]
            case .rowFailed(_, let key, _): ["failed", key.text]
            case .message(let message, _, let isRewound): (isRewound ? ["rewound"] : []) + [message.name ?? "-"]
            case .presence(let change, _, _, _): [change.action.rawValue, change.member]
            }
        return self.event(words)
    }

    func insertion(of cursor: Cursor, into event: [UInt8]) -> (offset: Int, bytes: [UInt8]) { (0, []) }
    func updateEncoder(sub: Int, for key: View.Key) -> any ViewEncoder { self }
    func encoder(forItem item: String, map: [Int]) -> ItemEncoder {
        ItemEncoder(item: item, rows: Rows(self, map: map))
    }

    func endsWithWholeEvent(_ bytes: UnsafeBufferPointer<UInt8>) -> Bool { bytes.last == end }
    func lengthOfFirstEvent(in bytes: UnsafeBufferPointer<UInt8>) -> Int { bytes.prefix { $0 != end }.count + 1 }
    func countEvents(in bytes: UnsafeBufferPointer<UInt8>) -> Int { bytes.count { $0 == end } }
}
