import ProxyProtocol
import UpstreamAPI

/// The recordings are opened with the configuration, so that `--check` finds a bad one.
public struct ReplaySettings: Equatable {
    let catalog: Catalog
    /// Infinite for `"max"`.
    let speed: Double
    let loops: Bool
    /// Playing starts once there are `waitFor` subscriptions, and none has come for `startDelay`.
    let startDelay: Duration
    let waitFor: Int
    private let longestLine: Int

    var isAtMaxSpeed: Bool { speed.isInfinite }

    func track(of part: Catalog.Part) -> Track {
        Track(part, fieldCount: catalog.fields.count, longestLine: longestLine)
    }
}

extension ReplaySettings {
    /// A reload reads this much of all files together while live feeds wait. The rest is checked as it is played.
    private static let checkedSize = 1 << 20
    private static let mostWarnings = 5
    /// Each is kept open.
    private static let mostFiles = 1000

    init(reading options: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        speed =
            try options.read("speed", as: "a number from 0.001 to 1000000000, or \"max\"") {
                $0.string?.trimmed.lowercased() == "max"
                    ? .infinity : $0.double.flatMap { (0.001...1e9).contains($0) ? $0 : nil }
            } ?? 1
        loops = try options.bool("loop") ?? false
        let delay = try options.duration("startDelay")
        let count = try options.int("waitFor", in: 1...Int.max)
        let (key, names) = try Self.files(in: &options)
        startDelay = delay ?? (speed.isInfinite || names.count > 1 ? .seconds(1) : .zero)
        // Where playing starts at once, a `get` starts it too.
        waitFor = count ?? (speed.isInfinite || startDelay > .zero ? 1 : 0)
        longestLine = max(common.maxCacheSize, common.maxFrameSize)
        catalog = Catalog(try Self.open(names.map(common.path), key: key, options: options))
        warnOfLines(key: key, options: options)
    }

    private static func files(in options: inout OptionReader) throws(ProxyError) -> (key: String, names: [String]) {
        let one = try options.read("file", as: "a string; a list goes into \"files\"", \.string)
        guard let several = try options.strings("files") else {
            guard let one else { throw options.missing("file") }
            return ("file", [one])
        }
        guard one == nil else { throw options.error("files", "and \"file\" are both set; keep one") }
        guard (1...mostFiles).contains(several.count) else {
            throw options.error("files", "must list from 1 to \(mostFiles) recordings")
        }
        return ("files", several)
    }

    private static func open(_ paths: [String], key: String, options: OptionReader) throws(ProxyError) -> [Recording] {
        var identities: Set<[UInt]> = []
        return try paths.map { path throws(ProxyError) in
            do throws(ProxyError) {
                let recording = try Recording(path: path)
                guard identities.insert(recording.file.identity).inserted else {
                    throw ProxyError(.badRequest, "is listed twice, and would repeat every event")
                }
                return recording
            } catch {
                throw options.error(key, "names \(JSON(path)), which \(error.message)")
            }
        }
    }

    private func warnOfLines(key: String, options: OptionReader) {
        var left = Self.mostWarnings
        for track in catalog.parts.lazy.map(track) {
            let end = track.position + Self.checkedSize / catalog.parts.count
            while left > 0, !track.hasEnded, track.position < end {
                track.advance()
                guard let complaint = track.complaint else { continue }
                options.warn(key, "names \(JSON(track.part.recording.file.path)), \(complaint)")
                left -= 1
            }
        }
    }
}
