extension Command {
    static let groups: [(title: String, commands: [Command])] = [
        ("Feeds", feeds), ("Messages and calls", messages), ("The journal", journal), ("Looking inside", inspection),
        ("Administration", administration), ("Help", documentation),
    ]

    private static let selection: [Option] = [.fields, .mode, .dataAdapter, .names, .rewind, .with]
    private static let following: [Option] = [
        .snapshot, .noSnapshot, .maxFrequency, .changedOnly, .presence, .since, .staleAfter, .count, .timeout,
        .reconnect,
    ]

    private static let feeds = [
        Command(
            name: "subscribe", operands: "SERVER ITEM...", otherForms: ["--stream NAME [ITEM...]"],
            summary: "Follow items, a channel or a stream",
            details: """
                With --fields the arguments are items; without, the one argument is a channel. --count counts \
                updates and messages, and if --timeout comes first the exit status is 1. --from, --until and --consumer \
                are for a stream.
                """,
            options: selection + following + [.stream, .from, .until, .consumer, .csv, .table],
            examples: [
                "rtctl subscribe prices item1 item2 --fields bid,ask --table",
                "rtctl subscribe chat news --rewind 10 --json",
                "rtctl subscribe --stream trades --consumer audit >> trades.jsonl",
            ], run: Feeds.subscribe),
        Command(
            name: "get", operands: "SERVER ITEM...", summary: "Print the current values, once",
            details: "It fails rather than print old values, unless --allow-stale is given.",
            options: selection + [.allowStale, .timeout, .csv],
            meanings: [.timeout: "fail if the values have not come within this long (default: 10s)"],
            examples: ["rtctl get prices item1 --fields bid,ask"], run: Feeds.get),
        Command(
            name: "record", operands: "SERVER ITEM...", summary: "Write a subscription to a file, for replay",
            details: "A server with protocol = \"replay\" plays the file. The arguments are those of subscribe.",
            options: [.output] + selection + following,
            examples: ["rtctl record prices item1 --fields bid,ask --timeout 1h --output friday.jsonl"],
            run: Recorder.record),
        Command(
            name: "history", operands: "SERVER CHANNEL", summary: "Print the past messages of a channel",
            details: "The newest come first.", options: [.limit, .count, .forwards, .csv, .with],
            meanings: [.count: "the same as --limit"],
            examples: ["rtctl history chat news --limit 20"], run: Feeds.history),
        Command(
            name: "presence", operands: "SERVER CHANNEL [get|enter]", summary: "List or join the members of a channel",
            details: "A member that enters stays until rtctl ends.",
            options: [.member, .data, .jsonData, .timeout, .reconnect, .with],
            meanings: [.timeout: "how long to wait for the list, or to stay after entering"],
            words: ["get", "enter"],
            examples: ["rtctl presence chat lobby", "rtctl presence chat lobby enter --member alice --data busy"],
            run: Feeds.presence),
    ]

    private static let messages = [
        Command(
            name: "send", operands: "SERVER [CHANNEL] DATA", summary: "Send a message and report its outcome",
            details: """
                If DATA is -, each line of standard input that is not blank is a message; it stops at the first \
                failure and names the line. With --window, the lines already in flight may still arrive, and each one \
                that fails is named. Exit status 4 means that a message may have arrived.
                """,
            options: [.name, .sequence, .queue, .durable, .timeout, .jsonData, .window, .reconnect, .with],
            meanings: [.timeout: "how long each message may wait for its outcome, such as 500ms or 8h"],
            examples: [
                "rtctl send prices 'BUY 10'", "tail -f alerts.log | rtctl send chat news - --name alert",
                "cat backlog.txt | rtctl send chat news - --window 100",
                "rtctl send chat readings 21.5 --durable --timeout 8h",
            ],
            run: Messages.send),
        Command(
            name: "send-status", operands: "SEND_ID", summary: "Show what has become of a durable send",
            details: "The exit status is 1 if it has failed, and 4 if it may have arrived.",
            options: [.wait, .reconnect],
            examples: ["rtctl send-status s-2x81kq0fz3m7c.41 --wait"], run: SendStatus.show),
        Command(
            name: "call", operands: "SERVER TARGET FUNCTION [DATA]", summary: "Call a function of an RPC server",
            options: [.channel, .queue, .timeout, .with],
            meanings: [.timeout: "how long to wait for the answer (default: 30s)"],
            examples: ["rtctl call jobs maths add '[1,2]'"],
            run: Messages.call),
        Command(
            name: "serve", operands: "SERVER FUNCTION -- COMMAND...", summary: "Answer calls by running a command",
            details: """
                The payload is its standard input, and its output, less a last newline, is the answer. A command that \
                fails, or runs past --timeout, raises an exception in the caller. On SIGTERM it \
                finishes the calls that are running. Everything after -- is the command's.
                """,
            options: [.count, .timeout, .reconnect],
            meanings: [.count: "stop after N calls", .timeout: "kill a command that runs for longer (default: 60s)"],
            examples: ["rtctl serve jobs shout --reconnect -- tr a-z A-Z"],
            run: FunctionServer.serve),
        Command(
            name: "mpn", operands: "SERVER ACTION [KEY=VALUE...]", summary: "Manage mobile push notifications",
            details: """
                ACTION is one of \(Messages.pushActions.joined(separator: ", ")). The keys are those of the mpn \
                operations of the socket; items and fields are separated by commas.
                """,
            options: [.count, .timeout, .reconnect],
            meanings: [.count: "stop watch after N events", .timeout: "how long to wait for the answer, or to watch"],
            words: Messages.pushActions,
            examples: [
                "rtctl mpn prices register platform=Google appId=com.example deviceToken=abc", "rtctl mpn prices list",
            ], run: Messages.push),
    ]

