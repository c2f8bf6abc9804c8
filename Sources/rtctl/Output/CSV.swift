import ProxyProtocol
import RTProxyClient

enum CSV {
    static func row(_ cells: [String]) -> String { cells.map(cell).joined(separator: ",") }

    static func cell(_ value: String) -> String {
        var buffer = TextBuffer()
        write(cell: value, to: &buffer)
        return buffer.text
    }

    static func write(cell text: String, to row: inout TextBuffer) {
        var text = text
        text.withUTF8 { write(cell: $0, to: &row) }
    }

    /// What a spreadsheet would run as a formula gets a leading apostrophe.
    static func write(cell text: JSONView.Bytes, to row: inout TextBuffer) {
        // Spreadsheets in some countries split at semicolons and tabs too.
        let needsQuotes = text.containsByte {
            $0.equal(to: ",") | $0.equal(to: "\"") | $0.equal(to: ";") | $0.within("\t", "\n") | $0.equal(to: "\r")
        }
        if needsQuotes { row.put("\"") }
        if isFormula(text) { row.put("'") }
        guard needsQuotes else { return row.put(text) }
        if text.containsByte(where: { $0.equal(to: "\"") }) {
            writeDoublingQuotes(text, to: &row)
        } else {
            row.put(text)
        }
        row.put("\"")
    }

    /// JSON has a quote every few bytes, so a loop without branches beats searching for each.
    private static func writeDoublingQuotes(_ text: JSONView.Bytes, to row: inout TextBuffer) {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: 2 * text.count) { doubled in
            var count = 0
            for byte in text {
                (doubled[count], doubled[count &+ 1]) = (byte, byte)
                count &+= byte == UInt8(ascii: "\"") ? 2 : 1
            }
            row.put(JSONView.Bytes(rebasing: doubled[..<count]))
        }
    }

    /// A number such as -3.5 is no formula.
    private static func isFormula(_ text: JSONView.Bytes) -> Bool {
        switch text.first(where: { $0 != UInt8(ascii: " ") }).map(Unicode.Scalar.init) {
        case "=", "+", "-", "@", "\t", "\r", "\n": !String(decoding: text, as: UTF8.self).isNumber
        default: false
        }
    }
}
