import Glibc
import ProxyProtocol

/// Reads a file that a person has saved, in the same way for the daemon and for rtctl.
public enum TextFile {
    private static let largestSecret = 64 << 10

    /// The content, without its byte order mark.
    public static func read(_ path: String, limit: Int) throws(ProxyError) -> [UInt8] {
        // Without O_NONBLOCK, a reload would hang the daemon on a pipe that has no writer.
        let descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
        guard descriptor >= 0 else { throw lastError }
        defer { close(descriptor) }
        _ = fcntl(descriptor, F_SETFL, 0)
        return try read(descriptor, limit: limit)
    }

    /// The content, without the white space around it.
    public static func secret(at path: String) throws(ProxyError) -> String {
        trimmed(try read(path, limit: largestSecret))
    }

    public static func secret(from descriptor: Int32) throws(ProxyError) -> String {
        trimmed(try read(descriptor, limit: largestSecret))
    }

    public static func trimmed(_ text: [UInt8]) -> String {
        // Text copied from a web page may end in a no-break space.
        var scalars = String(decoding: text, as: UTF8.self).unicodeScalars.drop(while: \.properties.isWhitespace)
        while scalars.last?.properties.isWhitespace == true { scalars.removeLast() }
        return String(scalars)
    }

    /// Why that is no secret, as the rest of a sentence about its file.
    public static func fault(of secret: String, isOneLine: Bool) -> String? {
        guard !secret.isEmpty else { return "is empty" }
        let hasBreak = secret.utf8.contains { $0 == UInt8(ascii: "\n") || $0 == UInt8(ascii: "\r") }
        return isOneLine && hasBreak ? "has several lines; it must hold the secret alone" : nil
    }

    private static func read(_ descriptor: Int32, limit: Int) throws(ProxyError) -> [UInt8] {
        var content: [UInt8] = []
        var piece = [UInt8](repeating: 0, count: 16 * 1024)
        while content.count <= limit, case let count = Glibc.read(descriptor, &piece, piece.count), count != 0 {
            guard count > 0 else { throw lastError }
            content += piece[..<count]
        }
        guard content.count <= limit else { throw ProxyError(.tooLarge, "it is larger than \(limit >> 10) KiB") }
        guard !content.contains(0), String(validating: content, as: UTF8.self) != nil else {
            throw ProxyError(.badRequest, "it is not UTF-8 text; save it in that encoding")
        }
        return Array(content[...].withoutByteOrderMark)
    }

    private static var lastError: ProxyError { ProxyError(.badRequest, String(cString: strerror(errno))) }
}
