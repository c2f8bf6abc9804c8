import ProxyProtocol
import XCTest

@testable import CoreTestSupport

final class AccessTests: XCTestCase {
    private let rules: JSON = [
        ["group": 50, "grant": ["subscribe"], "patterns": ["EUR*", "*.x.*"]],
        ["user": 8, "grant": ["send", "register"]],
    ]

    func testPatternsMustCoverEveryItemAndAGroupNameEscapesNone() throws {
        let rig = try Rig(server: ["allow": rules])
        let dashboard = rig.connect(user: 7, groups: [7, 50])
        let outcome = { (names: JSONObject) in try rig.ask(dashboard, "subscribe", names + ["fields": ["v"]]).gist }
        XCTAssertEqual(try outcome(["items": ["EURUSD", "a.x.b", "EUR"]]), ["ok"])
        for names: JSONObject in [
            ["items": ["EURUSD", "GBP"]], ["items": ["xEUR"]], ["items": ["a.x"]], ["group": "EURUSD"],
        ] {
            XCTAssertEqual(try outcome(names), ["forbidden"], "\(names)")
        }
        XCTAssertEqual(try rig.ask(dashboard, "send").gist, ["forbidden"])
    }

    func testOnlyAdministratorsAdministerAndStrangersSeeNoServer() throws {
        let rig = try Rig(["adminGroup": "60"], server: ["allow": rules])
        for op in ["send", "metrics"] { XCTAssertEqual(try rig.ask(rig.connect(user: 8), op).gist, ["ok"]) }
        XCTAssertEqual(try rig.ask(rig.connect(user: 8), "disconnect").gist, ["forbidden"])
        XCTAssertEqual(try rig.ask(rig.connect(user: 9), "watch").gist, ["forbidden"])
        for administrator in [rig.connect(user: 0), rig.connect(user: 1), rig.connect(user: 9, groups: [60])] {
            XCTAssertEqual(try rig.ask(administrator, "connect").gist, ["ok"])
        }
    }

    func testAReloadTakesAwayWhatItNoLongerAllows() throws {
        let rig = try Rig(server: ["allow": rules])
        let (dashboard, worker) = (rig.connect(user: 7, groups: [50]), rig.connect(user: 8))
        try rig.ask(dashboard, "subscribe", ["items": ["EURUSD"], "fields": ["v"]])
        try rig.ask(worker, "register", ["function": "f"])
        let formerWorker = rig.connect(user: 8)
        for op in ["register", "unregister"] { try rig.ask(formerWorker, op, ["function": "g"]) }
        rig.configuration["servers"] = ["s": ["protocol": "history", "allow": []]]
        try rig.daemon.reload()
        XCTAssertEqual(try rig.read(dashboard).gist, ["forbidden"])
        XCTAssertEqual(rig.closed, [worker])
    }
}
