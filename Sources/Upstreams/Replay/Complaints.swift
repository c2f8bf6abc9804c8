import ProxyProtocol
import UpstreamAPI

/// What could not be played as it is written, for the log and the status. Each line counts once, however often it is played.
struct Complaints {
    private static let mostLoggedLines = 20

    private let context: any UpstreamContext
    /// By file.
    private var lastLineNumbers: [Int]
    private var count = 0
    private var first: String?
    private var unreadableFile: String?

    init(fileCount: Int, context: any UpstreamContext) {
        (self.context, lastLineNumbers) = (context, Array(repeating: 0, count: fileCount))
    }

    mutating func note(_ track: Track) {
        let file = track.part.number
        let subject = "the recording" + (lastLineNumbers.count > 1 ? " \(JSON(track.part.recording.file.path))" : "")
        if let failure = track.failure {
            let message = "\(subject) \(failure), so the rest is a gap; `rtctl reload` opens it again"
            if exchange(&unreadableFile, with: message) != message { context.log(.warning, .stream, message) }
        }
        guard track.lineNumber > lastLineNumbers[file], let complaint = track.complaint else { return }
        let message = "\(subject), \(complaint)"
        (lastLineNumbers[file], count, first) = (track.lineNumber, count + 1, first ?? message)
        guard count <= Self.mostLoggedLines else { return }
        let end = count == Self.mostLoggedLines ? " (further such lines are only counted, in the status)" : ""
        context.log(.warning, .stream, message + end)
    }

    /// A complaint may quote any name in the files.
    func warnings(mayQuote: Bool) -> [String] {
        let file = unreadableFile.map { mayQuote ? $0 : "a recording has changed or cannot be read" }
        let line = first.map { mayQuote ? $0 : "a line of the recording cannot be played as it is written" }
        return [file, line.map { $0 + (count > 1 ? " (and \(count - 1) more lines)" : "") }].compactMap { $0 }
    }
}
