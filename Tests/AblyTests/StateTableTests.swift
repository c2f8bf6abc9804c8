import ProxyProtocol
import UpstreamAPI
import XCTest

@testable import Ably

/// Every event in every state. A cell is the state that follows, then the actions; "." is no change at all.
final class StateTableTests: XCTestCase {
    private let start = Instant(microseconds: 0)
    private let error = ProxyError(.notConnected, "trouble")

    func testConnection() {
        typealias Event = ConnectionMachine.Event
        let events: [Event] = [
            .connect, .close, .networkChanged, .connected(reason: nil), .lost(error),
            .credentialsRefused(error), .fatal(error), .tick, .turnedAway(error),
        ]
        let table: [(ConnectionState, path: [Event], cells: String)] = [
            (.initialized, [], "connecting hangUp dial|closed|.|.|.|.|.|.|."),
            (
                .connecting, [.connect],
                ".|closing|.|connected|disconnected hangUp|connecting hangUp dial|failed hangUp|."
                    + "|disconnected hangUp"
            ),
            (
                .connected, [.connect, .connected(reason: nil)],
                ".|closing sendClose|.|.|connecting hangUp dial|connecting hangUp dial|failed hangUp|."
                    + "|connecting hangUp dial"
            ),
            (
                .disconnected, [.connect, .lost(error)],
                "connecting dial|closed|connecting dial|.|.|.|.|connecting dial|."
            ),
            (
                .suspended, [.connect, .lost(error), .tick],
                "connecting dial|closed|connecting dial|.|.|.|.|connecting dial|."
            ),
            (
                .closing, [.connect, .close],
                "connecting hangUp dial|.|.|closing sendClose|closed hangUp|closed hangUp|closed hangUp|closed hangUp"
                    + "|closed hangUp"
            ),
            (.closed, [.close], "connecting hangUp dial|.|.|.|.|.|.|.|."),
            (.failed, [.connect, .fatal(error)], "connecting hangUp dial|closed|.|.|.|.|.|.|."),
        ]
        XCTAssertEqual(table.map(\.0), ConnectionState.allCases)
        for (state, path, cells) in table {
            var (prepared, now) = (ConnectionMachine(timeouts: AblySettings.Timeouts()), start)
            for event in path {
                if event == .tick { now = now + .seconds(120) }
                _ = prepared.handle(event, now: now, chance: 0)
            }
            XCTAssertEqual(prepared.state, state)
            let found = events.map { event -> String in
                var machine = prepared
                let actions = machine.handle(event, now: now + .seconds(30), chance: 0)
                let words = actions.filter { [.dial, .hangUp, .sendClose].contains($0) }.map { "\($0)" }
                return actions.isEmpty ? "." : (["\(machine.state)"] + words).joined(separator: " ")
            }
            XCTAssertEqual(found.joined(separator: "|"), cells, "\(state)")
        }
    }

    func testChannel() {
        typealias Event = ChannelMachine.Event
        let events: [Event] = [
            .wanted(true), .wanted(false), .attached, .detached, .error, .reattach, .tick, .connection(.connected),
            .connection(.disconnected), .connection(.suspended), .connection(.closed),
        ]
        let (attach, detach) = ("attaching sendAttach", "detaching sendDetach")
        let table: [(ChannelMachine.State, path: [Event], cells: [String])] = [
            (.detached, [], [attach, ".", detach, ".", "failed", ".", ".", ".", ".", ".", "."]),
            (
                .attaching, [.wanted(true)],
                [".", ".", "attached", "suspended", "failed", ".", "suspended", attach, ".", "suspended", "detached"]
            ),
            (
                .attached, [.wanted(true), .attached],
                [".", detach, ".", attach, "failed", attach, ".", attach, "attaching", "suspended", "detached"]
            ),
            (
                .detaching, [.wanted(true), .attached, .wanted(false)],
                [".", ".", detach, "detached", "detached", ".", "detached", detach, ".", "detached", "detached"]
            ),
            (
                .suspended, [.wanted(true), .detached],
                [".", detach, "attached", attach, "failed", ".", attach, attach, "attaching", ".", "detached"]
            ),
            (.failed, [.wanted(true), .error], [".", ".", detach, ".", ".", attach, ".", ".", ".", ".", "."]),
        ]
        XCTAssertEqual(table.map(\.0), ChannelMachine.State.allCases)
        let timeouts = AblySettings.Timeouts()
        for (state, path, cells) in table {
            var prepared = ChannelMachine(isConnected: true)
            for event in path { _ = prepared.handle(event, now: start, timeouts: timeouts, chance: 0) }
            XCTAssertEqual(prepared.state, state)
            let found = events.map { event -> String in
                var machine = prepared
                let action = machine.handle(event, now: start + .seconds(30), timeouts: timeouts, chance: 0)
                return action.map { "\(machine.state) \($0)" } ?? (machine.state == state ? "." : "\(machine.state)")
            }
            XCTAssertEqual(found, cells, "\(state)")
        }
    }

    func testRetriesGrowToTwiceTheBaseWithJitter() {
        let delays = (1...5).map { ConnectionMachine.retryDelay(base: .seconds(15), attempt: $0, chance: 0).seconds }
        XCTAssertEqual(delays.map { Int($0.rounded()) }, [15, 20, 25, 30, 30])
        XCTAssertEqual(
            ConnectionMachine.retryDelay(base: .seconds(15), attempt: 1, chance: 1).seconds, 12, accuracy: 1e-6)
    }
}
