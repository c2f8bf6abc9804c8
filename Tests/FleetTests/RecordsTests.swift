import Codecs
import ProxyProtocol
import Testing

@testable import Fleet

@Suite struct RecordsTests {
    private static let prefix = "/rtproxy/prod/"

    private func pair(_ key: String, _ value: String, lease: Int, created: Int) -> JSON {
        [
            "key": .string(Base64.encode(Array((Self.prefix + key).utf8))),
            "value": .string(Base64.encode(Array(value.utf8))),
            "lease": "\(lease)", "create_revision": "\(created)", "mod_revision": "\(created + 100)",
        ]
    }

    private var records: Records {
        let pairs = [
            pair("leaders/a/b", #"{"member":"https://one"}"#, lease: 7, created: 3),
            pair("slots/x/a/b", "null", lease: 7, created: 9), pair("slots/x/z", "null", lease: 8, created: 4),
            pair("leaders/z", "not JSON", lease: 8, created: 2),
        ]
        return Records(["header": ["revision": "200"], "kvs": .array(pairs)], prefix: Self.prefix)
    }

    @Test func aLineIsInTheOrderOfCreation() {
        #expect(records.entries(under: "slots/x/").map(\.name) == ["z", "a/b"])
    }

    @Test func aServersNameMayHoldASlash() {
        #expect(records.serverKeys(on: 7).map(\.server) == ["a/b", "a/b"])
        #expect(records.leader(of: "a/b")?.member == "https://one")
    }

    @Test func aKeyThatCannotBeReadStillStandsForALeader() { #expect(records.leader(of: "z")?.lease == 8) }

    @Test func aWriteDependsOnTheRevisionsThatWereRead() {
        let request = Transaction(if: "leaders/a/b", "moves/a/b", then: []).request(since: records, prefix: Self.prefix)
        #expect(request["compare"]?.array?.map { $0["mod_revision"]?.string } == ["103", "0"])
    }
}
