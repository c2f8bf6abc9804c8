import CoreSupport
import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import CoreTestSupport
@testable import Sessions

final class RuleTests: XCTestCase {
    private func allows(_ need: AccessNeed, rules: JSON?, user: UInt32 = 7, isAdministrator: Bool = false) throws
        -> Bool
    {
        var server: JSONObject = ["protocol": "scripted"]
        server["allow"] = rules
        let machine = FakeMachine()
        let settings = try ProxySettings(["servers": ["s": .object(server)]]).servers[0]
        let app = Identity(peer: Peer(pid: 1, user: user, groups: [50]), isAdministrator: isAdministrator)
        return ServerAccess(settings: settings, users: machine, log: machine.makeEnvironment().log).allows(
            need, to: app)
    }

    func testWithoutRulesEveryoneMayDoAllButAdminister() throws {
        let needs: [AccessNeed] = [.anyGrant, .grant(.send, .unbounded), .administrator]
        XCTAssertEqual(try needs.map { try allows($0, rules: nil) }, [true, true, false])
        XCTAssertEqual(try needs.map { try allows($0, rules: []) }, [false, false, false])
        XCTAssertEqual(try needs.map { try allows($0, rules: [], isAdministrator: true) }, [true, true, true])
    }

    func testRulesAddUpByNameAndAWildcardNeedsOneWithoutPatterns() throws {
        let rules: JSON = [
            ["user": 7, "grant": "send", "patterns": ["a*"]], ["group": 50, "grant": "send", "patterns": ["b"]],
        ]
        let needs: [AccessNeed] = [
            .grant(.send, .these(["ax", "b"])), .grant(.send, .unbounded), .grant(.subscribe, .these(["b"])),
        ]
        XCTAssertEqual(try needs.map { try allows($0, rules: rules) }, [true, false, false])
        XCTAssertFalse(try allows(needs[0], rules: rules, user: 8))
    }

    func testEachPolicyAnswersASecondSessionOnAHostInItsOwnWay() {
        let claim = SlotClaim(host: "Host:443", canPoll: true)
        let answers = SessionLimit.Policy.allCases.map { policy in
            var slots = SessionSlots(limit: SessionLimit())
            slots.limit.policy = policy
            XCTAssertEqual(slots.claim(SlotClaim(host: "host:443"), for: "first").answer, .granted)
            XCTAssertEqual(slots.claim(SlotClaim(host: "other:443"), for: "elsewhere").answer, .granted)
            let answer = slots.claim(claim, for: "second").answer
            slots.release(for: "first")
            XCTAssertTrue(slots.admits(claim))
            if case .blocked = answer { return "blocked" } else { return "\(answer)" }
        }
        XCTAssertEqual(answers, ["blocked", "usePolling", "granted"])
    }

    func testTheMostGenerousRulesThatSufficeLimitAUsersSubscriptions() throws {
        let rules: JSON = [
            ["user": 7, "grant": "subscribe", "maxSubscriptions": 2],
            ["group": 50, "grant": "subscribe", "patterns": ["a*"], "maxSubscriptions": 5],
            ["user": 7, "grant": "subscribe", "patterns": ["free"]], ["user": 7, "grant": "send"],
        ]
        let machine = FakeMachine()
        let settings = try ProxySettings(["servers": ["s": ["protocol": "scripted", "allow": rules]]]).servers[0]
        let access = ServerAccess(settings: settings, users: machine, log: machine.makeEnvironment().log)
        let app = Identity(peer: Peer(pid: 1, user: 7, groups: [50]), isAdministrator: false)
        let limits = [["x"], ["ab"], ["ab", "x"], ["free"], ["free", "ab"]].map {
            access.mostSubscriptions(.grant(.subscribe, .these($0)), for: app)
        }
        XCTAssertEqual(limits, [2, 5, 2, nil, 5])
    }
}
