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
        var text = text
        let (isUnreserved, hexDigits) = (isUnreserved, hexDigits)
        return text.withUTF8 { bytes in
            String(unsafeUninitializedCapacity: bytes.reduce(0) { $0 &+ (isUnreserved[Int($1)] ? 1 : 3) }) { output in
                var count = 0
                for byte in bytes {
                    if isUnreserved[Int(byte)] {
                        output[count] = byte
                        count &+= 1
                    } else {
                        output[count] = UInt8(ascii: "%")
                        (output[count + 1], output[count + 2]) = (hexDigits[Int(byte >> 4)], hexDigits[Int(byte & 15)])
                        count &+= 3
                    }
                }
                return count
            }
        }
    }
}
