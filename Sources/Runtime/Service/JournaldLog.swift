import CShims
import CoreSupport
import Glibc

/// Speaks the journal's native protocol, since `sd_journal_sendv` blocks while journald is stalled.
final class JournaldLog: Sendable {
    private let path: String
    private let descriptor = socket(AF_UNIX, rt_socket_datagram | rt_socket_nonblocking | rt_socket_close_on_exec, 0)

    init(path: String = "/run/systemd/journal/socket") {
        self.path = path
        // The default holds under a hundred entries, and a start can write more at once.
        var size: Int32 = 8 << 20
        setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &size, socklen_t(MemoryLayout<Int32>.size))
    }

    deinit { close(descriptor) }

    /// `text` must have no line break. Returns false if the journal cannot take the entry now.
    func send(_ text: String, of entry: LogEntry) -> Bool {
        let priority =
            switch entry.level {
            case .debug: LOG_DEBUG
            case .info: LOG_INFO
            case .warning: LOG_WARNING
            case .error: LOG_ERR
            }
        var fields = "MESSAGE=\(text)\nPRIORITY=\(priority)\nSYSLOG_IDENTIFIER=rtproxyd\n"
        fields += "RTPROXY_CATEGORY=\(entry.category.rawValue)\n"
        if let server = entry.server { fields += "RTPROXY_SERVER=\(Log.escaped(server))\n" }
        let sent = UnixListener.withAddress(path) {
            Int32(sendto(descriptor, fields, fields.utf8.count, 0, $0, $1))
        }
        return sent >= 0
    }
}
