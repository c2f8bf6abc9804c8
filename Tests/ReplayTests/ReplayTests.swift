import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Replay

final class ReplayTests: XCTestCase {
    private static let prices = """
        {"format":"rtproxy-recording","version":1,"mode":"MERGE","items":["a","b"],"fields":["bid","ask"]}
        {"at":0,"event":"subscription","state":"live"}
        {"at":0,"event":"update","item":"a","snapshot":true,"fields":{"bid":"1","ask":null}}
        {"at":1000,"event":"update","item":"a","snapshot":false,"fields":{"bid":"2"}}
        {"at":3000,"event":"update","item":"a","snapshot":false,"fields":{"bid":"3","ask":"4"}}

        """
    private static let portfolio = """
        {"format":"rtproxy-recording","version":1,"mode":"COMMAND","items":["a"],"fields":["qty"]}
        {"at":0,"event":"update","item":"a","snapshot":true,"key":"x","command":"ADD","fields":{"qty":"1"}}
        {"at":10,"event":"update","item":"a","key":"y","command":"ADD","fields":{"qty":"2"}}
        {"at":20,"event":"update","item":"a","key":"y","command":"UPDATE","fields":{"qty":"3"}}
        {"at":30,"event":"update","item":"a","key":"x","command":"DELETE","fields":{"qty":null}}

        """

    private let context = FakeContext()

    private func play(_ text: String, speed: Double = 1, loops: Bool = false) throws -> ReplayUpstream {
        try ReplayUpstream.playing([text], ["speed": JSON(speed), "loop": .bool(loops)], in: context)
    }

    private func table(_ fields: [ExactString], item: ExactString = "a", _ mode: SubscriptionMode = .merge)
        -> TableRequest
    {
        TableRequest(mode: mode, items: .list([item]), fields: .list(fields))
    }

    private func updates() -> [[String?]] { context.takeUpdates() }

    func testEventsComeAtTheRecordedPaceDividedByTheSpeed() throws {
        let replay = try play(Self.prices, speed: 2)
        context.advance(by: .seconds(60), waking: replay)
        replay.subscribe(FeedID(1), to: table(["ask", "bid"]))
        XCTAssertEqual(updates(), [[nil, "1"]])
        context.advance(by: .milliseconds(499), waking: replay)
        XCTAssertEqual(updates(), [])
        context.advance(by: .milliseconds(1), waking: replay)
        XCTAssertEqual(updates(), [[nil, "2"]])
        context.advance(by: .seconds(1), waking: replay)
        XCTAssertEqual(updates(), [["4", "3"]])
    }

    func testTheEndIsStaleAndTheNextFirstSubscriberStartsAgain() throws {
        let replay = try play(Self.prices)
        replay.subscribe(FeedID(1), to: table(["bid"]))
        context.advance(by: .seconds(10), waking: replay)
        XCTAssertEqual(updates(), [["1"], ["2"], ["3"]])
        XCTAssertEqual(context.status, UpstreamStatus(.connected, detail: "finished", isStalled: true))
        XCTAssertNil(replay.deadline)
        replay.unsubscribe(FeedID(1))
        replay.subscribe(FeedID(2), to: table(["bid"]))
        XCTAssertTrue(context.status.isFlowing)
        XCTAssertEqual(updates(), [["1"]])
    }

    func testAFileCutAtAnyBytePlaysItsWholeLines() throws {
        let bytes = Array(Self.prices.utf8)
        let ends = bytes.indices.filter { bytes[$0] == UInt8(ascii: "\n") }
        for length in ends[0]...bytes.count {
            let replay = try play(String(decoding: bytes[..<length], as: UTF8.self))
            replay.subscribe(FeedID(1), to: table(["bid"]))
            context.advance(by: .seconds(10), waking: replay)
            let expected = ends.dropFirst(2).count { $0 <= length }
            XCTAssertEqual(context.take(\.feedOutput).count, 1 + expected, "cut at \(length)")
        }
    }

    func testRecordedGapsDamagedLinesAndStaleSpellsArePassedOn() throws {
        let trouble = """
            {"at":3100,"event":"gap","lost":7,"reason":"slow"}
            {"at":31
            {"at":3200,"event":"subscription","state":"stale"}
            {"at":9000,"event":"subscription","state":"live"}

            """
        let replay = try play(Self.prices + trouble)
        replay.subscribe(FeedID(1), to: table(["bid"]))
        context.advance(by: .seconds(4), waking: replay)
        let gaps: [FeedEvent] = [.gap(.upstream, lost: 7, item: nil), .gap(.upstream, lost: nil, item: nil)]
        XCTAssertEqual(context.feedOutput.suffix(2), gaps.map { .event(FeedID(1), $0) })
        XCTAssertFalse(context.status.isFlowing)
        context.advance(by: .seconds(5), waking: replay)
        XCTAssertTrue(context.status.isFlowing)
    }

    func testALateFeedGetsTheTableAsItStandsAndALoopClearsIt() throws {
        let replay = try play(Self.portfolio, loops: true)
        replay.subscribe(FeedID(1), to: table(["key", "command"], .command))
        context.advance(by: .milliseconds(30), waking: replay)
        XCTAssertEqual(updates(), [["x", "ADD"], ["y", "ADD"], ["y", "UPDATE"], ["x", "DELETE"]])
        replay.subscribe(FeedID(2), to: table(["key", "command", "qty"], .command))
        XCTAssertEqual(updates(), [["y", "ADD", "3"]])
        replay.unsubscribe(FeedID(2))
        context.feedOutput = []
        context.advance(by: .seconds(1), waking: replay)
        XCTAssertEqual(context.feedOutput.first, .event(FeedID(1), .snapshotCleared(item: 0)))
        XCTAssertEqual(updates(), [["x", "ADD"]])
    }

