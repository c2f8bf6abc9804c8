import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Replay

final class TimelineTests: XCTestCase {
    private let context = FakeContext()
    private var lastFeed = 0

    /// A recording of one item with the fields `n` and `m`. Lines are its updates unless they say otherwise.
    private func file(_ item: JSON, _ header: JSONObject = [:], _ lines: JSONObject...) -> String {
        let first: JSONObject = ["format": "rtproxy-recording", "version": 1, "items": [item], "fields": ["n", "m"]]
        let usual: JSONObject = ["event": "update", "item": item]
        return ([first + header] + lines.map { usual + $0 }).map { JSON.object($0).text + "\n" }.joined()
    }

    private func line(_ at: Int, _ value: JSON, _ more: JSONObject = [:]) -> JSONObject {
        ["at": JSON(at), "fields": ["n": value]] + more
    }

    private func play(_ files: String..., with keys: JSONObject = ["startDelay": 0]) throws -> ReplayUpstream {
        try ReplayUpstream.playing(files, keys, in: context)
    }

    private func subscribe(
        _ replay: ReplayUpstream, _ items: ExactString..., fields: [ExactString] = ["n"],
        mode: SubscriptionMode = .merge
    ) {
        lastFeed += 1
        replay.subscribe(FeedID(lastFeed), to: TableRequest(mode: mode, items: .list(items), fields: .list(fields)))
        context.readers = (lastFeed, context.now)
    }

    /// The values of all updates in that time, with a space between two.
    private func values(of replay: ReplayUpstream, within milliseconds: Int) -> String {
        context.advance(by: .milliseconds(milliseconds), waking: replay)
        return context.takeUpdates().map { $0.map { $0 ?? "-" }.joined(separator: ",") }.joined(separator: " ")
    }

    func testDatedFilesLineUpByTheirTimesAndOthersStartWithTheEarliest() throws {
        let replay = try play(
            file("a", ["startedAt": 50_000], line(0, "a1"), line(300, "a2")),
            file("b", ["started": 49_000], line(500, "b1"), line(1200, "b2")), file("c", [:], line(100, "c1")))
        subscribe(replay, "a", "b", "c")
        XCTAssertEqual(values(of: replay, within: 999), "c1 b1")
        XCTAssertEqual(values(of: replay, within: 300), "a1 b2")
        XCTAssertEqual(values(of: replay, within: 1), "a2")
    }

    func testARecorderThatLaggedDoesNotChangeTheOrder() throws {
        let replay = try play(
            file("a", ["startedAt": 1000], line(20, "second", ["time": 1020])),
            file("b", ["startedAt": 1000], line(90, "first", ["time": 1010])))
        subscribe(replay, "a", "b")
        XCTAssertEqual(values(of: replay, within: 90), "first second")
    }

    func testOnlyFilesThatBeginTogetherGiveTheFirstSnapshot() throws {
        let old: JSONObject = ["snapshot": true]
        let replay = try play(
            file("a", ["startedAt": 60_000], line(0, "tuesday", old)),
            file("a", ["startedAt": 0], line(0, "monday", old)),
            file("b", ["startedAt": 40], line(0, "beside", old)), file("c", ["startedAt": 30_000], line(0, "noon", old))
        )
        subscribe(replay, "a", "b", "c")
        XCTAssertEqual(values(of: replay, within: 0), "monday beside")
        XCTAssertEqual(values(of: replay, within: 60_000), "noon tuesday")
    }

    func testALaterFilesSnapshotReplacesTheTable() throws {
        func day(_ start: Int, _ key: JSON) -> String {
            let row = line(0, "1", ["snapshot": true, "key": key, "command": "ADD"])
            return file("t", ["mode": "COMMAND", "startedAt": JSON(start)], row)
        }
        let replay = try play(day(0, "sold"), day(1000, "bought"))
        subscribe(replay, "t", fields: ["key", "command"], mode: .command)
        XCTAssertEqual(values(of: replay, within: 0), "sold,ADD")
        context.advance(by: .seconds(1), waking: replay)
        XCTAssertEqual(context.feedOutput.first, .event(FeedID(1), .snapshotCleared(item: 0)))
        XCTAssertEqual(values(of: replay, within: 0), "bought,ADD")
        subscribe(replay, "t", fields: ["key", "command", "n"], mode: .command)
        XCTAssertEqual(values(of: replay, within: 0), "bought,ADD,1")
    }

