import CWslay

/// Turns bytes into WebSocket messages and back, without I/O.
///
/// It uses wslay's frame layer: the message layer above that allocates and copies for every message.
final class WebSocketFramer {
    enum Opcode: UInt8 {
        case continuation = 0
        case text = 1
        case binary = 2
        case close = 8
        case ping = 9
        case pong = 10

        var isControl: Bool { rawValue >= 8 }
    }

    enum Failure: Error, Equatable {
        case violation(String)
        case tooLarge
    }

    private static let keptCapacity = 64 * 1024

    /// Encoded frames, for the owner to take.
    var output: [UInt8] = []

    private let maxMessageSize: Int
    private var masks = RandomPool()
    private var wslay: wslay_frame_context_ptr?
    /// Where wslay's callback finds the bytes that `decode` was given.
    private let input = UnsafeMutablePointer<Channel>.allocate(capacity: 1)
    private var assembly = Assembly()

    private struct Channel {
        var unread = UnsafeRawBufferPointer(start: nil, count: 0)
        var owner: UnsafeMutableRawPointer?
    }

    /// What has come of a message or a control frame that did not arrive whole.
    private struct Assembly {
        var opcode: Opcode?
        var message: [UInt8] = []
        var control: [UInt8] = []
        var frameBytesLeft: UInt64 = 0

        var isIdle: Bool { opcode == nil && frameBytesLeft == 0 }
    }

    init(maxMessageSize: Int) {
        self.maxMessageSize = maxMessageSize
        input.initialize(to: Channel(owner: context(of: self)))
        var callbacks = wslay_frame_callbacks(
            send_callback: { bytes, count, _, channel in
                object(channel!.load(as: Channel.self).owner, as: WebSocketFramer.self).output
                    .append(contentsOf: UnsafeBufferPointer(start: bytes, count: count))
                return count
            },
            recv_callback: { buffer, capacity, _, channel in
                let channel = channel!.assumingMemoryBound(to: Channel.self)
                let unread = channel.pointee.unread
                let count = min(capacity, unread.count)
                guard count > 0 else { return -1 }
                UnsafeMutableRawPointer(buffer!).copyMemory(from: unread.baseAddress!, byteCount: count)
                channel.pointee.unread = UnsafeRawBufferPointer(rebasing: unread[count...])
                return count
            },
            genmask_callback: { mask, count, channel in
                let number = object(channel!.load(as: Channel.self).owner, as: WebSocketFramer.self).masks.next()
                withUnsafeBytes(of: number) {
                    UnsafeMutableRawBufferPointer(start: mask, count: count).copyBytes(from: $0.prefix(count))
                }
                return 0
            })
        wslay_frame_context_init(&wslay, &callbacks, input)
    }

    deinit {
        wslay_frame_context_free(wslay)
        input.deallocate()
    }

    /// Adds one whole, masked frame to `output`. A control frame's payload is cut to the 125 bytes that it may have.
    func encode(_ opcode: Opcode, _ payload: [UInt8]) {
        let count = opcode.isControl ? min(payload.count, 125) : payload.count
        payload.withUnsafeBufferPointer { bytes in
            var frame = wslay_frame_iocb(
                fin: 1, rsv: 0, opcode: opcode.rawValue, payload_length: UInt64(count), mask: 1,
                data: bytes.baseAddress, data_length: count)
            wslay_frame_send(wslay, &frame)
        }
    }

    /// Gives each complete message and control frame to `deliver`, which returns false to end decoding for good.
    func decode(
        _ bytes: UnsafeRawBufferPointer, deliver: (Opcode, UnsafeBufferPointer<UInt8>) -> Bool
    ) throws(Failure) {
        input.pointee.unread = bytes
        var state = Assembly()
        swap(&state, &assembly)
        defer { swap(&state, &assembly) }
        var frame = wslay_frame_iocb()
        while true {
            let result = wslay_frame_recv(wslay, &frame)
            if result == WSLAY_ERR_WANT_READ.rawValue {
                if input.pointee.unread.isEmpty { return }
                continue
            }
            guard result >= 0, let opcode = Opcode(rawValue: frame.opcode) else {
                throw .violation("a malformed frame")
            }
            guard frame.rsv == 0, frame.mask == 0 else { throw .violation("a masked or compressed frame") }
            let piece = UnsafeBufferPointer(start: frame.data, count: frame.data_length)
            let isWhole = frame.fin == 1 && frame.payload_length == piece.count && piece.count <= maxMessageSize
            if isWhole, state.isIdle, opcode != .continuation {
                guard deliver(opcode, piece) else { return }
            } else {
                guard try assemble(piece, of: frame, opcode, in: &state, deliver: deliver) else { return }
            }
        }
    }

    private func assemble(
        _ piece: UnsafeBufferPointer<UInt8>, of frame: wslay_frame_iocb, _ opcode: Opcode, in state: inout Assembly,
        deliver: (Opcode, UnsafeBufferPointer<UInt8>) -> Bool
    ) throws(Failure) -> Bool {
        if state.frameBytesLeft == 0 {
            state.frameBytesLeft = frame.payload_length
            if !opcode.isControl {
                guard (opcode == .continuation) == (state.opcode != nil) else {
                    throw .violation("fragments out of order")
                }
                guard frame.payload_length <= maxMessageSize - state.message.count else { throw .tooLarge }
                state.opcode = state.opcode ?? opcode
            }
        }
        state.frameBytesLeft -= UInt64(piece.count)
        if opcode.isControl {
            state.control.append(contentsOf: piece)
            guard state.frameBytesLeft == 0 else { return true }
            defer { state.control = [] }
            return state.control.withUnsafeBufferPointer { deliver(opcode, $0) }
        }
        state.message.append(contentsOf: piece)
        guard state.frameBytesLeft == 0, frame.fin == 1, let kind = state.opcode else { return true }
        defer {
            state.opcode = nil
            state.message.removeAll(keepingCapacity: state.message.capacity <= Self.keptCapacity)
        }
        return state.message.withUnsafeBufferPointer { deliver(kind, $0) }
    }
}