    func testAVeryFastLoopLeavesTheDaemonTime() throws {
        let line = #"{"at":1,"event":"update","item":"a","fields":{"bid":"9"}}"# + "\n"
        let replay = try play(Self.prices + String(repeating: line, count: 1200), speed: 1e9, loops: true)
        replay.subscribe(FeedID(1), to: table(["bid"]))
        context.advance(by: .microseconds(10), waking: replay)
        XCTAssertLessThan(updates().count, 600)
        context.advance(by: .milliseconds(15), waking: replay)
        XCTAssertGreaterThan(updates().count, 1200)
    }

    func testWhatWasNotRecordedIsRefusedWithAHint() throws {
        let replay = try play(Self.prices)
        let requests: [(TableRequest?, String)] = [
            (table(["bdi"]), #"no field "bdi"; did you mean "bid"?"#),
            (table(["bid"], item: "gold"), #"no item "gold""#),
            (table(["bid"], .distinct), "MERGE"), (nil, "no channel"),
        ]
        for (request, hint) in requests {
            if let request {
                replay.subscribe(FeedID(1), to: request)
            } else {
                replay.subscribe(FeedID(1), to: ChannelRequest(name: "a"))
            }
            guard case .event(_, .refused(let error))? = context.take(\.feedOutput).last else { return XCTFail(hint) }
            XCTAssertTrue(error.message.contains(hint), error.message)
        }
    }

    func testEachUnusableLineIsNamedWithItsCause() throws {
        let channel = #"{"format":"rtproxy-recording","version":1,"channel":"c"}"# + "\n"
        let cases = [
            (Self.prices, #"{"event":"update","item":"A","fields":{}}"#, #"item "A" is not in the first line"#),
            (Self.prices, #"{"event":"update","item":"a","fields":{"bdi":"1"}}"#, #"did you mean "bid"?"#),
            (Self.prices, #"{"event":"update","item":"a","Fields":{}}"#, #"needs "fields""#),
            (Self.prices, #"{"event":"update","item":"a","fields":{},"snapshot":"true"}"#, "true or false"),
            (Self.prices, #"{"at":"5s","event":"gap"}"#, "milliseconds"),
            (Self.prices, #"{"AT":5,"event":"gap"}"#, #"write it as "at""#),
            (Self.prices, #"{"event":"gap","lost":"3"}"#, "a count"),
            (Self.prices, #"{"event":"subscription","state":"down"}"#, "one of: pending"),
            (Self.prices, #"{"event":"message","data":1}"#, "is of items"),
            (Self.prices, #"{"Event":"update"}"#, #""event" must be"#), (Self.prices, "[1]", "not a JSON object"),
            (Self.portfolio, #"{"event":"update","item":"a","key":"x","command":"drop","fields":{}}"#, "or DELETE"),
            (Self.portfolio, #"{"event":"update","item":"a","command":"ADD","fields":{}}"#, #"needs "key""#),
            (channel, #"{"event":"update","item":"a","fields":{}}"#, "is of a channel"),
            (channel, #"{"event":"message","name":"n"}"#, #"needs "data""#),
            (channel, #"{"event":"presence","member":"m","action":"join"}"#, "one of: present"),
        ]
        for (sound, line, cause) in cases {
            var complaints: [String] = []
            _ = try ReplaySettings.of([sound + line + "\n"]) { complaints.append($0) }
            let place = "line \(sound.split(separator: "\n").count + 1): "
            XCTAssertTrue(complaints.count == 1 && complaints[0].contains(place), "\(line): \(complaints)")
            XCTAssertTrue(complaints.joined().contains(cause), "\(complaints)")
        }
    }

    func testARecordedClearOfAChannelEmptiesItsMembers() throws {
        let replay = try play(
            """
            {"format":"rtproxy-recording","version":1,"channel":"c"}
            {"at":1,"event":"presence","action":"enter","member":"m"}
            {"at":2,"event":"snapshot-clear","item":"c","channel":"c"}

            """)
        replay.subscribe(FeedID(1), to: ChannelRequest(name: "c"))
        context.advance(by: .milliseconds(2), waking: replay)
        guard case .event(_, .presence(let change))? = context.feedOutput.last else { return XCTFail("no presence") }
        XCTAssertEqual(change.action, .leave)
    }

    func testStatesAndActionsTakeAnyLetterCase() throws {
        let replay = try play(
            """
            {"format":"rtproxy-recording","version":1,"channel":"c"}
            {"at":1,"event":"Presence","action":"ENTER","member":"M"}
            {"at":2,"event":"SUBSCRIPTION","state":"Stale"}

            """)
        replay.subscribe(FeedID(1), to: ChannelRequest(name: "c"))
        context.advance(by: .milliseconds(2), waking: replay)
        guard case .event(_, .presence(let change))? = context.feedOutput.last else { return XCTFail("no presence") }
        XCTAssertEqual([change.action.rawValue, change.member], ["enter", "M"])
        XCTAssertFalse(context.status.isFlowing)
    }

    func testOtherFilesAndLaterVersionsAreRefused() {
        for text in ["", "hello", #"{"event":"update"}"#, #"{"format":"rtproxy-recording","version":2,"channel":"a"}"#]
        {
            XCTAssertThrowsError(try ReplaySettings.of([text]), text)
        }
        let saved = "\u{FEFF}" + #"{"format":"rtproxy-recording","version":1,"channel":"a"}"# + "\r\n"
        XCTAssertEqual(try ReplaySettings.of([saved]).catalog.topics, [Catalog.Topic(mode: nil, name: "a")])
    }
}
