import CWslay
import Codecs

/// Reads a client's frames with wslay. Text is passed on as it comes, so the limits on lines are the only ones.
final class WebSocketReader {
    /// What the last bytes came to. Each message ends a line.
    private(set) var text: [UInt8] = []
    /// Pongs, and the close that answers a close or a fault.
    private(set) var replies: [UInt8] = []

    private var wslay: wslay_event_context_ptr?
    private var unread = UnsafeBufferPointer<UInt8>(start: nil, count: 0)
    /// Bytes that belong to no complete frame yet.
    private var loose: UInt64 = 0
    private var frame = wslay_event_on_frame_recv_start_arg()
    private var isMidMessage = false

    init() {
        var callbacks = wslay_event_callbacks(
            recv_callback: { _, buffer, capacity, _, reader in WebSocketReader.at(reader).fill(buffer, capacity) },
            send_callback: { _, bytes, count, _, reader in
                WebSocketReader.at(reader).replies += UnsafeBufferPointer(start: bytes, count: count)
                return count
            },
            genmask_callback: nil,
            on_frame_recv_start_callback: { _, frame, reader in WebSocketReader.at(reader).begin(frame!.pointee) },
            on_frame_recv_chunk_callback: { _, chunk, reader in WebSocketReader.at(reader).take(chunk!.pointee) },
            on_frame_recv_end_callback: { _, reader in WebSocketReader.at(reader).endFrame() },
            on_msg_recv_callback: nil)
        wslay_event_context_server_init(&wslay, &callbacks, Unmanaged.passUnretained(self).toOpaque())
        wslay_event_config_set_no_buffering(wslay, 1)
    }

    deinit { wslay_event_context_free(wslay) }

    /// It then holds nothing, so it can be dropped.
    var isBetweenMessages: Bool { loose == 0 && !isMidMessage }
    /// The client has closed, or broken the rules.
    var hasEnded: Bool { wslay_event_get_read_enabled(wslay) == 0 }

    func read(_ bytes: Span<UInt8>) {
        (text, replies) = ([], [])
        loose &+= UInt64(bytes.count)
        bytes.withUnsafeBufferPointer {
            unread = $0
            while !unread.isEmpty, !hasEnded, wslay_event_recv(wslay) == 0 {}
        }
        wslay_event_send(wslay)
    }

    private static func at(_ pointer: UnsafeMutableRawPointer?) -> WebSocketReader {
        Unmanaged<WebSocketReader>.fromOpaque(pointer!).takeUnretainedValue()
    }

    private var isControlFrame: Bool { frame.opcode >= WebSocketWire.Opcode.close.rawValue }

    private func fill(_ buffer: UnsafeMutablePointer<UInt8>?, _ capacity: Int) -> Int {
        let count = min(capacity, unread.count)
        guard count > 0, let start = unread.baseAddress else {
            wslay_event_set_error(wslay, WSLAY_ERR_WOULDBLOCK.rawValue)
            return -1
        }
        buffer?.update(from: start, count: count)
        unread = UnsafeBufferPointer(rebasing: unread[count...])
        return count
    }

    private func begin(_ new: wslay_event_on_frame_recv_start_arg) {
        frame = new
        guard frame.opcode == WebSocketWire.Opcode.binary.rawValue else { return }
        let reason = Array("send the lines as text".utf8)
        wslay_event_queue_close(wslay, CloseCode.binary.rawValue, reason, reason.count)
        wslay_event_shutdown_read(wslay)
    }

    private func take(_ chunk: wslay_event_on_frame_recv_chunk_arg) {
        if !isControlFrame, !hasEnded { text += UnsafeBufferPointer(start: chunk.data, count: chunk.data_length) }
    }

    private func endFrame() {
        // wslay accepts only the shortest header, which has a mask of four bytes.
        var size = frame.payload_length + 4
        WebSocketWire.header(.text, size: Int(frame.payload_length)) { _ in size += 1 }
        loose &-= size
        guard !isControlFrame, !hasEnded else { return }
        isMidMessage = frame.fin == 0
        if !isMidMessage { text.append(UInt8(ascii: "\n")) }
    }
}

/// Why the daemon closes a WebSocket.
enum CloseCode: UInt16 {
    case stopping = 1001
    case binary = 1003
    case refused = 1008
    case restarting = 1012
}
