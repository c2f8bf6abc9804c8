/// Every option of rtctl. The raw value is its long name.
enum Option: String, CaseIterable {
    case socket, json, text, help, version
    case fields, mode, snapshot, since, names, rewind, presence
    case dataAdapter = "data-adapter"
    case maxFrequency = "max-frequency"
    case changedOnly = "changed-only"
    case allowStale = "allow-stale"
    case staleAfter = "stale-after"
    case noSnapshot = "no-snapshot"
    case count, timeout, csv, table, output, interval
    case name, sequence, queue, channel, member, data, limit, forwards, window, with
    case jsonData = "json-data"
    case durable, wait, reconnect
    case stream, from, until, consumer, recording
    case tokenFile = "token-file"
    case ttl

    static let global: [Option] = [.socket, .json, .text, .help, .version]

    /// What its value is called in help, or nil for a switch.
    var valueName: String? {
        switch self {
        case .socket: "PATH"
        case .output, .tokenFile: "FILE"
        case .fields, .names: "A,B"
        case .mode: "MODE"
        case .since: "CURSOR"
        case .rewind: "N|AGE"
        case .dataAdapter, .sequence, .member, .stream, .consumer: "NAME"
        case .name: "EVENT"
        case .maxFrequency, .count, .limit, .window: "N"
        case .timeout, .interval, .staleAfter, .ttl: "TIME"
        case .from, .until: "WHEN"
        case .data: "DATA"
        case .with: "KEY=VALUE"
        case .json, .text, .help, .version, .snapshot, .noSnapshot, .presence, .changedOnly, .allowStale, .csv, .table,
            .queue, .channel, .forwards, .jsonData, .durable, .wait, .recording, .reconnect:
            nil
        }
    }

    var summary: String {
        switch self {
        case .socket: "the socket of the daemon (default: $RTPROXY_SOCKET, or /run/rtproxy.sock)"
        case .json: "print the lines of the socket unchanged (the default into a pipe or file)"
        case .text: "print for people (the default on a terminal)"
        case .help: "show help"
        case .version: "show the version"
        case .fields: "the fields of the items"
        case .mode: "MERGE (the default), DISTINCT, RAW or COMMAND"
        case .snapshot: "start with a snapshot (the default in MERGE and COMMAND)"
        case .noSnapshot: "start without a snapshot"
        case .since: "carry on after the line with this cursor"
        case .staleAfter: "call the subscription stale when it has had no event for this long"
        case .names: "only messages with these event names"
        case .rewind: "start with the last N messages, or those of the last AGE, such as 2m"
        case .presence: "also show who enters and leaves the channel"
        case .dataAdapter: "the data adapter that has the items"
        case .maxFrequency: "at most N updates a second for each item, or unfiltered"
        case .changedOnly: "only the fields that changed"
        case .allowStale: "accept old values while the server is away"
        case .count: "stop after N"
        case .timeout: "stop after this long: seconds, or 500ms, 2m, 1h"
        case .csv: "print CSV, with gaps and stale data as rows of their own"
        case .table: "show a board that updates in place"
        case .output: "write to this file, which must be new or empty"
        case .interval: "the time between readings (default: 1s)"
        case .name: "the event name of the message"
        case .sequence: "the sequence to send in"
        case .queue: "wait for a connection instead of failing"
        case .durable: "keep it on disk until it is sent or --timeout has passed, and print its id"
        case .wait: "wait for the outcome"
        case .reconnect: "if the daemon goes away, say so, wait for it and carry on"
        case .window: "with -, keep up to N lines in flight (default: 1)"
        case .channel: "TARGET is a channel, not an RPC server"
        case .member: "the member to act as"
        case .data: "the data of the member"
        case .limit: "at most N messages"
        case .forwards: "oldest first"
        case .jsonData: "DATA is a JSON value, not text"
        case .stream: "read this stream of the journal"
        case .from: "begin at start, now, an age such as 2h, or a time such as 2027-01-03T09:00 (local)"
        case .until: "end before this time or age, or now"
        case .consumer: "carry on after the last line that was written out under this name"
        case .recording: "write a recording, which a replay server plays"
        case .tokenFile: "the file that holds the token, or - for standard input"
        case .ttl: "how long the ticket admits new connections (default: 60s; at most 15m)"
        case .with: "add any other key to the request; VALUE is JSON or text"
        }
    }

    var choices: [String] { self == .mode ? ["MERGE", "DISTINCT", "RAW", "COMMAND"] : [] }
    var takesPath: Bool { self == .socket || self == .output || self == .tokenFile }
    var flag: String { "--\(rawValue)" }
    var synopsis: String { valueName.map { "\(flag) \($0)" } ?? flag }
}
