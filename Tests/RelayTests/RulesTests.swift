import ProxyProtocol
import Testing
import UpstreamAPI

@testable import Relay

@Suite struct RulesTests {
    private func access(_ name: String, _ members: JSONObject) throws -> AccessNeed {
        let operation = Operation(id: OperationID(1), client: ClientID(1), name: name, arguments: OptionReader(members))
        return try GeneralRules(probeURL: nil).prepare(operation).access
    }

    @Test func aPlainChannelNeedsOnlyItsOwnName() throws {
        #expect(try access("send", ["channel": "room"]) == .grant(.send, .these(["room"])))
        #expect(try access("presence", ["channel": "room", "action": " GET"]) == .grant(.subscribe, .these(["room"])))
    }

    @Test(arguments: ["[meta]log", "[?rewind=1]secret", "sys:*"])
    func aNameThatAVendorReadsAsOthersCountsAsAnyName(channel: String) throws {
        #expect(try access("history", ["channel": .string(channel)]) == .grant(.subscribe, .unbounded))
    }

    @Test(arguments: ["set", "cookies", "resetqueue"])
    func whatChangesTheSessionIsForAdministrators(name: String) throws {
        #expect(try access(name, [:]) == .administrator)
    }
}
