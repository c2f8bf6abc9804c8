import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Lightstreamer

final class OptionTests: XCTestCase {
    func testAChangeOfOptionsDoesNotHideASilence() throws {
        let dialogue = try Dialogue.connected()
        dialogue.advance(6)
        try dialogue.perform("set", ["options": ["retryDelay": 7]])
        dialogue.advance(1.1)
        XCTAssertTrue(dialogue.context.status.isStalled)
    }

    func testTheDefaultsAreTheVendors() throws {
        let dialogue = try Dialogue()
        let options = dialogue.reply(try dialogue.perform("options"))?.members["options"]
        let expected: JSONObject = [
            "contentLength": 50_000_000, "keepaliveInterval": 0, "idleTimeout": 19, "retryDelay": 2,
            "firstRetryMaxDelay": JSON(0.1), "stalledTimeout": 2, "reconnectTimeout": 3, "sessionRecoveryTimeout": 15,
            "connectTimeout": "auto", "currentConnectTimeout": 4, "slowingEnabled": true, "earlyWSOpenEnabled": true,
            "requestedMaxBandwidth": "unlimited",
        ]
        for member in expected.members { XCTAssertEqual(options?[member.key], member.value, member.key) }
    }

    func testBadValuesNameTheirKey() {
        let bad: JSONObject = [
            "address": "push.example.com", "retryDelay": 0, "forcedTransport": "pigeon", "requestedMaxBandwidth": -1,
            "connectTimeout": "soon", "cookies": ["no value"], "maxSubscriptions": 0, "slowingEnabled": "yes",
        ]
        for member in bad.members {
            assertRefused(naming: member.key) { _ = try Dialogue.settings([member.key: member.value]) }
        }
        assertRefused(naming: "address") { _ = try Dialogue.settings(["address": .null]) }
        let headers: [JSON] = [["X-A": "1\r\nX-B: 2"], ["X-A: 1": "2"], ["Content-Type": "x"]]
        for table in headers { XCTAssertThrowsError(try Dialogue.settings(["HTTPExtraHeaders": table])) }
    }

    func testAddressesAsPeopleWriteThem() throws {
        for address in [" HTTPS://Push.example.com/ ", "wss://push.example.com:443/lightstreamer"] {
            let dialogue = try Dialogue(["address": .string(address)])
            dialogue.upstream.connect()
            XCTAssertEqual(dialogue.lastHTTPRequest?.url, "wss://push.example.com/lightstreamer")
        }
    }

    func testTheServersChangesReachWatchersOnce() throws {
        let dialogue = try Dialogue.connected()
        dialogue.say("SERVNAME,Main", "CLIENTIP,10.0.0.1", "CONS,40.0", "CONS,40.0")
        XCTAssertEqual(
            dialogue.properties(), ["serverSocketName": "Main", "clientIp": "10.0.0.1", "realMaxBandwidth": 40])
        XCTAssertEqual(dialogue.context.events.count, 3)
    }

    func testNoSecretIsShown() throws {
        let dialogue = try Dialogue.connected(["password": "SECRET", "cookies": ["c": "SECRET"]])
        try dialogue.perform("set", ["options": ["httpExtraHeaders": ["X-Key": "SECRET"], "password": "SECRET2"]])
        let shown = "\(dialogue.context.events) \(dialogue.context.logs) \(dialogue.upstream.statusDetails)"
        XCTAssert(shown.contains("X-Key") && !shown.contains("SECRET") && !shown.contains(Dialogue.session), shown)
    }

    func testSetChangesAllOrNothingAndNullRestoresTheDefault() throws {
        let dialogue = try Dialogue.connected(["retryDelay": 9])
        assertRefused(naming: "stalledTimeout") {
            try dialogue.perform("set", ["options": ["retryDelay": 5, "stalledTimeout": "x"]])
        }
        assertRefused(naming: "cannot be changed") { try dialogue.perform("set", ["name": "clientIp", "value": "x"]) }
        assertRefused(naming: "only in the configuration") {
            try dialogue.perform("set", ["name": "passwordFile", "value": "x"])
        }
        XCTAssertEqual(dialogue.properties(), [:])
        assertRefused(naming: "is required") { try dialogue.perform("set", ["name": "retryDelay"]) }
        assertRefused(naming: "did you mean") { try dialogue.perform("set", ["retryDealy": 3]) }
        try dialogue.perform("set", ["retryDelay": 3])
        try dialogue.perform("set", ["name": "retryDelay", "value": .null])
        XCTAssertEqual(dialogue.properties(), ["retryDelay": 2])
    }

    func testBandwidthChangesAndPingsShareOneRequestAtATime() throws {
        let dialogue = try Dialogue.connected()
        let ping = try dialogue.perform("ping")
        try dialogue.perform("set", ["name": "requestedMaxBandwidth", "value": "10.5"])
        XCTAssertEqual(try dialogue.request()["requested_max_bandwidth"], "unlimited")
        dialogue.advance(0.25)
        dialogue.say("REQOK,1")
        XCTAssertEqual(dialogue.reply(ping)?.members, ["rtt": 250])
        XCTAssertEqual(try dialogue.request()["requested_max_bandwidth"], "10.5")
        let unanswered = try dialogue.perform("ping", ["timeout": 1])
        dialogue.advance(1)
        XCTAssertEqual(dialogue.reply(unanswered)?.error?.code, .timeout)
    }

    func testAReloadKeepsTheSessionUnlessTheAccountChanges() throws {
        let dialogue = try Dialogue.connected(["cookies": ["old=1"]])
        try dialogue.perform("set", ["options": ["retryDelay": 5, "stalledTimeout": 6]])
        XCTAssertFalse(dialogue.upstream.reconfigure(try Dialogue.settings(["adapterSet": "OTHER", "retryDelay": 1])))
        XCTAssertEqual(dialogue.upstream.connection.options.retryDelay, .seconds(5))
        XCTAssert(dialogue.upstream.reconfigure(try Dialogue.settings(["retryDelay": 1, "cookies": ["new=1"]])))
        XCTAssertEqual(dialogue.properties(), ["retryDelay": 1, "stalledTimeout": 6])
        XCTAssertEqual(dialogue.requests().count + dialogue.context.closed.count, 0)
        let cookies = dialogue.reply(try dialogue.perform("cookies", ["add": ["added=2"]]))?.members["cookies"]?.array
        XCTAssertEqual(cookies?.map { $0["name"] }, ["new", "added"])
    }

    func testWhoMayAskForWhat() throws {
        let dialogue = try Dialogue()
        let alert: JSONObject = ["fields": ["bid"], "notificationFormat": "{}"]
        let cases: [(String, JSONObject, AccessNeed)] = [
            ("send", ["data": "x"], .grant(.send, .unbounded)), ("options", [:], .localGrant),
            ("set", [:], .administrator),
            ("cookies", [:], .administrator), ("mpn.unsubscribe", ["filter": "ALL"], .administrator),
            ("mpn.unsubscribe", ["subscriptionId": "x"], .grant(.send, .unbounded)),
            ("mpn.subscribe", alert + ["items": ["x"]], .grant(.subscribe, .these(["x"]))),
            ("mpn.subscribe", alert + ["group": "all"], .grant(.subscribe, .unbounded)),
        ]
        for (name, arguments, need) in cases {
            XCTAssertEqual(
                try dialogue.upstream.prepare(dialogue.context.operation(name, arguments)).access, need, name)
        }
    }
}
