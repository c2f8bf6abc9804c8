import CShims
import CSystemd
import Glibc

/// What passes between the daemon and systemd. Without systemd, all of it does nothing.
final class ServiceManager {
    /// The names under which descriptors wait in the fd store.
    enum Stored: String {
        case handOver = "handover"
        case crashNotes = "crash-notes"
        /// The last good one.
        case configuration
        /// A socket that the daemon bound itself, for want of a socket unit.
        case ownListener = "own-listener"
        case httpListener = "http-listener"
        case metricsListener = "metrics-listener"
    }

    let isPresent = getenv("NOTIFY_SOCKET") != nil
    /// The sockets of the socket unit.
    private(set) var listeners: [Int32] = []

    private var inherited: [Stored: Int32] = [:]
    private var lastStatus = ""

    init() {
        var names: UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>?
        let count = sd_listen_fds_with_names(1, &names)
        defer { free(names) }
        for index in 0..<max(0, count) {
            let descriptor = SD_LISTEN_FDS_START + index
            let name = names?[Int(index)]
            defer { free(name) }
            if let kind = name.flatMap({ Stored(rawValue: String(cString: $0)) }) {
                if let older = inherited.updateValue(descriptor, forKey: kind) { close(older) }
            } else if sd_is_socket_unix(descriptor, rt_socket_stream, 1, nil, 0) > 0 {
                listeners.append(descriptor)
            } else {
                // Only a Unix socket tells who is calling. Anything else was stored by another version, or is a mistake.
                close(descriptor)
                if let name { notify("FDSTOREREMOVE=1\nFDNAME=\(String(cString: name))") }
            }
        }
    }

    func notify(_ state: String) { sd_notify(0, state) }

    func show(status: String) {
        guard status != lastStatus else { return }
        lastStatus = status
        notify("STATUS=\(Log.escaped(status))")
    }

    func store(_ descriptor: Int32, as name: Stored) -> Bool {
        sd_pid_notify_with_fds(0, 0, "FDSTORE=1\nFDNAME=\(name.rawValue)\nFDPOLL=0", [descriptor], 1) > 0
    }

    /// What the last process stored under that name. systemd forgets it.
    func take(_ name: Stored) -> Int32? {
        guard let descriptor = borrow(name) else { return nil }
        forget(name)
        return descriptor
    }

    /// Like `take`, but systemd keeps it for the next process too.
    func borrow(_ name: Stored) -> Int32? { inherited.removeValue(forKey: name) }

    func forget(_ name: Stored) { notify("FDSTOREREMOVE=1\nFDNAME=\(name.rawValue)") }
}
