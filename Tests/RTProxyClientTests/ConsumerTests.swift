import Foundation
import RTProxyClient
import XCTest

final class ConsumerTests: XCTestCase {
    private struct Refusal: Error {}

    private let daemon = ScriptedDaemon()

    /// Gives the numbers that the handler got, and what `consume` threw.
    private func consume(_ act: @escaping @Sendable (Int) throws -> Void = { _ in }) -> Task<
        ([Int], (any Error)?), Never
    > {
        let client = ProxyClient(socketPath: daemon.path)
        return Task {
            var numbers: [Int] = []
            do {
                try await client.consume("s", consumer: "bot") { event in
                    if case .snapshotClear = event { numbers = [] }
                    guard case .update(let update) = event, let number = Int(update.item) else { return }
                    try act(number)
                    numbers.append(number)
                }
                return (numbers, nil)
            } catch {
                return (numbers, error)
            }
        }
    }

    private func accept(refusing code: String? = nil) async throws -> ScriptedDaemon.Peer {
        let peer = await daemon.accept()
        _ = await peer.read()
        try peer.write(lines: reply(to: 1, error: code))
        return peer
    }

    private func reply(to id: Int, error: String? = nil) -> String {
        error.map { #"{"id":\#(id),"ok":false,"error":{"code":"\#($0)","message":""}}"# }
            ?? #"{"id":\#(id),"ok":true,"sub":1}"#
    }

    /// Reads acks up to the one with that cursor, and gives its id.
    private func ack(of cursor: String, from peer: ScriptedDaemon.Peer) async throws -> Int {
        struct Ack: Decodable { var id: Int, cursor: String }
        while true {
            let line = await peer.read()
            let ack = try JSONDecoder().decode(Ack.self, from: Data(XCTUnwrap(line).utf8))
            if ack.cursor == cursor { return ack.id }
        }
    }

    private let live = #"{"event":"subscription","sub":1,"state":"live","cursor":"c0"}"#
    private func end(_ cursor: String) -> String { #"{"event":"end","sub":1,"cursor":"\#(cursor)"}"# }

    private func updates(_ numbers: some Sequence<Int>, cursor: String? = nil, more: String = "") -> String {
        numbers.map {
            #"{"event":"update","sub":1,"item":"\#($0)","time":5,"fields":{},"cursor":"\#(cursor ?? "c\($0)")"\#(more)}"#
        }.joined(separator: "\n")
    }

    func testHandlingDoesNotWaitForAcksAndLostOnesBringNoRepeat() async throws {
        let run = consume()
        _ = try await accept(refusing: "in_use")
        _ = try await accept(refusing: "disk")
        let first = try await accept()
        try first.write(lines: live, updates(1...200))
        try first.close()
        let second = try await accept()
        try second.write(lines: live, updates(1...300), end("c300"))
        try await second.write(lines: reply(to: ack(of: "c300", from: second), error: "disk"))
        try await second.write(lines: reply(to: ack(of: "c300", from: second)))
        let (numbers, error) = await run.value
        XCTAssertEqual(numbers, Array(1...300))
        XCTAssertNil(error)
    }

    func testASnapshotThatWasCutIsCompleted() async throws {
        let run = consume()
        let first = try await accept()
        try first.write(lines: live, updates([1], cursor: "c0"))
        try first.close()
        let second = try await accept()
        let clear = #"{"event":"snapshot-clear","sub":1,"item":"1","cursor":"c0"}"#
        try second.write(lines: live, clear, updates([1, 2], cursor: "c0"), updates([3]), end("c3"))
        try await second.write(lines: reply(to: ack(of: "c3", from: second)))
        let (numbers, _) = await run.value
        XCTAssertEqual(numbers, [1, 2, 3])
    }

    func testWhenTheHandlerThrowsOrIsCancelledOnlyWhatItHandledIsAcknowledged() async throws {
        for throwing in [true, false] {
            let run = consume { number in
                if throwing, number == 3 { throw Refusal() }
                if !throwing, number == 2 { withUnsafeCurrentTask { $0?.cancel() } }
            }
            let peer = try await accept()
            try peer.write(lines: live, updates(1...5))
            try await peer.write(lines: reply(to: ack(of: "c2", from: peer)))
            let (numbers, error) = await run.value
            let further = await peer.read()
            XCTAssertEqual(numbers, [1, 2])
            XCTAssertEqual(error.map { $0 is Refusal }, throwing ? true : nil)
            XCTAssertNil(further)
        }
    }

    func testAReaderResumesByCursorKeepsItsEndAndStopsThere() async throws {
        let client = ProxyClient(socketPath: daemon.path)
        let run = Task {
            var words: [String] = []
            for try await event in try await client.read("s", from: .start, until: .now) {
                switch event {
                case .update(let update): words.append(update.item)
                case .other(let name, _): words.append(name)
                case .subscription(let state): words.append(state.rawValue)
                default: words.append("\(event)")
                }
            }
            return words
        }
        let first = try await accept()
        try first.write(lines: updates([1], more: #","key":"k","command":"ADD""#))
        try first.close()
        let second = await daemon.accept()
        let request = await second.read() ?? ""
        XCTAssertTrue(request.contains(#""since":"c1""#) && request.contains(#""until":1"#), request)
        try second.write(lines: reply(to: 1), updates([2]), end("c2"))
        let words = try await run.value
        XCTAssertEqual(words, ["1", "stale", #"snapshotClear(item: "1")"#, "2", "end"])
    }
}
