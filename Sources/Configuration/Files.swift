import FoundationEssentials
import Glibc
import ProxyProtocol

enum Files {
    /// The content of a file of text, without its byte order mark.
    static func read(_ path: String, limit: Int) throws(ProxyError) -> [UInt8] {
        // Without O_NONBLOCK, a reload would hang the daemon on a pipe that has no writer.
        let descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
        guard descriptor >= 0 else { throw lastError }
        defer { close(descriptor) }
        _ = fcntl(descriptor, F_SETFL, 0)
        var content: [UInt8] = []
        var piece = [UInt8](repeating: 0, count: 16 * 1024)
        while content.count <= limit, case let count = Glibc.read(descriptor, &piece, piece.count), count != 0 {
            guard count > 0 else { throw lastError }
            content += piece[..<count]
        }
        return try FileText.checked(content, limit: limit)
    }

    static func folder(of path: String) -> String {
        URL(filePath: path).absoluteURL.deletingLastPathComponent().path
    }

    private static var lastError: ProxyError { ProxyError(.badRequest, String(cString: strerror(errno))) }
}