    private static let journal = [
        Command(
            name: "streams", operands: "[STREAM]", otherForms: ["purge STREAM"],
            summary: "Show the sizes and ages of streams, or purge one",
            details: "For one stream it shows every detail. purge deletes all its events for good.", words: ["purge"],
            examples: ["rtctl streams", "sudo rtctl streams purge trades"], run: JournalCommands.streams),
        Command(
            name: "consumers", operands: "[STREAM]", otherForms: ["reset STREAM NAME", "remove STREAM NAME"],
            summary: "Show the lag of consumers, or reset or remove one",
            details: """
                LAG counts the events that a consumer has yet to acknowledge. reset moves it to --from or --since. \
                Stop its program before a reset or a removal.
                """,
            options: [.from, .since],
            meanings: [.since: "with reset, carry on after the line with this cursor"],
            words: ["reset", "remove"],
            examples: [
                "rtctl consumers", "rtctl consumers reset trades bot --from 2h", "rtctl consumers remove trades bot",
            ],
            run: JournalCommands.consumers),
        Command(
            name: "export", operands: "STREAM [ITEM...]", summary: "Write a stream as JSON lines, CSV or a recording",
            details: """
                By default it writes all that is kept, up to now, as JSON lines. If it is cut short, it says so and the \
                exit status is not 0.
                """,
            options: [.from, .until, .since, .fields, .names, .csv, .recording, .output, .reconnect, .with],
            examples: [
                "rtctl export trades --from 2h --csv --output trades.csv",
                "rtctl export ticks item1 --from yesterday --until today --recording",
            ], run: Export.run),
    ]

    private static let inspection = [
        Command(
            name: "status", operands: "[SERVER]", summary: "Show each server and its state",
            details: "For one server it shows every detail.", examples: ["rtctl status"], run: Inspection.status),
        Command(
            name: "top", summary: "Show servers, rates, busy items and slow apps, live",
            details: "Press q to leave. With --json or --text it prints each reading instead.",
            options: [.interval, .count, .timeout, .reconnect], examples: ["rtctl top"], run: Top.run),
        Command(
            name: "doctor", operands: "[SERVER]", summary: "Find out why a feed is quiet",
            details: """
                It checks the socket, the configuration, each server, the fleet, the journal, subscriptions without data \
                and apps that fall behind, says what to do about each problem, and exits 1 if there is one. It opens no \
                session.
                """,
            options: [.staleAfter],
            meanings: [.staleAfter: "an item counts as frozen after this long without an update (default: 60s)"],
            examples: ["sudo rtctl doctor"], run: Doctor.run),
        Command(
            name: "watch", operands: "[SERVER]", summary: "Follow the states and properties of servers",
            options: [.count, .timeout, .reconnect, .csv], examples: ["rtctl watch prices"], run: States.watch),
        Command(
            name: "wait", operands: "[SERVER...]", summary: "Wait until servers are connected",
            details: "Without a name it waits for all. It waits for the daemon too.",
            options: [.timeout],
            meanings: [.timeout: "fail after this long (default: 30s)"],
            examples: ["rtctl wait prices --timeout 2m && ./bot"], run: States.wait),
        Command(
            name: "ping", operands: "[SERVER]", summary: "Check the daemon, or time a round trip to a server",
            examples: ["rtctl ping chat"], run: Inspection.ping),
        Command(
            name: "servers", summary: "List the names of the servers", examples: ["rtctl servers --text"],
            run: Inspection.servers),
        Command(
            name: "options", operands: "SERVER", summary: "Show the current options of a server",
            examples: ["rtctl options prices"], run: Administration.options),
        Command(
            name: "clients", summary: "List the connected apps, their backlogs, memory and losses",
            examples: ["sudo rtctl clients"], run: Inspection.clients),
        Command(
            name: "subscriptions", operands: "[SERVER]", summary: "Show who shares what, and how old it is",
            options: [.limit],
            meanings: [.limit: "show the N busiest items and channels"],
            examples: ["sudo rtctl subscriptions prices"], run: Inspection.subscriptions),
        Command(
            name: "metrics", summary: "Print metrics in OpenMetrics format",
            details: "This is the format in a pipe too, unless --json is given.",
            examples: ["sudo rtctl metrics"], run: Inspection.metrics),
    ]

