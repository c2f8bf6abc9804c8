import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import DataBridges

/// Which refusals are tried again, and for how long.
final class RetryTests: XCTestCase {
    /// Answers every join with `result` for that many seconds, and returns how many there were.
    private func refuse(_ rig: Rig, with result: String, for seconds: Int) -> Int {
        (0..<seconds).reduce(0) { count, _ in
            rig.pass(1)
            rig.text("6")
            let joins = rig.heard()
            for join in joins { rig.settle(join, result) }
            return count + joins.count
        }
    }

    private func nextJoin(_ rig: Rig) throws -> Message {
        for _ in 0..<61 where rig.context.sent.isEmpty { rig.pass(1) }
        return try XCTUnwrap(rig.heard().first)
    }

    func testAFaultOrLimitOfTheRouterIsRetriedForEverEvenAtFirst() throws {
        for result in ["fail_error", "ratelimit_exceeded"] {
            let rig = try Rig.connected()
            rig.subscribe("news")
            XCTAssert((40...60).contains(refuse(rig, with: result, for: 2400)))
            XCTAssertEqual(Set(rig.feedSummary()), ["delayed"])
            rig.settle(try nextJoin(rig))
            XCTAssertEqual(rig.feedSummary(), ["confirmed"])
        }
    }

    func testADeniedChannelIsLeftToTheCoreWhichKnowsThatItHasWorked() throws {
        let rig = try Rig.connected()
        rig.subscribe("pvt:a")
        try rig.accept(.subscribe)
        rig.reconnect()
        XCTAssertEqual(refuse(rig, with: "access_denied", for: 100), 1)
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "lost reconnect", "refused"])
    }

    func testAnRPCServerThatHasWorkedIsRetried() throws {
        for (result, isKept) in [("fail_error", true), ("access_denied", false)] {
            let rig = try Rig.connected()
            rig.ask("call", ["target": "math", "function": "add"])
            try rig.accept(.rpcConnect)
            try rig.hear(.rpcCall)
            rig.reconnect()
            XCTAssertGreaterThan(refuse(rig, with: result, for: 890), 10)
            XCTAssertEqual(rig.upstream.statusDetails["rpcServers"]?.array?.first?["error"]?["code"], "refused")
            _ = refuse(rig, with: result, for: 100)
            XCTAssertEqual(rig.upstream.statusDetails["rpcServers"]?.array?.count, isKept ? 1 : 0)
            rig.ask("call", ["target": "math", "function": "add"])
            try rig.accept(.rpcConnect)
            try rig.hear(.rpcCall)
        }
    }

    func testOnlyAProvidersOwnRefusalEndsASubscription() throws {
        for (exitStatus, outcome) in [(1, "delayed"), (77, "refused")] {
            let rig = try Rig.connected(["appSecret": .null, "tokenCommand": ["mint"]])
            rig.subscribe("pvt:a")
            var failure = LinkFailure(.command, "mint ended")
            failure.exitStatus = exitStatus
            rig.upstream.link(rig.lastLink, reported: .failed(failure))
            rig.pass(2)
            XCTAssertEqual(rig.feedSummary(), [outcome])
            XCTAssertEqual(rig.context.opened.count, outcome == "delayed" ? 2 : 1)
        }
    }

    func testTheRefusalOfARepeatDoesNotUndoASlowJoin() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        let first = try rig.hear(.subscribe)
        XCTAssertEqual(refuse(rig, with: "fail_error", for: 25), 2)
        rig.settle(first)
        rig.say(Message(kind: .publish, subject: "tick", sid: first.sid))
        XCTAssertEqual(rig.feedSummary().drop { $0 == "delayed" }, ["confirmed", "message"])
    }

    func testAJoinThatNobodyWantsAnyMoreIsUndoneHoweverLateItIsAccepted() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        let join = try rig.hear(.subscribe)
        rig.upstream.unsubscribe(FeedID(1))
        rig.pass(100)
        let leave = try rig.hear(.leave)
        XCTAssertEqual(rig.upstream.statusDetails["channels"], [])
        rig.settle(join)
        XCTAssertEqual(try rig.hear(.leave), leave)
    }

    func testALeaveThatWasLostIsRepeatedWhenItStandsInTheWay() throws {
        let rig = try Rig.connected()
        rig.subscribe("news")
        try rig.accept(.subscribe)
        rig.upstream.unsubscribe(FeedID(1))
        let leave = try rig.hear(.leave)
        rig.pass(100)
        rig.subscribe("news", feed: 2)
        rig.settle(try rig.hear(.subscribe), "fail_error")
        XCTAssertEqual(try rig.accept(.leave), leave)
        rig.settle(try nextJoin(rig))
        XCTAssertEqual(rig.feedSummary(), ["confirmed", "released", "delayed", "confirmed"])
    }

    func testASendThatTimesOutDoesNotHoldUpTheNext() throws {
        let rig = try Rig.connected()
        let stuck = rig.ask("send", ["channel": "slow", "timeout": 1])
        try rig.hear(.connect)
        rig.pass(1)
        XCTAssertEqual(rig.error(of: stuck)?.code, .timeout)
        rig.ask("send", ["channel": "news"])
        try rig.accept(.connect)
        XCTAssertEqual(try rig.hear(.publish).fence, "news")
    }

    func testAKeyThatHasWorkedIsRetriedAfterARestartOrAReload() throws {
        let restarted = try Rig()
        try restarted.upstream.takeOver(try Rig.connected().upstream.handOver())
        restarted.upstream.connect()
        let (reloaded, rekeyed) = (try Rig.connected(), try Rig.connected())
        XCTAssert(reloaded.upstream.reconfigure(try Rig.settings(["sysid": "other"])))
        XCTAssert(rekeyed.upstream.reconfigure(try Rig.settings(["appKey": "other"])))
        let states = [restarted, reloaded, rekeyed].map { rig in
            rig.answer("", status: 403)
            return rig.context.status.state
        }
        XCTAssertEqual(states, [.disconnected, .disconnected, .failed])
    }

    func testRetryAfterIsHeededAndTheCauseStaysUntilConnected() throws {
        let rig = try Rig()
        rig.upstream.connect()
        rig.answer("", status: 429, headers: [HTTPHeader("Retry-After", "40")])
        XCTAssertEqual(rig.context.status.retryAt, rig.context.now + .seconds(40))
        rig.pass(40)
        XCTAssertEqual(rig.context.status.state, .connecting)
        XCTAssertEqual(rig.context.status.error?.vendorCode, "HTTP_429")
        rig.openSession(roundTrip: 0.125)
        XCTAssertEqual(rig.context.status, UpstreamStatus(.connected, detail: "connected"))
        XCTAssertEqual(rig.upstream.statusDetails["rtt"], 125)
    }
}
