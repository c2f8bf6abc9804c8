import ProxyProtocol

/// The manual pages, in roff.
enum Manual {
    static var pages: [(file: String, text: String)] { [("rtctl.1", rtctl), ("rtproxyd.8", rtproxyd)] }

    private static var rtctl: String {
        var lines = head("rtctl", section: 1, Help.tagline, synopsis: "[OPTION...] COMMAND [ARGUMENT...]")
        lines += [
            ".SH DESCRIPTION",
            roff(
                """
                rtctl talks to rtproxyd over its Unix socket. On a terminal it prints for people, and shows control \
                characters in feed data instead of obeying them. Into a pipe or file it prints JSON lines. No format \
                hides a gap or stale data.
                """),
            ".SH OPTIONS",
        ]
        lines += Option.global.flatMap { entry($0.synopsis, $0.summary) } + [".SH COMMANDS"]
        for command in Command.all {
            lines +=
                [".SS \(roff(command.synopses[0]))"]
                + command.synopses.dropFirst().flatMap { [".B \(roff($0))", ".PP"] }
            lines.append(roff("\(command.summary). \(command.details)"))
            lines += command.options.flatMap { entry($0.synopsis, command.meaning(of: $0)) }
            lines += [".PP", ".EX"] + command.examples.map(roff) + [".EE"]
        }
        lines += [".SH EXIT STATUS"] + entry("0", "Success.")
        lines += Failure.Status.allCases.flatMap { entry("\($0.rawValue)", $0.meaning) }
        lines += [".SH ENVIRONMENT"] + entry("RTPROXY_SOCKET", "The socket, unless --socket names one.")
        lines += entry("NO_COLOR", "If set and not empty, no colours are used.")
        return (lines + [".SH SEE ALSO", ".BR rtproxyd (8)"]).joined(separator: "\n")
    }

    private static var rtproxyd: String {
        var lines = head(
            "rtproxyd", section: 8, "share realtime sessions among local programs",
            synopsis: "[--config FILE] [--socket PATH] [--check]")
        lines += [
            ".SH DESCRIPTION",
            roff(
                """
                rtproxyd holds one session to each configured Lightstreamer, Ably or dataBridges server. Programs on \
                the machine share it through a Unix socket that speaks JSON lines, and need no vendor SDK and no \
                secret. It stays in the foreground, and is normally run by systemd as rtproxyd.service.
                """),
            ".SH OPTIONS",
        ]
        lines += entry("--config FILE", "Read this configuration instead of /etc/rtproxy/rtproxy.toml.")
        lines += entry("--socket PATH", "Listen here instead of on the configured socket.")
        lines += entry("--check", "Check the configuration, say which servers the session limit holds back, and exit.")
        lines += entry("--version", "Show the version.") + entry("--help", "Show help.")
        lines += [".SH SIGNALS"] + entry("SIGHUP", "Reload the configuration. A bad file is refused whole.")
        lines += entry("SIGTERM", "Close the upstream sessions and exit.")
        lines += [".SH EXIT STATUS"] + entry("0", "A clean stop.") + entry("78", "The configuration is bad.")
        lines += [".SH FILES"] + entry("/etc/rtproxy/rtproxy.toml", "The configuration.")
        lines += entry("/run/rtproxy.sock", "The socket, open to the group rtproxy.")
        lines += entry("/run/rtproxy/rtproxy.sock", "The same, in a folder that containers can mount.")
        return (lines + [".SH SEE ALSO", ".BR rtctl (1)"]).joined(separator: "\n")
    }

    private static func head(_ name: String, section: Int, _ tagline: String, synopsis: String) -> [String] {
        [
            ".TH \(name.uppercased()) \(section) \"\" \"rtproxy \(Product.version)\"", ".SH NAME",
            "\(name) \\- \(tagline)", ".SH SYNOPSIS", ".B \(name)", roff(synopsis),
        ]
    }

    private static func entry(_ term: String, _ meaning: String) -> [String] {
        [".TP", "\\fB\(roff(term))\\fR", roff(meaning)]
    }

    /// Keeps hyphens and quotes as typed, so that examples can be pasted.
    private static func roff(_ text: String) -> String {
        let escapes: [Character: String] = ["\\": "\\e", "-": "\\-", "'": "\\(aq", "\"": "\\(dq"]
        return "\\&" + text.map { escapes[$0] ?? String($0) }.joined()
    }
}