    private static let administration = [
        Command(
            name: "connect", operands: "SERVER", summary: "Open the session of a closed or failed server",
            examples: ["sudo rtctl connect prices && rtctl wait prices"], run: Administration.order("is connecting")),
        Command(
            name: "disconnect", operands: "SERVER", summary: "Close the session of a server and keep it closed",
            examples: ["sudo rtctl disconnect prices"], run: Administration.order("stays closed until rtctl connect")),
        Command(
            name: "reconnect", operands: "SERVER", summary: "Replace the session of a server",
            examples: ["sudo rtctl reconnect prices"], run: Administration.order("is opening a new session")),
        Command(
            name: "reload", summary: "Apply the changes in the configuration file",
            details: "A bad file is refused whole, and the old configuration stays.", examples: ["sudo rtctl reload"],
            run: Administration.reload),
        Command(
            name: "set", operands: "SERVER NAME=VALUE...", summary: "Change options of a running server",
            details: "NAME VALUE works too. The value null restores the default.",
            examples: ["sudo rtctl set prices forcedTransport=HTTP-STREAMING"], run: Administration.set),
        Command(
            name: "cookies", operands: "SERVER [SET-COOKIE...]", summary: "List or add the cookies of a server",
            examples: ["sudo rtctl cookies prices 'route=eu1; Path=/'"], run: Administration.cookies),
        Command(
            name: "kick", operands: "CLIENT", summary: "Close the connection of an app",
            details: "CLIENT is its number in rtctl clients.", examples: ["sudo rtctl kick 17"],
            run: Administration.kick),
        Command(
            name: "log-level", operands: "[CATEGORY] [LEVEL]", summary: "Show or change what is logged",
            words: Administration.logWords, examples: ["sudo rtctl log-level transport debug"],
            run: Administration.logLevel),
        Command(
            name: "fleet", otherForms: ["move SERVER MEMBER"],
            summary: "Show the fleet, or move a shared server",
            details: """
                It shows who leads each shared server, the members, and the nodes of etcd. move hands a server's \
                session to MEMBER and waits until that leads. MEMBER is its advertise address, its HOST:PORT or its host.
                """,
            words: ["move"], examples: ["sudo rtctl fleet", "sudo rtctl fleet move prices host-b.example.com"],
            run: FleetCommands.run),
        Command(
            name: "resetqueue", operands: "SERVER", summary: "Empty the queue of calls at a dataBridges router",
            examples: ["sudo rtctl resetqueue jobs"], run: Administration.order("was asked to empty its queue")),
        Command(
            name: "token", operands: "new [FILE]", otherForms: ["ticket NAME"],
            summary: "Make a token for HTTP clients, or sign a ticket",
            details: """
                new prints a random token, or writes it to a new FILE that only its owner can read. ticket prints a \
                short-lived stand-in for the token of [tokens.NAME], which may go into a URL. Neither needs the daemon.
                """,
            options: [.tokenFile, .ttl], words: ["new", "ticket"],
            examples: [
                "rtctl token new dashboard-token", "rtctl token ticket dashboard --token-file dashboard-token --ttl 5m",
            ], run: Tokens.run),
    ]

    private static let documentation = [
        Command(
            name: "help", operands: "[COMMAND]", summary: "Show the commands, or the help of one",
            examples: ["rtctl help subscribe"], run: Documentation.help),
        Command(
            name: "completions", operands: "bash|zsh|fish", summary: "Print a completion script for a shell",
            words: Shell.allCases.map(\.rawValue), examples: ["source <(rtctl completions bash)"],
            run: Documentation.completions),
        Command(
            name: "man", operands: "DIRECTORY", summary: "Write the manual pages rtctl.1 and rtproxyd.8",
            examples: ["rtctl man . && man ./rtctl.1"], run: Documentation.manual),
    ]
}
