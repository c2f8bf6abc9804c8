/// toml++ quotes what it stumbled over, and that may be a password whose quotes were forgotten.
enum SyntaxAdvice {
    /// The parser's description without any text from the file.
    static func reword(_ description: String) -> String {
        let parts = description.split(separator: ": ", maxSplits: 1).map(String.init)
        let subject = parts.count == 2 ? parts[0] : ""
        let problem = parts.last ?? ""
        if problem.hasPrefix("cannot redefine") { return "this key or table is already defined; keep one" }
        if problem.lowercased().contains("utf-8") { return "the file is not UTF-8; save it in that encoding" }
        if problem.hasPrefix(#"expected '\n' after '\r'"#) { return "save the file with LF or CRLF line ends" }
        if problem.hasPrefix("leading zero") { return "a number cannot begin with 0; a mode goes in quotes: \"0660\"" }
        if ["value", "boolean", "floating-point", "integer", "date", "time"].contains(where: subject.hasSuffix) {
            return "expected a number, true, false, a list, or text in straight quotes, as in key = \"text\""
        }
        if problem.contains("escape sequence") {
            return "a backslash starts an escape; double it, or put the text in 'single quotes'"
        }
        if subject.hasSuffix("string") { return "a string is not closed, or holds a control character" }
        // What the parser expected comes first, and what it saw after ", saw".
        guard problem.hasPrefix("expected"), let expected = problem.split(separator: ", saw").first,
            expected.count < problem.count
        else { return "expected key = value, a [table] or a # comment" }
        return String(expected)
    }
}
