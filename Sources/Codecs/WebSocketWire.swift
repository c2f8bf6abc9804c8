/// What both ends of a WebSocket write alike (RFC 6455).
public enum WebSocketWire {
    public enum Opcode: UInt8, Sendable {
        case continuation = 0
        case text = 1
        case binary = 2
        case close = 8
        case ping = 9
        case pong = 10

        public var isControl: Bool { rawValue >= 8 }
    }

    /// The Sec-WebSocket-Accept that answers a Sec-WebSocket-Key.
    public static func accept(for key: String) -> String {
        Base64.encode(Digest.sha1(Array((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").utf8)))
    }

    /// Gives `put` the bytes of a frame's header, up to its mask.
    @inlinable public static func header(
        _ opcode: Opcode, size: Int, isFinal: Bool = true, isMasked: Bool = false, put: (UInt8) -> Void
    ) {
        // 126 and 127 stand for a length of two and of eight bytes.
        let (length, extraBytes) = size < 126 ? (size, 0) : size <= 0xFFFF ? (126, 2) : (127, 8)
        put((isFinal ? 0x80 : 0) | opcode.rawValue)
        put((isMasked ? 0x80 : 0) | UInt8(length))
        for place in (0..<extraBytes).reversed() { put(UInt8(truncatingIfNeeded: size >> (8 * place))) }
    }
}