    func testARowKeepsItsOwnValuesForTheFieldsThatALineLacks() throws {
        let replay = try play(
            file(
                "t", ["mode": "COMMAND"], ["key": "x", "command": "ADD", "fields": ["n": "1", "m": "X"]],
                line(1, "2", ["key": "y", "command": "ADD"]), line(2, "3", ["key": "x", "command": "UPDATE"])))
        subscribe(replay, "t", fields: ["key", "command", "n", "m"], mode: .command)
        XCTAssertEqual(values(of: replay, within: 2), "x,ADD,1,X y,ADD,2,- x,UPDATE,3,X")
    }

    func testALateFeedGetsFieldsThatCameOneByOneFromFilesWithOtherLists() throws {
        let replay = try play(
            file("a", [:], line(1, "1"), ["at": 2, "fields": ["m": "2"]], line(4, .null)),
            file("a", ["fields": ["k"]], ["at": 3, "fields": ["k": "3"]]))
        subscribe(replay, "a")
        XCTAssertEqual(values(of: replay, within: 4), "1 1 1 -")
        subscribe(replay, "a", fields: ["k", "m", "n"])
        XCTAssertEqual(values(of: replay, within: 0), "3,2,-")
    }

    func testGapsAndStaleSpellsNeedAReaderOfTheirFile() throws {
        let trouble = file("b", [:], ["event": "gap"], ["event": "subscription", "state": "stale"], line(50, "1"))
        let replay = try play(file("a", [:], line(90, "1")), trouble)
        subscribe(replay, "a")
        context.advance(by: .milliseconds(10), waking: replay)
        XCTAssertEqual(context.feedOutput.count, 1)
        XCTAssertTrue(context.status.isFlowing)
        subscribe(replay, "b")
        XCTAssertFalse(context.status.isFlowing)
        context.advance(by: .milliseconds(40), waking: replay)
        XCTAssertTrue(context.status.isFlowing)
    }

    func testPlayingStartsASecondAfterTheLatestSubscription() throws {
        let replay = try play(file("a", [:], line(0, "a")), file("b", [:], line(9000, "b")), with: ["speed": "MAX"])
        subscribe(replay, "a")
        XCTAssertEqual(values(of: replay, within: 900), "")
        subscribe(replay, "b")
        XCTAssertEqual(values(of: replay, within: 999), "")
        XCTAssertEqual(context.status, UpstreamStatus(.connected, detail: "waiting"))
        XCTAssertEqual(values(of: replay, within: 1), "a b")
        XCTAssertNil(replay.statusDetails["warning"])
        context.advance(by: .milliseconds(1), waking: replay)
        subscribe(replay, "b")
        XCTAssertEqual(replay.statusDetails["warning"]?.string?.contains("set waitFor"), true)
    }

    func testWaitForHoldsHoweverLongTheSubscriptionsTake() throws {
        let replay = try play(file("a", [:], line(0, "a")), with: ["speed": "max", "waitFor": 2, "startDelay": 0])
        subscribe(replay, "a")
        XCTAssertEqual(values(of: replay, within: 3_600_000), "")
        XCTAssertNil(replay.deadline)
        subscribe(replay, "a", mode: .raw)
        XCTAssertEqual(values(of: replay, within: 0), "a a")
    }

    func testTheDelayStartsAgainOnceASnapshotHasBeenRead() throws {
        let replay = try play(file("a", [:], line(0, "a")), with: ["speed": "max"])
        context.clientsWithoutRoom = [ClientID(1)]
        subscribe(replay, "a")
        XCTAssertEqual(values(of: replay, within: 5000), "")
        XCTAssertNil(replay.deadline)
        context.clientsWithoutRoom = []
        XCTAssertEqual(values(of: replay, within: 999), "")
        XCTAssertEqual(values(of: replay, within: 1), "a")
    }

    func testLongLinesPlayAndOneBeyondTheLimitIsAGap() throws {
        var common = CommonSettings(name: "r")
        (common.maxCacheSize, common.maxFrameSize) = (100_000, 1000)
        let (long, overlong) = (String(repeating: "x", count: 99_000), String(repeating: "x", count: 300_000))
        let text = file("a", [:], line(0, .string(long)), line(0, .string(overlong)), line(0, "after"))
        let replay = try ReplayUpstream.playing([text], common: common, in: context)
        subscribe(replay, "a")
        context.advance(by: .milliseconds(1), waking: replay)
        XCTAssertEqual(context.feedOutput.count { $0 == .event(FeedID(1), .gap(.upstream, lost: nil, item: nil)) }, 1)
        XCTAssertEqual(context.takeUpdates(), [[long], ["after"]])
        XCTAssertEqual(replay.statusDetails["warning"]?.string?.contains("line 3: it is longer than"), true)
    }
}
