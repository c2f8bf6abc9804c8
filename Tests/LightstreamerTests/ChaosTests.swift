import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Lightstreamer

/// Seeded runs of lines, faults and requests in any order. Whatever comes, nothing traps, no timer spins, every
/// operation is answered once, every feed is released, and no link is left open.
final class ChaosTests: XCTestCase {
    private static let lines = [
        "CONOK,S1,#,#,*", "CONOK,S1,50000,5000,node", "CONERR,#,x", "END,#,x", "ERROR,#,x", "LOOP,#", "LOOP,0",
        "PROG,#",
        "SYNC,#", "WSOK", "REQOK,#", "REQOK,#", "REQERR,#,#,x", "SUBOK,#,1,2", "SUBOK,#,#,#", "SUBCMD,#,1,2,#,#",
        "CONF,#,#,filtered", "U,#,1,a|b", "U,#,#,^#", "U,#,1,^Tb|^P[]", "EOS,#,1", "CS,#,#", "OV,#,1,#", "UNSUB,#",
        "MSGDONE,rtproxy_1,#", "MSGFAIL,rtproxy_1,#,39,#", "MSGFAIL,*,#,#,x", "MPNREG,D#,A", "MPNOK,#,P", "MPNDEL,P",
        "U,#,1,SUB-P|ADD", "CLIENTIP,#", "CONS,#",
    ]
    private static let numbers = ["0", "1", "1", "2", "2", "3", "4", "5", "20", "65", "-1", "281474976710656"]
    private static let operations: [(String, JSONObject)] = [
        ("send", ["data": "x"]), ("send", ["data": "x", "queue": true]),
        ("send", ["data": "x", "fireAndForget": true]),
        ("ping", [:]), ("mpn.register", ["platform": "Apple", "appId": "a", "deviceToken": "t"]), ("mpn.list", [:]),
        ("mpn.subscribe", ["items": ["i"], "fields": ["f"], "notificationFormat": "{}"]),
        ("set", ["name": "reverseHeartbeatInterval", "value": 1]), ("set", ["name": "forcedTransport"]),
        ("set", ["name": "forcedTransport", "value": "HTTP"]),
        ("set", ["name": "forcedTransport", "value": "WS-POLLING"]),
    ]

    private final class Run {
        let dialogue: Dialogue
        var random: SeededRandom
        var operations: [OperationID] = []
        var feeds: [Int] = []
        var released: [FeedID] = []
        var lastFeed = 0
        var accepted: Set<LinkID> = []
        var over: Set<LinkID> = []

        init(seed: UInt64) throws {
            dialogue = try Dialogue(["maxSubscriptions": 4], seed: seed)
            random = SeededRandom(seed: seed)
        }

        var openLinks: [LinkID] {
            Set(dialogue.context.opened.map(\.link)).subtracting(over).subtracting(dialogue.context.closed).sorted()
        }

        func pick<Element>(_ choices: [Element]) -> Element { choices[Int.random(in: choices.indices, using: &random)] }

        func actAsServer() {
            guard !openLinks.isEmpty else { return dialogue.upstream.connect() }
            let link = pick(openLinks)
            if pick(Array(0..<25)) == 0 {
                over.insert(link)
                let ends: [LinkEvent] = [.ended(closeCode: 1011), .failed(LinkFailure(.broken, "cut"))]
                dialogue.upstream.link(link, reported: pick(ends))
            } else if accepted.insert(link).inserted {
                dialogue.upstream.link(link, reported: .opened(HTTPResponseHead(status: 200)))
                dialogue.upstream.link(link, receivedText: "WSOK\r\nCONOK,S1,50000,5000,*\r\n")
            } else {
                let line = pick(ChaosTests.lines).map { $0 == "#" ? pick(ChaosTests.numbers) : String($0) }
                dialogue.upstream.link(link, receivedText: line.joined() + "\r\n")
            }
        }

        func releaseFeed() {
            guard !feeds.isEmpty else { return }
            released.append(FeedID(feeds.removeFirst()))
            dialogue.upstream.unsubscribe(released[released.count - 1])
        }

        func step() {
            switch pick(Array(0..<20)) {
            case 0: dialogue.advance(pick([0.1, 1, 5, 40]))
            case 1:
                lastFeed += 1
                feeds.append(lastFeed)
                dialogue.subscribe(lastFeed, pick(SubscriptionMode.allCases))
            case 2: releaseFeed()
            case 3, 4:
                let (name, arguments) = pick(ChaosTests.operations)
                if let id = try? dialogue.perform(name, arguments, client: pick([1, 2])) { operations.append(id) }
            default: actAsServer()
            }
        }
    }

    func testNothingIsLeftOpenWhateverHappens() throws {
        for seed in 1...(UInt64(ProcessInfo.processInfo.environment["LIGHTSTREAMER_SEEDS"] ?? "") ?? 40) {
            let run = try Run(seed: seed)
            for _ in 1...300 {
                run.step()
                // Those that the server revived have no items.
                let asked = run.dialogue.upstream.subscriptions.byID.values.count {
                    $0.state.request.items != .list([])
                }
                XCTAssertLessThanOrEqual(asked, 4, "seed \(seed)")
            }
            while !run.feeds.isEmpty { run.releaseFeed() }
            run.dialogue.upstream.disconnect()
            run.dialogue.advance(2)
            let released = run.dialogue.output().compactMap {
                if case .event(let feed, .released) = $0 { feed } else { nil }
            }
            XCTAssertEqual(released.sorted(), run.released, "seed \(seed)")
            XCTAssert(run.operations.allSatisfy { run.dialogue.reply($0) != nil }, "seed \(seed)")
            XCTAssertEqual(run.openLinks, [], "seed \(seed)")
            XCTAssertNil(run.dialogue.upstream.deadline, "seed \(seed)")
        }
    }
}
