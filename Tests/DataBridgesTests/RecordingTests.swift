import Codecs
import Foundation
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

/// Does what the recorded applications did, and compares our bytes with those of the vendor's library.
final class RecordingTests: XCTestCase {
    /// Plays a transcript. Each `db` event of the library is provoked through the upstream's own operations.
    private final class Player {
        let rig: Rig
        private(set) var comparedKinds: Set<Int> = []
        private let lines: [JSON]
        private let prefix: Int
        /// The library draws its ids at random, and we count.
        private var ourSids: [String: String] = [:]
        private var feeds: [String: Int] = [:]
        private var socket = LinkID(0)

        init(revision: Int, name: String) throws {
            let folder = URL(fileURLWithPath: #filePath).deletingLastPathComponent().deletingLastPathComponent()
            let file = folder.appendingPathComponent("Recordings/databridges/eio\(revision)-client-\(name).jsonl")
            lines = try String(contentsOf: file, encoding: .utf8).split(separator: "\n").map {
                try JSONReader.parse(String($0))
            }
            prefix = revision == 3 ? 1 : 0
            rig = try Rig([
                "engineIO": JSON(revision), "appKey": .string(name), "sysid": .string(name), "maxSendRate": 1000,
            ])
        }

        func play(events count: Int) throws {
            rig.upstream.connect()
            rig.ask("register", ["function": "status"])
            rig.ask("register", ["function": "fail"])
            try compareAuthentication()
            var left = count
            for (index, line) in lines.enumerated().dropFirst(3) where left > 0 {
                if line["from"] == "router" {
                    deliver(line)
                } else if let text = line["text"]?.string, text.hasPrefix("451-") {
                    try compare(header: text, attachment: bytes(of: lines[index + 1]))
                    left -= 1
                }
            }
            XCTAssertEqual(left, 0)
        }

        private func compareAuthentication() throws {
            guard case .http(let request) = rig.context.opened[0].request else { return XCTFail("no HTTP call") }
            let recorded = try XCTUnwrap(lines[0]["headers"]?.object).members.filter { $0.key != "User-Agent" }
            XCTAssertEqual(request.headers, recorded.map { HTTPHeader($0.key, $0.value.string ?? "") })
            XCTAssertEqual(request.body, lines[0]["body"]?.string.map { Array($0.utf8) })
            rig.answer(try XCTUnwrap(lines[1]["body"]?.string))
            guard case .webSocket(let upgrade) = rig.context.opened[1].request else { return XCTFail("no WebSocket") }
            func terms(_ url: String) -> Set<Substring> {
                Set(
                    url.split { "?&".contains($0) }.filter { term in
                        !["t=", "libtype=", "cf="].contains(where: term.hasPrefix)
                    })
            }
            XCTAssertEqual(terms(upgrade.url), terms("ws://127.0.0.1:7001" + (lines[2]["upgrade"]?.string ?? "")))
            socket = rig.lastLink
            rig.upstream.link(socket, reported: .opened(HTTPResponseHead(status: 101)))
        }

        private func deliver(_ line: JSON) {
            if let text = line["text"]?.string { return rig.upstream.link(socket, receivedText: withOurSids(text)) }
            let attachment = bytes(of: line)
            rig.upstream.link(socket, received: attachment.span, as: .binary)
            rig.pass(0.2)
        }

        private func compare(header: String, attachment: [UInt8]) throws {
            let text = Array(header.utf8.dropFirst(4))
            let arguments = try XCTUnwrap(JSONReader.parse(text).array)
            let arrival = try XCTUnwrap(JSONReader.read(text.span) { $0.elements.flatMap(Arrival.init) })
            attachment.dropFirst(prefix).withUnsafeBufferPointer { arrival.attach($0, number: 0) }
            let theirs = arrival.message
            rig.context.sent.removeAll { $0.kind == .text && !$0.text.hasPrefix("451-") }
            // The probes at a session's start and behind a presence channel's join are ours alone.
            if rig.context.sent.first?.text.contains("rttping") == true { rig.context.sent.removeFirst(2) }
            if rig.context.sent.isEmpty { provoke(theirs) }
            rig.pass(0.01)
            guard rig.context.sent.count >= 2 else { return XCTFail("nothing was sent for \(header)") }
            let (ourHeader, ourAttachment) = (rig.context.sent.removeFirst(), rig.context.sent.removeFirst())
            let ours = try XCTUnwrap(JSONReader.parse(String(ourHeader.text.dropFirst(4))).array)
            if let sid = theirs.sid { ourSids[sid] = ourSids[sid] ?? ours[4].string }
            // The library's clock runs in seconds, which is its fault.
            var expected = withOurSids(header)
            if theirs.subject == "rttping" {
                expected = expected.replacingOccurrences(of: arguments[10].text, with: ours[10].text)
            }
            if theirs.subject == "rttpong" {
                expected = expected.replacingOccurrences(of: arguments[11].text, with: ours[11].text)
            }
            XCTAssertEqual(ourHeader.text, expected)
            XCTAssertEqual(ourAttachment.kind, .binary)
            if theirs.rsub == "EXP" {
                XCTAssertEqual(
                    try JSONReader.parse(Array(ourAttachment.bytes.dropFirst(prefix))),
                    try JSONReader.parse(theirs.payload))
            } else {
                XCTAssertEqual(ourAttachment.bytes, attachment, header)
            }
            comparedKinds.insert(theirs.kind.rawValue)
        }

        private func provoke(_ message: Message) {
            let call = rig.clientEvents("call").last?["call"] ?? .null
            let (name, data) = (message.fence ?? "", JSON(message.text))
            switch message.kind {
            case .subscribe:
                feeds[name] = feeds.count + 1
                rig.subscribe(name, feed: feeds.count)
            case .leave: rig.upstream.unsubscribe(FeedID(feeds[name] ?? 0))
            case .connect: rig.ask("send", ["channel": JSON(name), "name": "tick", "data": "héllo", "seqno": 7])
            case .publish: rig.ask("send", ["channel": JSON(name), "name": JSON(message.subject), "data": data])
            case .rpcConnect: rig.ask("call", ["target": JSON(name), "function": "count", "data": "3"])
            case .rpcCall: rig.ask("call", ["target": JSON(name), "function": JSON(message.subject), "data": data])
            case .functionReply where message.rsub == "EXP":
                rig.ask("respond", ["call": call, "exception": ["code": "E7", "message": "not now"]])
            case .functionReply:
                rig.ask("respond", ["call": call, "data": data, "more": JSON(message.isLast != true), "track": true])
            case .functionQueue: rig.ask("resetqueue")
            default: rig.ask("ping")
            }
        }

        private func withOurSids(_ text: String) -> String {
            ourSids.reduce(text) { $0.replacingOccurrences(of: "\"\($1.key)\",", with: "\"\($1.value)\",") }
        }

        private func bytes(of line: JSON) -> [UInt8] {
            let digits = Array(line["binary"]?.string ?? "")
            return stride(from: 0, to: digits.count, by: 2).compactMap { UInt8(String(digits[$0...$0 + 1]), radix: 16) }
        }
    }

    func testAliceSubscribesCallsAndAnswers() throws {
        for revision in [3, 4] {
            let player = try Player(revision: revision, name: "alice")
            try player.play(events: 12)
            XCTAssertEqual(player.comparedKinds, [0, 11, 16, 46, 50, 53, 54])
            XCTAssertEqual(
                player.rig.feedSummary(),
                ["confirmed", "message", "message", "message", "confirmed", "present bob", "message", "leave bob"])
            XCTAssertEqual(player.rig.clientEvents("tracker").map { $0["code"] }, ["RE_12616"])
        }
    }

    /// The rest of this transcript uses a token that is wrong on purpose, and shows the library's own faults.
    func testBobSendsWithoutListeningAndLeaves() throws {
        for revision in [3, 4] {
            let player = try Player(revision: revision, name: "bob")
            try player.play(events: 6)
            XCTAssertEqual(player.comparedKinds, [0, 11, 12, 13, 16])
        }
    }
}
