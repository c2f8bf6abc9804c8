import Codecs
import ProxyProtocol
import UpstreamAPI

/// Reads a server's answer to a WebSocket upgrade request, from pieces of any size.
public struct UpgradeReply {
    public enum Outcome: Equatable {
        case incomplete
        /// `rest` is the start of the first frames.
        case accepted(HTTPResponseHead, rest: [UInt8])
        /// Any final status but 101.
        case refused(HTTPResponseHead)
        case malformed(String)
    }

    public static let maxHeadSize = 64 * 1024

    private let expectedAccept: String
    private var line: [UInt8] = []
    private var head: HTTPResponseHead?
    private var size = 0

    /// `key` is the request's Sec-WebSocket-Key.
    public init(key: String) {
        expectedAccept = WebSocketWire.accept(for: key)
    }

    /// Not to be called again after any outcome but `incomplete`.
    public mutating func consume(_ bytes: [UInt8]) -> Outcome {
        for (index, byte) in bytes.enumerated() {
            size += 1
            guard size <= Self.maxHeadSize else { return .malformed("its headers are longer than 64 KiB") }
            guard byte == UInt8(ascii: "\n") else {
                line.append(byte)
                // Another protocol's greeting may never send a line end.
                if head == nil, line.count == 5, !line.elementsEqual("HTTP/".utf8) { return Self.notHTTP }
                continue
            }
            if line.last == UInt8(ascii: "\r") { line.removeLast() }
            defer { line = [] }
            if let outcome = takeLine(rest: bytes[(index + 1)...]) { return outcome }
        }
        return .incomplete
    }

    private static var notHTTP: Outcome { .malformed("it is not HTTP") }

    private mutating func takeLine(rest: ArraySlice<UInt8>) -> Outcome? {
        guard let status = head?.status else {
            head = HTTPResponseHead(statusLine: line)
            return head == nil ? Self.notHTTP : nil
        }
        guard line.isEmpty, let complete = head else {
            if let header = HTTPHeader(line: line) { head?.headers.append(header) }
            return nil
        }
        head = nil
        if status == 101 {
            return problem(with: complete).map { .malformed($0) } ?? .accepted(complete, rest: Array(rest))
        }
        return status < 200 ? nil : .refused(complete)
    }

    /// RFC 6455, section 4.1.
    private func problem(with head: HTTPResponseHead) -> String? {
        guard head.tokens(in: "Upgrade") == ["websocket"] else { return "it does not upgrade to a WebSocket" }
        guard head.tokens(in: "Connection").contains("upgrade") else { return "it lacks Connection: Upgrade" }
        guard head.values(of: "Sec-WebSocket-Accept") == [expectedAccept] else {
            return "its Sec-WebSocket-Accept is wrong"
        }
        guard head.tokens(in: "Sec-WebSocket-Extensions").isEmpty else {
            return "it names an extension that was not offered"
        }
        return nil
    }
}

extension HTTPResponseHead {
    init?(statusLine: some Collection<UInt8>) {
        let words = statusLine.split(maxSplits: 2) { $0 <= UInt8(ascii: " ") }
        guard words.count >= 2, words[0].starts(with: "HTTP/".utf8),
            let status = Int(String(decoding: words[1], as: UTF8.self)), (100...999).contains(status)
        else { return nil }
        self.init(status: status)
    }

    fileprivate func tokens(in name: String) -> [Substring] {
        values(of: name).flatMap { $0.lowercased().split { $0 == "," || $0.isWhitespace } }
    }
}

extension HTTPHeader {
    init?(line: some Collection<UInt8>) {
        guard let colon = line.firstIndex(of: UInt8(ascii: ":")) else { return nil }
        self.init(
            String(decoding: line[..<colon], as: UTF8.self),
            String(decoding: line[colon...].dropFirst(), as: UTF8.self).trimmed)
    }
}
