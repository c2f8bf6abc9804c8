import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// A file that `rtctl record` wrote, and what its first line says. The other lines are read as they are played.
final class Recording: Equatable {
    static let version = 1
    /// In Unix milliseconds, and for `at`. Sums of such times are exact in a `Double`.
    static let times = 0.0...1e15
    private static let longestHeader = 16 << 20

    let file: RecordingFile
    /// Nil for a channel.
    let mode: SubscriptionMode?
    /// The items, or the one channel.
    let names: NameIndex
    /// In COMMAND they include `key` and `command`.
    let fields: NameIndex
    /// The Unix milliseconds of `at` 0, if the file tells them.
    let startedAt: Double?
    /// The header's number, from 1, and where the line after it starts.
    let headerPlace: (number: Int, end: Int)

    static func == (left: Recording, right: Recording) -> Bool { left.file == right.file }

    /// An error's message completes a sentence about the file.
    init(path: String) throws(ProxyError) {
        file = try RecordingFile(path: path)
        guard !file.isUTF16 else { throw ProxyError(.badRequest, "is not UTF-8; save it as that") }
        guard let (header, place) = try Self.header(of: file),
            header["format"]?.string?.trimmed.lowercased() == "rtproxy-recording"
        else {
            let advice = "make one with rtctl record, or rtctl export --recording"
            throw ProxyError(.badRequest, "is not a recording, with its header on one line; \(advice)")
        }
        guard header["version"]?.int == Self.version else {
            throw ProxyError(.badRequest, "is not in version \(Self.version) of the format, the only one known here")
        }
        headerPlace = place
        // Earlier releases wrote `started`.
        let written = header["startedAt"].flatMap { $0.isNull ? nil : $0 }
        startedAt = (written ?? header["started"])?.double.flatMap { Self.times.contains($0) ? $0 : nil }
        guard written == nil || startedAt != nil else {
            throw ProxyError(.badRequest, "has a first line whose startedAt is not a number of Unix milliseconds")
        }
        func list(_ key: String) -> [ExactString]? { header[key]?.array?.map { ExactString($0.string ?? $0.text) } }
        if let channel = header["channel"]?.string {
            (mode, names, fields) = (nil, NameIndex([ExactString(channel)]), NameIndex([]))
        } else if let items = list("items"), let fields = list("fields") {
            guard let mode = SubscriptionMode(rawValue: header["mode"]?.string?.trimmed.uppercased() ?? "MERGE") else {
                throw ProxyError(.badRequest, "has a first line whose mode is not MERGE, DISTINCT, COMMAND or RAW")
            }
            (self.mode, names) = (mode, NameIndex(items))
            self.fields = NameIndex(fields + (mode == .command ? ["key", "command"] : []))
        } else {
            throw ProxyError(.badRequest, "has a first line with neither a channel nor lists of items and fields")
        }
    }

    /// It starts at the first brace, so a byte order mark or blank lines may come before it.
    private static func header(of file: RecordingFile) throws(ProxyError) -> (JSON, (number: Int, end: Int))? {
        var reader = LineReader(file, from: 0, longestLine: longestHeader)
        var number = 0
        while reader.position < longestHeader {
            switch try reader.next() {
            case .line(let range, _):
                number += 1
                let text = reader.buffer[range].drop { $0 != UInt8(ascii: "{") }
                if !text.isEmpty { return (try? JSONReader.parse(Array(text))).map { ($0, (number, reader.position)) } }
            case .nothingYet: continue
            case .overlongLine, .end: return nil
            }
        }
        return nil
    }
}
