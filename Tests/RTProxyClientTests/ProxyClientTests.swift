import Foundation
import RTProxyClient
import XCTest

final class ProxyClientTests: XCTestCase {
    private let daemon = ScriptedDaemon()
    private var client: ProxyClient { ProxyClient(socketPath: daemon.path) }

    private static func update(_ value: Int, _ more: String = "") -> String {
        #"{"event":"update","sub":1,"item":"a","snapshot":false,"time":5,"fields":{"n":"\#(value)","x":null},"changed":["n"]\#(more)}"#
    }

    private func open(_ mode: SubscriptionMode, options: JSONObject = [:]) async throws -> (
        EventStream, ScriptedDaemon.Peer
    ) {
        let client = client
        async let stream = client.subscribe("s", items: ["a"], fields: ["n"], mode: mode, options: options)
        let peer = await daemon.accept()
        _ = await peer.read()
        try peer.write(lines: #"{"id":1,"ok":true,"sub":1}"#)
        return (try await stream, peer)
    }

    private static func take(_ count: Int, from stream: EventStream) async throws -> [String] {
        var summaries: [String] = []
        for try await event in stream {
            switch event {
            case .update(let update): summaries.append(update["n"] ?? "null")
            case .subscription(let state): summaries.append(state.rawValue)
            case .gap(_, let reason): summaries.append("gap \(reason?.rawValue ?? "")")
            case .snapshotClear(let item): summaries.append("clear \(item)")
            case .message(let message): summaries.append(message.bytes.map { "\($0)" } ?? message.data.text)
            case .other(let name, _): summaries.append(name)
            default: summaries.append("\(event)")
            }
            if summaries.count == count { break }
        }
        return summaries
    }

    private func code<Value>(of task: Task<Value, any Error>) async -> ErrorCode? {
        if case .failure(let error as ClientError) = await task.result { error.code } else { nil }
    }

    func testAStreamResumesAfterTheLastWholeEventAndAsksForNoSnapshot() async throws {
        let (stream, first) = try await open(.distinct, options: ["snapshot": true])
        try first.write(Self.update(1, #","cursor":"c1""#) + "\n" + Self.update(2, #","cursor":"c2""#).dropLast(3))
        try first.close()
        async let events = ProxyClientTests.take(3, from: stream)
        let second = await daemon.accept()
        let request = await second.read() ?? ""
        XCTAssertTrue(request.contains(#""since":"c1""#) && !request.contains("snapshot"), request)
        try second.write(lines: #"{"id":1,"ok":true,"sub":9}"#, Self.update(2))
        let seen = try await events
        XCTAssertEqual(seen, ["1", "stale", "2"])
    }

    func testLiveAndGapsMoveTheCursorAndStaleSaysWhy() async throws {
        let client = client
        async let opening = client.subscribe("s", channel: "c", staleAfter: .milliseconds(1500))
        let first = await daemon.accept()
        let asked = await first.read() ?? ""
        XCTAssertTrue(asked.contains(#""staleAfter":1.5"#), asked)
        try first.write(
            lines: #"{"id":1,"ok":true,"sub":1}"#, #"{"event":"subscription","sub":1,"state":"live","cursor":"c0"}"#,
            #"{"event":"subscription","sub":1,"state":"stale","reason":"quiet"}"#,
            #"{"event":"subscription","sub":1,"state":"stale","error":{"code":"refused","message":"busy"}}"#,
            #"{"event":"gap","sub":1,"lost":null,"reason":"reconnect","cursor":"c1"}"#)
        try first.close()
        let stream = try await opening
        var seen: [String] = []
        for _ in 0..<4 {
            _ = try await Self.take(1, from: stream)
            let (cursor, isQuiet, error) = await (stream.cursor, stream.isQuiet, stream.error)
            seen.append("\(cursor ?? "-") \(isQuiet) \(error?.message ?? "-")")
        }
        XCTAssertEqual(seen, ["c0 false -", "c0 true -", "c0 false busy", "c1 false busy"])
        async let events = ProxyClientTests.take(2, from: stream)
        let second = await daemon.accept()
        let request = await second.read() ?? ""
        XCTAssertTrue(request.contains(#""since":"c1""#), request)
        try second.write(lines: #"{"id":1,"ok":true,"sub":9}"#, Self.update(2))
        let resumed = try await events
        XCTAssertEqual(resumed, ["stale", "2"])
    }

    func testAClearThatNamesAChannelIsOneOfItsMembers() async throws {
        let (stream, peer) = try await open(.raw)
        try peer.write(lines: #"{"event":"snapshot-clear","sub":1,"item":"c","channel":"c"}"#)
        let seen = try await Self.take(1, from: stream)
        XCTAssertEqual(seen, [#"presenceClear(channel: "c")"#])
    }

    func testWithoutACursorThereIsAGapAndATableIsCleared() async throws {
        let (stream, first) = try await open(.command)
        try first.write(lines: Self.update(1, #","key":"k","command":"ADD""#))
        try first.close()
        async let events = ProxyClientTests.take(4, from: stream)
        try await daemon.accept().close()
        let third = await daemon.accept()
        _ = await third.read()
        try third.write(lines: #"{"id":1,"ok":true,"sub":9}"#)
        let seen = try await events
        XCTAssertEqual(seen, ["1", "stale", "gap restart", "clear a"])
    }

    func testCancellingTheReaderUnsubscribes() async throws {
        let (stream, peer) = try await open(.merge)
        let reader = Task { try await ProxyClientTests.take(1, from: stream) }
        await Task.yield()
        reader.cancel()
        let seen = try await reader.value
        XCTAssertEqual(seen, [])
        var byte: UInt8 = 0
        XCTAssertEqual(recv(peer.handle.fileDescriptor, &byte, 1, Int32(MSG_DONTWAIT)), 0)
        withExtendedLifetime(stream) {}
    }

    func testEventsThatAreReadButNotHandedOutMoveNoCursorAndEndWithTheStream() async throws {
        let (stream, peer) = try await open(.raw)
        try peer.write(lines: Self.update(1, #","cursor":"c1""#), Self.update(2, #","cursor":"c2""#))
        let first = try await Self.take(1, from: stream)
        let cursor = await stream.cursor
        await stream.close()
        let rest = try await Self.take(1, from: stream)
        XCTAssertEqual(first + [cursor] + rest, ["1", "c1"])
    }

    func testALineThatCannotBeReadEndsTheStreamAfterThoseBeforeIt() async throws {
        for bad in ["", "[]", #"{"event":"update","item":"a"}"#] {
            let (stream, peer) = try await open(.merge)
            try peer.write(lines: Self.update(1), bad, Self.update(2))
            let seen = try await Self.take(1, from: stream)
            let failure = await code(of: Task { try await ProxyClientTests.take(1, from: stream) })
            XCTAssertEqual(seen + [failure?.rawValue], ["1", "unsupported"])
        }
    }

    func testALineSortsKeysAndNormalisesNumbers() async throws {
        let (stream, peer) = try await open(.merge)
        try peer.write(lines: #"{"event":"message","channel":"c","time":1,"data":{"z":[1.10,1e2,-5E-1],"a":null}}"#)
        let seen = try await Self.take(1, from: stream)
        XCTAssertEqual(seen, [#"{"a":null,"z":[1.1,100,-0.5]}"#])
    }

    func testAnIdleStreamPushesBackAndLosesNothing() async throws {
        let (stream, peer) = try await open(.merge)
        var count = 0
        while count < 100_000 {
            let line = Self.update(count) + "\n"
            guard send(peer.handle.fileDescriptor, line, line.utf8.count, Int32(MSG_DONTWAIT)) > 0 else { break }
            count += 1
        }
        XCTAssertLessThan(count, 100_000)
        let seen = try await ProxyClientTests.take(count, from: stream)
        XCTAssertEqual(seen, (0..<count).map(String.init))
    }

    func testMessagesAndUnknownEventsAndThenAFailure() async throws {
        let (stream, peer) = try await open(.merge)
        try peer.write(
            lines: #"{"event":"message","channel":"c","name":null,"time":1,"data":{"id":12345678901234567891}}"#,
            #"{"event":"message","channel":"c","time":1,"data":"AAH/","encoding":"base64"}"#, #"{"event":"novel"}"#,
            #"{"event":"subscription","state":"failed","error":{"code":"refused","message":"no"}}"#)
        let seen = try await ProxyClientTests.take(3, from: stream)
        XCTAssertEqual(seen, [#"{"id":12345678901234567891}"#, "[0, 1, 255]", "novel"])
        let failure = await code(of: Task { try await ProxyClientTests.take(1, from: stream) })
        XCTAssertEqual(failure, .refused)
    }

    func testASendThatIsCutOffIsUnknownAndNeverRepeated() async throws {
        let client = client
        let order = Task { try await client.send("s", data: "BUY") }
        let first = await daemon.accept()
        _ = await first.read()
        try first.close()
        let outcome = await code(of: order)
        XCTAssertEqual(outcome, .outcomeUnknown)
        async let reply = client.request("ping")
        let second = await daemon.accept()
        let request = await second.read()
        XCTAssertEqual(request, #"{"id":1,"op":"ping"}"#)
        try second.write(lines: #"{"id":1,"ok":true}"#)
        _ = try await reply
    }

    func testRepliesMayOvertakeAndARefusalWithoutAnIdGoesToTheLongRequest() async throws {
        let client = client
        let short = Task { try await client.send("s", data: "BUY") }
        let peer = await daemon.accept()
        _ = await peer.read()
        let long = Task { try await client.send("s", data: .string(String(repeating: "x", count: 300_000))) }
        let request = await peer.read()
        XCTAssertGreaterThan(request?.utf8.count ?? 0, 300_000)
        try peer.write(lines: #"{"ok":false,"error":{"code":"too_large","message":"no"}}"#)
        let refusal = await code(of: long)
        XCTAssertEqual(refusal, .tooLarge)
        try peer.write(lines: #"{"id":1,"ok":true,"outcome":"processed"}"#)
        let reply = try await short.value
        XCTAssertEqual(reply["outcome"], "processed")
    }

    func testPartsEndWithTheReply() async throws {
        let parts = try client.parts("call")
        let peer = await daemon.accept()
        try peer.write(lines: #"{"id":1,"more":true,"data":"a"}"#, #"{"id":1,"ok":true,"data":"b"}"#)
        var seen: [String] = []
        for try await part in parts { seen.append(try part.decodeData()) }
        XCTAssertEqual(seen, ["a", "b"])
    }

    func testAnAbsentDaemonMeansNotSent() async {
        let absent = ProxyClient(socketPath: daemon.path + ".absent")
        let outcome = await code(of: Task { try await absent.send("s", data: "BUY") })
        XCTAssertEqual(outcome, .notConnected)
    }
}
