import CWslay
import Codecs

/// Turns bytes into WebSocket messages and back, without I/O.
///
/// It reads with wslay's frame layer: the message layer above that allocates and copies for every message. It writes
/// by itself, since wslay masks one byte at a time.
final class WebSocketFramer {
    typealias Opcode = WebSocketWire.Opcode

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
        input.initialize(to: Channel())
        var callbacks = wslay_frame_callbacks(
            send_callback: nil,
            recv_callback: { buffer, capacity, _, channel in
                let channel = channel!.assumingMemoryBound(to: Channel.self)
                let unread = channel.pointee.unread
                let count = min(capacity, unread.count)
                guard count > 0 else { return -1 }
                UnsafeMutableRawPointer(buffer!).copyMemory(from: unread.baseAddress!, byteCount: count)
                channel.pointee.unread = UnsafeRawBufferPointer(rebasing: unread[count...])
                return count
            },
            genmask_callback: nil)
        wslay_frame_context_init(&wslay, &callbacks, input)
    }

    deinit {
        wslay_frame_context_free(wslay)
        input.deallocate()
    }

    /// Adds one whole, masked frame to `output`. A control frame's payload is cut to the 125 bytes that it may have.
    func encode(_ opcode: Opcode, _ payload: [UInt8]) {
        let count = opcode.isControl ? min(payload.count, 125) : payload.count
        let mask = UInt32(truncatingIfNeeded: masks.next())
        WebSocketWire.header(opcode, size: count, isMasked: true) { output.append($0) }
        withUnsafeBytes(of: mask) { output += $0 }
        output += payload[..<count]
        output.withUnsafeMutableBytes {
            Self.apply(mask, to: UnsafeMutableRawBufferPointer(rebasing: $0.suffix(count)))
        }
    }

    private static func apply(_ mask: UInt32, to bytes: UnsafeMutableRawBufferPointer) {
        guard let start = bytes.baseAddress else { return }
        let words = bytes.count / 4
        for word in 0..<words {
            let masked = start.loadUnaligned(fromByteOffset: 4 &* word, as: UInt32.self) ^ mask
            start.storeBytes(of: masked, toByteOffset: 4 &* word, as: UInt32.self)
        }
        withUnsafeBytes(of: mask) { for index in 4 * words..<bytes.count { bytes[index] ^= $0[index % 4] } }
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
