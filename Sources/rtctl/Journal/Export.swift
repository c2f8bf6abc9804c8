import Glibc
import ProxyProtocol
import RTProxyClient

/// `rtctl export`: writes a span of a stream, and fails unless it reaches the end.
struct Export {
    /// The daemon makes a reader wait for a failing disk for ever, which an export in a script must not.
    private static let patienceWithDisk = Duration.seconds(5)

    private let reader: EventReader
    private var progress: ExportProgress
    private var gaps = 0
    /// An outage gets its gap only when it is over, which may be after the export's end.
    private var isLive = true

    static func run(_ invocation: Invocation) throws {
        let selection = try StreamSelection(
            invocation, stream: invocation.operands[0], items: Array(invocation.operands.dropFirst()),
            span: (.start, .now))
        let file = try invocation.outputFile()
        let reader = try EventReader(invocation, selection.request, into: file, stoppedBy: StopSignal())
        let write: (SocketLine) throws -> Void
        if invocation.has(.recording) {
            write = try StreamRecording(selection, to: file).write
        } else {
            let isCSVFile = invocation[.output]?.lowercased().hasSuffix(".csv") == true
            write = try selection.printer(to: file, format: invocation.chosenFormat ?? (isCSVFile ? .csv : .json)).print
        }
        var export = Export(reader: reader, progress: ExportProgress(selection, besides: file))
        do {
            defer { export.progress.erase() }
            try export.copy(with: write)
            try file.flush()
        } catch var failure as Failure {
            try? file.flush()
            failure.message = "the export is incomplete: " + failure.message
            throw failure
        }
        export.progress.summarise(events: export.reader.seen)
        if export.gaps > 0 {
            Output.warn("the export has \(Units.count(export.gaps, "gap")), where events may be missing.")
        }
        if !export.isLive {
            Output.warn("the stream was not live at the end of the export, where events may be missing.")
        }
    }

    private mutating func copy(with write: (SocketLine) throws -> Void) throws {
        var (nextLook, needsTime) = (Deadline.now, true)
        var trouble: (failure: Failure, since: Deadline)?
        while true {
            switch try reader.next(until: nextLook) {
            case .event(let line):
                trouble = nil
                if !line.isPlainlyData, case let event = try line.parsed() {
                    if event["event"] == "gap" { gaps += 1 }
                    if event["event"] == "subscription" { isLive = event["state"] == "live" }
                    if let error = event["error"], error["code"] == "disk" {
                        trouble = (Failure(error: error, line: nil), .now)
                    }
                }
                try write(line)
                // Only the first line after each look is parsed for its time.
                if needsTime { try progress.reached(line) }
                needsTime = false
            case .quiet:
                if let trouble, trouble.since + Self.patienceWithDisk < .now { throw trouble.failure }
                progress.show(events: reader.seen)
                (nextLook, needsTime) = (.now + ExportProgress.interval, true)
            case .finished:
                guard reader.hasReachedEnd else { throw Failure(.failed, "it was stopped before the end.") }
                return
            }
        }
    }
}
