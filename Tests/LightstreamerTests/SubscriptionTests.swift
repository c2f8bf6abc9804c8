import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class SubscriptionTests: XCTestCase {
    private let table = TableRequest(mode: .merge, items: .list(["item"]), fields: .list(["a"]))

    private func scope(_ table: TableRequest, _ options: JSONObject = [:]) throws -> FeedScope {
        var reader = OptionReader(options)
        let scope = try Dialogue().upstream.scope(for: table, options: &reader)
        try reader.finish()
        return scope
    }

    func testEveryOptionReachesTheWire() throws {
        let dialogue = try Dialogue.connected()
        var table = TableRequest(
            mode: .distinct, items: .expandedByServer("my list"), fields: .list(["a", "b&c"]), frequency: .atMost(0.5))
        let scope = try scope(table, ["dataAdapter": "QUOTES", "selector": "big", "requestedBufferSize": "Unlimited"])
        XCTAssertEqual(scope.accessNames, .unbounded)
        table.options = scope.options
        dialogue.upstream.subscribe(FeedID(1), to: table)
        let expected = [
            "LS_reqId": "1", "LS_op": "add", "LS_subId": "1", "LS_mode": "DISTINCT", "LS_group": "my list",
            "LS_schema": "a b&c", "LS_data_adapter": "QUOTES", "LS_selector": "big", "LS_snapshot": "true",
            "LS_requested_max_frequency": "0.5", "LS_requested_buffer_size": "0",
        ]
        XCTAssertEqual(try dialogue.request().parameters, expected)
    }

    func testTheDefaultAdapterIsSharedHoweverItIsAskedFor() throws {
        XCTAssertEqual(try scope(table), try scope(table, ["dataAdapter": "DEFAULT"]))
    }

    func testNamesThatWouldBecomeSeveralAreRefused() {
        for name in ["two items", "tab\tbed", "line\r\nbreak", "", "123"] {
            var table = table
            table.items = .list([ExactString(name)])
            assertRefused(naming: "cannot be a Lightstreamer item") { _ = try scope(table) }
        }
        assertRefused(naming: "COMMAND") { _ = try scope(table, ["secondLevelFields": ["x"]]) }
        assertRefused(naming: "bufferSize") { _ = try scope(table, ["bufferSize": 0]) }
    }

    func testNoticesReachTheCoreCountedFromZero() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe(1, .command, items: ["x", "y"], fields: ["command", "key"])
        dialogue.say(
            "SUBCMD,1,2,2,2,1", "CONF,1,2.0,filtered", "U,1,2,ADD|k", "EOS,1,2", "OV,1,1,4", "CS,1,1", "CS,1,3")
        let feed = FeedID(1)
        let expected: [FakeContext.FeedOutput] = [
            .event(feed, .confirmed(shape: TableShape(itemCount: 2, fieldCount: 2, keyField: 1, commandField: 0))),
            .event(feed, .granted(frequency: 2, filtered: true)),
            .update(feed, item: 1, values: ["ADD", "k"], changed: [0, 1]), .event(feed, .snapshotEnded(item: 1)),
            .event(feed, .gap(.upstream, lost: 4, item: 0)), .event(feed, .snapshotCleared(item: 0)),
        ]
        XCTAssertEqual(dialogue.output(), expected)
    }

    func testSubscriptionsWhoseIdsShareAPlaceInTheLookupStayApart() throws {
        let dialogue = try Dialogue.connected()
        for feed in 1...1025 { dialogue.subscribe(feed) }
        dialogue.say("SUBOK,1,1,2", "SUBOK,1025,1,2", "U,1,1,a|1", "U,1025,1,b|1", "U,2049,1,c|1", "U,1,1,|2")
        XCTAssertEqual(dialogue.updates(), [["a", "1"], ["b", "1"], ["a", "2"]])
    }

    func testARefusalFailsOnlyItsFeed() throws {
        let dialogue = try Dialogue.connected()
        for (feed, code) in [21, 26, 65, 67, -3].enumerated() {
            dialogue.subscribe(feed, frequency: .unfiltered)
            dialogue.say("REQERR,\(try dialogue.request().id),\(code),no", "ERROR,67,what")
            guard case .refused(let error)? = dialogue.feedEvents().last else { return XCTFail("\(code)") }
            XCTAssertEqual(error.upstream?["code"], JSON(code))
        }
        XCTAssertEqual(dialogue.details(), [])
    }

    func testDistinctFallsBackWhereUnfilteredIsBarred() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe(1, .distinct, frequency: .unfilteredIfAllowed)
        XCTAssertEqual(try dialogue.request()["requested_max_frequency"], "unfiltered")
        dialogue.say("REQERR,1,26,User frequency limit prevents unfiltered")
        let second = try dialogue.request()
        XCTAssertEqual([second["subId"], second["requested_max_frequency"]], ["2", nil])
        dialogue.say("SUBOK,2,1,2", "CONF,2,2.0,filtered")
        XCTAssertEqual(dialogue.feedEvents().last, .granted(frequency: 2, filtered: true))
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testADeleteCannotOvertakeItsAddAndThePlaceIsFreeOnlyAfterUnsub() throws {
        let dialogue = try Dialogue.connected(["maxSubscriptions": 1])
        dialogue.subscribe(1)
        dialogue.upstream.unsubscribe(FeedID(1))
        dialogue.subscribe(2)
        XCTAssertEqual(try dialogue.request()["op"], "add")
        dialogue.say("REQOK,1")
        XCTAssertEqual(try dialogue.request()["op"], "delete")
        dialogue.say("SUBOK,1,1,2", "U,1,1,a|b", "REQOK,2")
        XCTAssertEqual(dialogue.requests().count + dialogue.output().count, 0)
        dialogue.say("UNSUB,1")
        XCTAssertEqual(dialogue.output(), [.event(FeedID(1), .released)])
        XCTAssertEqual(try dialogue.request()["subId"], "2")
    }

    func testAFeedThatNeverReachedTheServerIsReleasedAtOnce() throws {
        let dialogue = try Dialogue()
        dialogue.subscribe()
        dialogue.upstream.unsubscribe(FeedID(1))
        XCTAssertEqual(dialogue.feedEvents(), [.released])
        dialogue.upstream.connect()
        dialogue.acceptSession()
        XCTAssertEqual(dialogue.requests().count, 0)
    }

    func testChangesOfFrequencyGoOneAtATimeAndEndAtTheLast() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe()
        dialogue.upstream.setFrequency(.atMost(1), of: FeedID(1))
        _ = try dialogue.request()
        dialogue.say("SUBOK,1,1,2")
        dialogue.upstream.setFrequency(.atMost(2), of: FeedID(1))
        dialogue.upstream.setFrequency(.unlimited, of: FeedID(1))
        XCTAssertEqual(try dialogue.request()["requested_max_frequency"], "1")
        dialogue.say("REQOK,2")
        XCTAssertEqual(try dialogue.request()["requested_max_frequency"], "unlimited")
    }

    func testAnUnusableUpdateLeavesTheRowAloneAndRenewsOnlyItsSubscription() throws {
        for values in [
            "1,new", "1,new|new|new", "1,new|^2", "1,new|^0", "1,new|^X", "1,new|^Tz", "0,a|b", "2,a|b", "x",
        ] {
            let dialogue = try Dialogue.connected()
            dialogue.subscribeAndConfirm()
            dialogue.say("U,1,1,old|old")
            let row = dialogue.upstream.subscriptions.subscription(1)?.items[0].row
            _ = dialogue.output()
            dialogue.say("U,1,\(values)", "U,1,1,|later")
            XCTAssertEqual(row?.values, ["old", "old"], values)
            XCTAssertEqual(dialogue.output(), [.event(FeedID(1), .lost(.upstream))], values)
            XCTAssertEqual(try dialogue.request()["op"], "delete")
            dialogue.say("UNSUB,1")
            XCTAssertEqual(try dialogue.request()["subId"], "2")
            XCTAssertEqual(dialogue.details(), [])
        }
    }

    func testASubscriptionThatKeepsBreakingIsRenewedEverMoreSlowly() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribe()
        var adds = 0
        for _ in 1...600 {
            for request in dialogue.requests() {
                let id = request["subId"] ?? ""
                adds += request["op"] == "add" ? 1 : 0
                dialogue.say(request["op"] == "add" ? "SUBOK,\(id),1,2\r\nU,\(id),1,short" : "UNSUB,\(id)")
            }
            dialogue.say("PROBE")
            dialogue.advance(0.1)
        }
        XCTAssert((8...20).contains(adds), "\(adds)")
    }

    func testATextDiffMayNotFollowAPatchUntilAWholeValueHasCome() throws {
        let dialogue = try Dialogue.connected()
        dialogue.subscribeAndConfirm()
        dialogue.say("U,1,1,[ 1]|[ 1]", "U,1,1,^P[]|^P[]", "U,1,1,abc|", "U,1,1,^Tb|")
        XCTAssertEqual(dialogue.updates().last, ["a", "[1]"])
        dialogue.say("U,1,1,|^Tb")
        XCTAssertEqual(dialogue.feedEvents(), [.lost(.upstream)])
    }

    func testAConfirmationThatDoesNotFitIsRefusedBeforeAnythingIsAllocated() throws {
        let group = TableRequest(mode: .merge, items: .expandedByServer("g"), fields: .expandedByServer("s"))
        var command = group
        command.mode = .command
        let cases = [
            (table, "SUBOK,1,2,1"), (table, "SUBOK,1,1,2"), (group, "SUBOK,1,99999999999,1"),
            (group, "SUBOK,1,999999,9999"), (group, "SUBOK,1,1,0"), (command, "SUBCMD,1,1,2,0,3"),
            (command, "SUBOK,1,1,2"),
        ]
        for (table, line) in cases {
            let dialogue = try Dialogue.connected()
            dialogue.upstream.subscribe(FeedID(1), to: table)
            dialogue.say(line)
            guard case .refused? = dialogue.feedEvents().first else { return XCTFail(line) }
            XCTAssertEqual(dialogue.requests().last?["op"], "delete")
        }
    }

    func testTheItemsThatFitDoFitAndMoreAreRefusedLocally() throws {
        let dialogue = try Dialogue.connected(limit: 1000)
        let names = (1...500).map { "é\($0)" }
        var table = table
        table.items = .list(names.map { ExactString($0) })
        let count = dialogue.upstream.itemsThatFit(in: table)
        dialogue.subscribe(1, items: Array(names.prefix(count)), fields: ["a"])
        XCTAssert((800...1000).contains(dialogue.context.take(\.sent).first?.bytes.count ?? 0))
        dialogue.subscribe(2, items: names)
        guard case .refused(let error)? = dialogue.feedEvents().last else { return XCTFail("not refused") }
        XCTAssertEqual(error.code, .tooLarge)
        XCTAssertEqual(dialogue.requests().count, 0)
    }
}
