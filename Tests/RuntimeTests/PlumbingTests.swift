import CoreSupport
import UpstreamAPI
import XCTest

@testable import Runtime

final class PlumbingTests: XCTestCase {
    func testAnEndpointKeepsItsTargetAndShowsNoMoreThanItsHost() throws {
        let endpoint = try Endpoint(HTTPRequest(url: "WSS://example.com:8443/socket.io/?key=a%20b"))
        XCTAssertEqual(endpoint.url, "https://example.com:8443/socket.io/?key=a%20b")
        XCTAssertEqual(endpoint.authority, "example.com:8443")
        XCTAssertEqual(endpoint.target, "/socket.io/?key=a%20b")
    }

    func testTextCannotAddAHeaderOrPickAProtocol() {
        let urls = ["file:///x", "http://a/ HTTP/1.1", "http://a/\r\nX: 1", "http://u:p@a/", "a"]
        let headers = [
            HTTPHeader("A", "1\r\nB: 2"), HTTPHeader("A", "1\n"), HTTPHeader("A", "\0"), HTTPHeader("A: 1", ""),
        ]
        let requests = urls.map { HTTPRequest(url: $0) } + headers.map { HTTPRequest(url: "http://a", headers: [$0]) }
        for request in requests { XCTAssertThrowsError(try Endpoint(request), "\(request)") }
    }

    func testLogTextCannotFakeALineOrSteerATerminal() {
        XCTAssertEqual(Log.escaped("é\r\n\u{1B}[2J\u{202E}"), #"é\r\n\u{1B}[2J\u{202E}"#)
        XCTAssertLessThan(Log.escaped(String(repeating: "a", count: 100_000)).utf8.count, 4096)
    }

    func testAStalledJournalCostsEntriesAndNoTime() {
        let path = NSTemporaryDirectory() + "journal-\(getpid())"
        let journald = socket(AF_UNIX, Int32(SOCK_DGRAM.rawValue), 0)
        XCTAssertEqual(UnixListener.withAddress(path) { bind(journald, $0, $1) }, 0)
        defer { _ = (close(journald), unlink(path)) }
        let journal = JournaldLog(path: path)
        let entry = LogEntry(level: .warning, category: .session, server: "s", message: "")
        XCTAssertTrue((0..<100_000).contains { !journal.send("entry \($0)", of: entry) })
        var bytes = [UInt8](repeating: 0, count: 200)
        let count = max(recv(journald, &bytes, bytes.count, Int32(MSG_DONTWAIT)), 0)
        XCTAssertEqual(
            String(decoding: bytes[..<count], as: UTF8.self),
            "MESSAGE=entry 0\nPRIORITY=4\nSYSLOG_IDENTIFIER=rtproxyd\nRTPROXY_CATEGORY=session\nRTPROXY_SERVER=s\n")
    }

    func testMetricsListenOnLoopbackUnlessTold() throws {
        for text in ["9464", ":9464", "LocalHost:9464"] {
            XCTAssertEqual(try ListenAddress(text).description, "127.0.0.1:9464")
        }
        XCTAssertEqual(try ListenAddress("[::]:1").description, "[::]:1")
        for text in ["", "127.0.0.1", "example.com:1", ":65536", ":0"] {
            XCTAssertThrowsError(try ListenAddress(text), text)
        }
    }

    func testABundleCarriesConnectionsInOrderAndOnlyOnce() throws {
        let files = try (0..<300).map { try MemoryFile(named: "test", holding: Array(String($0).utf8)) }
        let clients = files.enumerated().map { (id: ClientID($0), descriptor: $1.descriptor) }
        let sealed = try HandOverBundle(
            state: MemoryFile(named: "state", holding: [1, 2, 3]), lastClient: ClientID(999), clients: clients
        ).seal()
        let copy = dup(sealed)
        let bundle = try XCTUnwrap(HandOverBundle.open(sealed))
        XCTAssertEqual(bundle.state.content, [1, 2, 3])
        XCTAssertEqual(bundle.lastClient, ClientID(999))
        XCTAssertEqual(bundle.clients.count, files.count)
        for client in bundle.clients {
            XCTAssertEqual(MemoryFile(adopting: client.descriptor).content, Array(client.id.description.utf8))
        }
        XCTAssertNil(HandOverBundle.open(copy))
    }

    func testATimerFiresWhileMoreSocketsAreBusyThanATurnServes() throws {
        let loop = try EventLoop()
        var ends: [Int32] = [-1, -1]
        pipe(&ends)
        write(ends[1], "x", 1)
        let busy = (0..<300).map { _ in dup(ends[0]) }
        defer { for descriptor in busy + ends { close(descriptor) } }
        for descriptor in busy { loop.watch(descriptor, for: .readable) { _ in } }
        var hasFired = false
        let timer = Runtime.Timer(on: loop) { hasFired = true }
        timer.start(after: .milliseconds(2))
        while !hasFired { try loop.runTurn() }
        XCTAssertNil(timer.deadline)
    }

    func testAnEventFetchedForAClosedDescriptorDoesNotReachItsSuccessor() throws {
        let loop = try EventLoop()
        var pipes = [[Int32]](repeating: [-1, -1], count: 3)
        for index in pipes.indices { pipe(&pipes[index]) }
        defer { for end in pipes.joined() { close(end) } }
        var served: [String] = []
        for (own, other) in [(0, 1), (1, 0)] {
            write(pipes[own][1], "x", 1)
            loop.watch(pipes[own][0], for: .readable) { _ in
                served.append("first")
                loop.unwatch(pipes[other][0])
                dup2(pipes[2][0], pipes[other][0])
                loop.watch(pipes[other][0], for: .readable) { _ in served.append("successor") }
            }
        }
        try loop.runTurn()
        XCTAssertEqual(served, ["first"])
    }
}
