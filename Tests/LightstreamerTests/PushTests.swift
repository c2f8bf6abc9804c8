import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class PushTests: XCTestCase {
    private let phone: JSONObject = ["platform": "apple", "appId": "com.example.app", "deviceToken": "00ff"]
    private let alert: JSONObject = ["items": ["item1"], "fields": ["bid"], "notificationFormat": ["text": "${bid}"]]

    /// Device D, with the push subscription P. Its reports are the subscriptions 1 (status), 2 (list) and 3 (P).
    private func registered(_ options: JSONObject = [:]) throws -> Dialogue {
        let dialogue = try Dialogue.connected(options)
        let register = try dialogue.perform("mpn.register", phone)
        XCTAssertEqual(try dialogue.request()["PN_type"], "Apple")
        dialogue.say("MPNREG,D,MPN_INTERNAL")
        XCTAssertEqual(dialogue.reply(register)?.members, ["deviceId": "D"])
        XCTAssertEqual(dialogue.requests().map { $0["group"] }, ["DEV-D", "SUBS-D"])
        let list = try dialogue.perform("mpn.list")
        dialogue.say("SUBOK,1,1,2", "U,1,1,ACTIVE|1000", "SUBCMD,2,1,2,1,2", "U,2,1,SUB-P|ADD", "EOS,2,1")
        XCTAssertEqual(try dialogue.request()["data_adapter"], "MPN_INTERNAL")
        XCTAssertNil(dialogue.reply(list), "the list is complete only with each row's details")
        dialogue.say("SUBOK,3,1,10", "U,3,1,ACTIVE|2000|{}|#|item9|ask|QUOTES|MERGE|#|#")
        XCTAssertEqual(dialogue.reply(list)?.members["subscriptions"]?.array?.map { $0["status"] }, ["SUBSCRIBED"])
        XCTAssertEqual(dialogue.output(), [])
        return dialogue
    }

    private func statuses(_ dialogue: Dialogue) -> [String] {
        dialogue.context.take(\.events).compactMap { event in
            guard case .clientEvent(_, "mpn", let members) = event else { return nil }
            return
                "\((members["subscriptionId"] ?? members["deviceId"])?.string ?? "") \(members["status"]?.string ?? "")"
        }
    }

    func testStatusChangesReachTheAppThatRegistered() throws {
        let dialogue = try registered()
        dialogue.say("U,3,1,TRIGGERED|^9", "U,1,1,SUSPENDED|", "U,2,1,|DELETE")
        XCTAssertEqual(statuses(dialogue), ["D REGISTERED", "P SUBSCRIBED", "P TRIGGERED", "D SUSPENDED", "P UNKNOWN"])
        XCTAssertEqual(try dialogue.request()["op"], "delete")
        dialogue.upstream.clientLeft(ClientID(1))
        try dialogue.perform("mpn.watch", client: 2)
        dialogue.say("U,1,1,ACTIVE|")
        XCTAssertEqual(statuses(dialogue), ["D SUSPENDED", "D REGISTERED"])
    }

    func testSubscribeFindModifyAndUnsubscribe() throws {
        let dialogue = try registered()
        let subscribe = try dialogue.perform("mpn.subscribe", alert + ["trigger": "${bid}>1", "coalescing": true])
        let expected = [
            "LS_reqId": "5", "LS_op": "activate", "LS_subId": "4", "LS_mode": "MERGE", "LS_group": "item1",
            "LS_schema": "bid", "PN_deviceId": "D", "PN_notificationFormat": #"{"text":"${bid}"}"#,
            "PN_trigger": "${bid}>1", "PN_coalescing": "true",
        ]
        XCTAssertEqual(try dialogue.request().parameters, expected)
        dialogue.say("REQOK,5", "MPNOK,4,Q")
        XCTAssertEqual(dialogue.reply(subscribe)?.members, ["subscriptionId": "Q"])
        let found = dialogue.reply(try dialogue.perform("mpn.find", ["subscriptionId": "Q"]))
        XCTAssertEqual(found?.members["subscription"]?["group"], "item1")

        let modify = try dialogue.perform("mpn.modify", ["subscriptionId": "P", "trigger": ""])
        let remove = try dialogue.perform("mpn.unsubscribe", ["subscriptionId": "Q"])
        let request = try dialogue.request()
        XCTAssertEqual([request["group"], request["data_adapter"], request["PN_trigger"]], ["item9", "QUOTES", ""])
        dialogue.say("MPNCONF,P")
        XCTAssertNil(dialogue.reply(modify), "it may answer an earlier request")
        dialogue.say("REQOK,\(request["reqId"] ?? "")")
        XCTAssertEqual(try dialogue.request()["PN_subscriptionId"], "Q")
        dialogue.say("MPNDEL,Q")
        XCTAssertEqual([modify, remove].map { dialogue.reply($0) }, [.init(members: [:]), .init(members: [:])])
    }

    func testBulkRemovalBadgeAndAChangeOfToken() throws {
        let dialogue = try registered()
        try dialogue.perform("mpn.unsubscribe", ["filter": "subscribed"])
        let bulk = try dialogue.request()
        XCTAssertEqual(bulk["PN_subscriptionStatus"], "ACTIVE")
        dialogue.say("REQOK,\(bulk.id)")
        XCTAssertEqual(dialogue.reply(try dialogue.perform("mpn.list"))?.members["subscriptions"], [])
        let reset = try dialogue.perform("mpn.resetBadge")
        dialogue.say("MPNZERO,D")
        XCTAssertEqual(dialogue.reply(reset), .init(members: [:]))

        var renewed = phone + ["previousDeviceToken": "00ff"]
        renewed["deviceToken"] = "11ee"
        try dialogue.perform("mpn.register", renewed)
        let change = dialogue.requests().last
        XCTAssertEqual([change?["PN_deviceToken"], change?["PN_newDeviceToken"]], ["00ff", "11ee"])
        dialogue.say("MPNREG,D,MPN_INTERNAL", "END,41,new session")
        dialogue.waitForRetry()
        dialogue.acceptSession()
        XCTAssertEqual(try dialogue.request()["PN_deviceToken"], "11ee")
    }

    func testANewSessionRegistersAgainAndNoticesWhatHasGone() throws {
        let dialogue = try registered()
        let lost = try dialogue.perform("mpn.subscribe", alert)
        dialogue.say("END,41,new session")
        XCTAssertEqual(dialogue.reply(lost)?.error?.code, .outcomeUnknown)
        dialogue.waitForRetry()
        dialogue.acceptSession()
        _ = statuses(dialogue)
        XCTAssertEqual(try dialogue.request()["op"], "register")
        dialogue.say("MPNREG,D,MPN_INTERNAL", "SUBCMD,2,1,2,1,2", "EOS,2,1")
        XCTAssertEqual(statuses(dialogue), ["P UNKNOWN"])
    }

    func testDevicesAndWatchersOutliveARestart() throws {
        let next = try registered().restarted()
        next.acceptSession()
        XCTAssertEqual(next.requests().count, 0)
        next.say("U,3,1,TRIGGERED|^9")
        XCTAssertEqual(statuses(next), ["P TRIGGERED"])
    }

    func testARestartWithOtherSettingsKeepsWatchersAndTheDevicesOfTheSameAccount() throws {
        let saved = try registered().upstream.handOver()
        for (options, requests, news) in [(JSONObject(), ["register"], []), (["user": "other"], [], ["D UNKNOWN"])] {
            let next = try Dialogue(options)
            try next.upstream.takeOverHoldings(saved)
            next.upstream.connect()
            next.acceptSession()
            XCTAssertEqual(next.requests().compactMap { $0["op"] }, requests)
            XCTAssertEqual(statuses(next), news)
            XCTAssertEqual(next.upstream.lastingAccess(of: ClientID(1)), [.grant(.send, .unbounded)])
        }
    }

    func testRefusedReportsAreAskedForAgain() throws {
        let dialogue = try Dialogue.connected()
        try dialogue.perform("mpn.register", phone)
        _ = dialogue.requests()
        dialogue.say("MPNREG,D,MPN_INTERNAL")
        for pause in [0.0, 1] {
            for request in dialogue.requests() { dialogue.say("REQERR,\(request.id),66,failure") }
            dialogue.advance(pause)
        }
        XCTAssertEqual(dialogue.reply(try dialogue.perform("mpn.list"))?.error?.code, .refused)
        let numbers = Dictionary(uniqueKeysWithValues: dialogue.requests().map { ($0["group"], $0["subId"] ?? "") })
        let (status, list) = (try XCTUnwrap(numbers["DEV-D"]), try XCTUnwrap(numbers["SUBS-D"]))
        dialogue.say("SUBOK,\(status),1,2", "U,\(status),1,SUSPENDED|1", "SUBCMD,\(list),1,2,1,2", "EOS,\(list),1")
        XCTAssertEqual(dialogue.reply(try dialogue.perform("mpn.list"))?.members["device"]?["status"], "SUSPENDED")
    }

    func testALateOrRepeatedMPNREGAnswersNoOtherToken() throws {
        let dialogue = try Dialogue.connected()
        let hurried = try dialogue.perform("mpn.register", phone + ["timeout": 1])
        var other = phone
        other["deviceToken"] = "11ee"
        let next = try dialogue.perform("mpn.register", other)
        dialogue.advance(1)
        XCTAssertEqual(dialogue.reply(hurried)?.error?.code, .outcomeUnknown)
        for device in ["D", "D", "E"] { dialogue.say("MPNREG,\(device),MPN_INTERNAL") }
        XCTAssertEqual(dialogue.reply(next)?.members, ["deviceId": "E"])
    }

    func testReportsTakePlacesUnderMaxSubscriptions() throws {
        XCTAssertEqual(try registered(["maxSubscriptions": 40]).upstream.feedLimit, 37)
    }

    func testRefusalsAndMissingDevicesAreExplained() throws {
        let dialogue = try Dialogue.connected()
        let register = try dialogue.perform("mpn.register", phone)
        let subscribe = try dialogue.perform("mpn.subscribe", alert)
        dialogue.say("REQERR,1,40,MPN not supported or disabled")
        XCTAssertEqual(dialogue.reply(register)?.error?.upstream?["code"], 40)
        XCTAssertEqual(dialogue.reply(subscribe)?.error?.message.contains("register it first"), true)
        assertRefused(naming: "either") { try dialogue.perform("mpn.unsubscribe") }
        assertRefused(naming: "mode") { try dialogue.perform("mpn.subscribe", alert + ["mode": "RAW"]) }
    }
}
