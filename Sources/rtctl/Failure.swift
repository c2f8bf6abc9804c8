import ProxyProtocol

/// Why rtctl ends with a status other than 0.
struct Failure: Error {
    enum Status: Int32, CaseIterable {
        case failed = 1
        case usage, unreachable, outcomeUnknown

        var meaning: String {
            switch self {
            case .failed: "The request or subscription failed, a wait ran out, or doctor found a problem."
            case .usage: "Bad usage."
            case .unreachable: "The daemon is unreachable, or went away."
            case .outcomeUnknown: "A message was sent and its outcome is unknown."
            }
        }
    }

    var status: Status
    var message: String
    var code: ErrorCode?
    /// The daemon's own line, for JSON output.
    var line: [UInt8]?

    /// A failure that the daemon reported.
    init(error: JSON?, line: SocketLine?) {
        let name = error?.string("code") ?? "no code"
        code = ErrorCode(rawValue: name)
        status = code == .outcomeUnknown ? .outcomeUnknown : .failed
        message = "\(error?.string("message") ?? "the request failed") (\(name))"
        self.line = line.map { Array($0.bytes) }
    }

    init(_ status: Status, _ message: String) {
        self.status = status
        self.message = message
    }

    init(_ error: any Error) { self = error as? Failure ?? Failure(.failed, "\(error)") }

    static func usage(_ message: String) -> Failure { Failure(.usage, message) }

    func report(to output: Output, asJSON: Bool) {
        if asJSON, let line { output.print(json: line[...]) }
        try? output.flush()
        Output.warn(message)
    }
}
