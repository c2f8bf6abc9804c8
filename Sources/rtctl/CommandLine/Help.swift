import ProxyProtocol

enum Help {
    static let tagline = "inspect and use the realtime feeds that rtproxyd shares"

    static var overview: String {
        var lines = ["rtctl: \(tagline)", "", "Usage: rtctl [OPTION...] COMMAND [ARGUMENT...]"]
        for group in Command.groups {
            lines += ["", "\(group.title):"] + list(group.commands.map { ($0.name, $0.summary) }, indent: 15)
        }
        lines += ["", "Options:"] + list(Option.global, meaning: \.summary)
        lines += ["", "Example:", "  rtctl subscribe prices item1 item2 --fields bid,ask --table"]
        return (lines + ["", "'rtctl help COMMAND' shows its options and examples."]).joined(separator: "\n")
    }

    static func page(for command: Command) -> String {
        var lines = command.synopses.enumerated().map { index, synopsis in
            // What follows -- is not rtctl's.
            let end = synopsis.firstRange(of: " -- ")?.lowerBound ?? synopsis.endIndex
            return "\(index == 0 ? "Usage:" : "      ") rtctl \(synopsis[..<end]) [OPTION...]\(synopsis[end...])"
        }
        lines += [""] + "\(command.summary). \(command.details)".trimmed.wrapped(to: 80)
        lines += ["", "Options:"] + list(command.options + [.socket, .json, .text], meaning: command.meaning)
        lines += ["", command.examples.count == 1 ? "Example:" : "Examples:"] + command.examples.map { "  \($0)" }
        return lines.joined(separator: "\n")
    }

    private static func list(_ options: [Option], meaning: (Option) -> String) -> [String] {
        list(options.map { ($0.synopsis, meaning($0)) }, indent: 21)
    }

    private static func list(_ entries: [(term: String, meaning: String)], indent: Int) -> [String] {
        entries.flatMap { entry in
            entry.meaning.wrapped(to: 78 - indent).enumerated().map { index, line in
                "  " + (index == 0 ? entry.term : "").padded(to: indent) + line
            }
        }
    }
}
