/// How the bytes of a file that a person has saved are read.
public enum FileText {
    public static let largestSecret = 64 << 10

    /// Without its byte order mark.
    public static func checked(_ content: [UInt8], limit: Int) throws(ProxyError) -> [UInt8] {
        guard content.count <= limit else { throw ProxyError(.tooLarge, "it is larger than \(limit >> 10) KiB") }
        guard !content.contains(0), String(validating: content, as: UTF8.self) != nil else {
            throw ProxyError(.badRequest, "it is not UTF-8 text; save it in that encoding")
        }
        return Array(content[...].withoutByteOrderMark)
    }

    /// A `checked` text, without the white space around it.
    public static func trimmed(_ text: [UInt8]) -> String {
        // Text copied from a web page may end in a no-break space.
        var scalars = String(decoding: text, as: UTF8.self).unicodeScalars.drop(while: \.properties.isWhitespace)
        while scalars.last?.properties.isWhitespace == true { scalars.removeLast() }
        return String(scalars)
    }
}
