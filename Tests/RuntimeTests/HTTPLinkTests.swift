import UpstreamAPI
import XCTest

@testable import Runtime

final class HTTPLinkTests: XCTestCase {
    private final class Recorder: LinkListener {
        let appsAwaitingOutput = 0
        var ends: [LinkEvent] = []

        func link(_ link: LinkID, reported event: LinkEvent) {
            if case .opened = event { return }
            ends.append(event)
        }

        func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {}
        func link(_ link: LinkID, isBehindSince arrival: Instant) {}
    }

    private func listenOnAFreePort() throws -> (port: Int, socket: Int32) {
        for port in 20_000..<20_100 {
            if let socket = try? ListenAddress(":\(port)").listen() { return (port, socket) }
        }
        throw SystemError("no port is free")
    }

    func testAPostIsNotRepeatedWhenAKeptConnectionClosesWithoutAnAnswer() throws {
        let (loop, recorder) = (try EventLoop(), Recorder())
        let links = try Links(loop: loop)
        links.listener = recorder
        let address = try listenOnAFreePort()
        defer { close(address.socket) }

        var bodies: [String] = []
        let acceptor = Acceptor(address.socket, on: loop) { connection in
            loop.watch(connection, for: .readable) { _ in
                var bytes = [UInt8](repeating: 0, count: 4096)
                let count = max(0, read(connection, &bytes, bytes.count))
                let body = String(decoding: bytes[..<count].suffix(3), as: UTF8.self)
                if count > 0 { bodies.append(body) }
                let answer = "HTTP/1.1 204 No Content\r\n\r\n"
                guard body != "one" else {
                    _ = write(connection, answer, answer.utf8.count)
                    return
                }
                loop.unwatch(connection)
                close(connection)
            }
        }
        var direct = NetworkSettings()
        direct.proxy = ""
        for (number, body) in ["one", "two"].enumerated() {
            let request = HTTPRequest(url: "http://127.0.0.1:\(address.port)/", body: Array(body.utf8))
            links.open(LinkID(number), .http(request), network: direct)
            while recorder.ends.count == number { try loop.runTurn() }
        }
        withExtendedLifetime(acceptor) {}
        XCTAssertEqual(bodies, ["one", "two"])
        let failure = LinkFailure(.broken, "127.0.0.1:\(address.port) closed the connection without an answer")
        XCTAssertEqual(recorder.ends, [.ended(closeCode: nil), .failed(failure)])
    }
}
