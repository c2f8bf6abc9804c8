import CShims
import Glibc
import UpstreamAPI

/// What one process leaves for the next: the daemon's saved state and the apps' connections.
///
/// It travels as one descriptor, a datagram socket with all the others in flight inside it. Storing each connection
/// would cost systemd time quadratic in their number, and would leave it holding copies that keep them open after a
/// crash. A bundle is emptied by being opened, so the same state can never be taken over twice.
struct HandOverBundle {
    var state: MemoryFile
    var lastClient: ClientID
    var clients: [(id: ClientID, descriptor: Int32)]

    private static let batchSize = Int(RT_DESCRIPTORS_PER_MESSAGE)

    /// The descriptor to store. The caller closes it.
    func seal() throws(SystemError) -> Int32 {
        let numbers = [lastClient.number] + clients.map(\.id.number)
        let files = [state, try MemoryFile(named: "clients", holding: numbers.withUnsafeBytes { Array($0) })]
        defer { withExtendedLifetime(files) {} }
        var ends: [Int32] = [-1, -1]
        guard socketpair(AF_UNIX, rt_socket_datagram | rt_socket_close_on_exec, 0, &ends) == 0 else {
            throw SystemError(cannot: "pack the connections")
        }
        defer { close(ends[0]) }
        let descriptors = files.map(\.descriptor) + clients.map(\.descriptor)
        for start in stride(from: 0, to: descriptors.count, by: Self.batchSize) {
            let batch = Array(descriptors[start...].prefix(Self.batchSize))
            guard rt_send_descriptors(ends[0], batch, batch.count) else {
                defer { close(ends[1]) }
                throw SystemError(cannot: "pack the connections")
            }
        }
        return ends[1]
    }

    /// Closes `descriptor`. Nil, with every connection closed, unless the bundle is complete.
    static func open(_ descriptor: Int32) -> HandOverBundle? {
        defer { close(descriptor) }
        var descriptors: [Int32] = []
        var batch = [Int32](repeating: -1, count: batchSize)
        while case let count = rt_receive_descriptors(descriptor, &batch), count > 0 {
            descriptors += batch.prefix(Int(count))
        }
        let files = descriptors.prefix(2).map(MemoryFile.init(adopting:))
        let connections = descriptors.dropFirst(2)
        guard files.count == 2, case let numbers = files[1].content,
            numbers.count == (connections.count + 1) * MemoryLayout<Int>.size
        else {
            for connection in connections { close(connection) }
            return nil
        }
        let ids = numbers.withUnsafeBytes { $0.bindMemory(to: Int.self).map(ClientID.init) }
        return HandOverBundle(
            state: files[0], lastClient: ids[0], clients: zip(ids.dropFirst(), connections).map { ($0, $1) })
    }
}
