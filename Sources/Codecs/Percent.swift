public enum Percent {
    private static let hexDigits = Array("0123456789ABCDEF".utf8)
    private static let isUnreserved = (UInt8.min ... .max).map { byte in
        switch Unicode.Scalar(byte) {
        case "a"..."z", "A"..."Z", "0"..."9", "-", ".", "_", "~": true
        default: false
        }
    }

    /// Escapes all but RFC 3986's unreserved characters, which is safe in any part of an address or a form.
    /// FoundationEssentials escapes only for a given part, and leaves `+`, `&` or `/` alone there.
    public static func encode(_ text: String) -> String {
        var output: [UInt8] = []
        encode(text, to: &output)
        return String(decoding: output, as: UTF8.self)
    }

    public static func encode(_ text: String, to output: inout [UInt8]) {
        var text = text
        let (isUnreserved, hexDigits) = (isUnreserved, hexDigits)
        text.withUTF8 { bytes in
            withUnsafeTemporaryAllocation(of: UInt8.self, capacity: 3 * bytes.count) { encoded in
                var count = 0
                for byte in bytes {
                    if isUnreserved[Int(byte)] {
                        encoded[count] = byte
                        count &+= 1
                    } else {
                        encoded[count] = UInt8(ascii: "%")
                        encoded[count &+ 1] = hexDigits[Int(byte >> 4)]
                        encoded[count &+ 2] = hexDigits[Int(byte & 15)]
                        count &+= 3
                    }
                }
                output.append(contentsOf: UnsafeBufferPointer(rebasing: encoded[..<count]))
            }
        }
    }
}
