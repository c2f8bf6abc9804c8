import FoundationEssentials
import ProxyProtocol

public enum Base64 {
    public static func encode(_ bytes: [UInt8]) -> String {
        Data(bytes).base64EncodedString()
    }

    /// The alphabet with `-` and `_`, without padding.
    public static func encodeURLSafe(_ bytes: [UInt8]) -> String {
        String(encode(bytes).prefix { $0 != "=" }.map { $0 == "+" ? "-" : $0 == "/" ? "_" : $0 })
    }

    /// Takes either alphabet, with or without padding.
    public static func decode(_ text: String) -> [UInt8]? { decode(Array(text.utf8)) }

    public static func decode(_ text: [UInt8]) -> [UInt8]? {
        Data(base64Encoded: Data(isCanonical(text) ? text : standardized(text))).map { [UInt8]($0) }
    }

    /// Whether the text is just what `encode` gives for some bytes.
    public static func isCanonical(_ text: [UInt8]) -> Bool {
        let end = text.withUnsafeBufferPointer {
            ByteBlock.findFar(in: $0) {
                !($0.within("a", "z") | $0.within("A", "Z") | $0.within("/", "9") | $0.equal(to: "+"))
            }
        }
        guard text.count.isMultiple(of: 4) else { return false }
        guard end < text.count else { return true }
        // The last group must have the right padding, and no stray bits.
        guard end >= text.count - 2, let last = Data(base64Encoded: Data(text.suffix(4))) else { return false }
        return last.base64EncodedData().elementsEqual(text.suffix(4))
    }

    private static func standardized(_ text: [UInt8]) -> [UInt8] {
        var standard = text.map { byte in
            switch byte {
            case UInt8(ascii: "-"): UInt8(ascii: "+")
            case UInt8(ascii: "_"): UInt8(ascii: "/")
            default: byte
            }
        }
        while !standard.count.isMultiple(of: 4) { standard.append(UInt8(ascii: "=")) }
        return standard
    }
}
