enum Help {
    static let tagline = "inspect and use the realtime feeds that rtproxyd shares"

    static var overview: String {
        var lines = ["rtctl: \(tagline)", "", "Usage: rtctl [OPTION...] COMMAND [ARGUMENT...]"]
        for group in Command.groups {
            lines += ["", "\(group.title):"] + list(group.commands.map { ($0.name, $0.summary) }, indent: 15)
        }
        lines += ["", "Options:"] + list(Option.global)
        lines += ["", "Example:", "  rtctl subscribe prices item1 item2 --fields bid,ask --table"]
        return (lines + ["", "'rtctl help COMMAND' shows its options and examples."]).joined(separator: "\n")
    }

    static func page(for command: Command) -> String {
        var lines = command.synopses.enumerated().map { "\($0 == 0 ? "Usage:" : "      ") rtctl \($1) [OPTION...]" }
        lines += [""] + wrapped("\(command.summary). \(command.details)", width: 80)
        lines += ["", "Options:"] + list(command.options + [.socket, .json, .text])
        lines += ["", command.examples.count == 1 ? "Example:" : "Examples:"] + command.examples.map { "  \($0)" }
        return lines.joined(separator: "\n")
    }

    private static func list(_ options: [Option]) -> [String] {
        list(options.map { ($0.synopsis, $0.summary) }, indent: 21)
    }

    private static func list(_ entries: [(term: String, meaning: String)], indent: Int) -> [String] {
        entries.flatMap { entry in
            wrapped(entry.meaning, width: 78 - indent).enumerated().map { index, line in
                "  " + (index == 0 ? entry.term : "").padded(to: indent) + line
            }
        }
    }

    private static func wrapped(_ text: String, width: Int) -> [String] {
        var lines: [String] = []
        for word in text.split(separator: " ") {
            if let last = lines.last, last.count + 1 + word.count <= width {
                lines[lines.count - 1] += " \(word)"
            } else {
                lines.append(String(word))
            }
        }
        return lines
    }
}
