import FoundationEssentials
import ProxyProtocol
import UpstreamAPI

/// The recording is read with the configuration, so `--check` finds a bad one and playing needs no I/O.
public struct ReplaySettings: Equatable {
    var name: String
    var recording: Recording
    var speed = 1.0
    var loops = false
}

extension ReplaySettings {
    /// A reload reads the file while live feeds wait, so the rest is checked only as it is played.
    private static let checkedSize = 1 << 20
    private static let mostWarnings = 5

    init(reading options: inout OptionReader, common: CommonSettings) throws(ProxyError) {
        name = common.name
        speed = try options.double("speed", in: 0.001...1e9) ?? 1
        loops = try options.bool("loop") ?? false
        let path = common.path(of: try options.requiredString("file"))
        do {
            recording = try Recording(bytes: Self.read(path, limit: common.maxCacheSize))
        } catch {
            throw options.error("file", "names \(JSON(path)), which \(error.message)")
        }
        for complaint in recording.complaints(inFirst: Self.checkedSize).prefix(Self.mostWarnings) {
            options.warn("file", "names \(JSON(path)), \(complaint)")
        }
    }

    private static func read(_ path: String, limit: Int) throws(ProxyError) -> [UInt8] {
        let file = URL(filePath: path).resolvingSymlinksInPath()
        guard let attributes = try? FileManager.default.attributesOfItem(atPath: file.path) else {
            throw ProxyError(.badRequest, "does not exist, or is in a folder that the daemon may not enter")
        }
        guard attributes[.type] as? FileAttributeType == .typeRegular else {
            throw ProxyError(.badRequest, "is not a regular file")
        }
        guard let size = attributes[.size] as? UInt, size <= limit else {
            throw ProxyError(.tooLarge, "is larger than maxCacheSize (\(limit) bytes); raise that, or cut the file")
        }
        guard let data = try? Data(contentsOf: file) else {
            throw ProxyError(.badRequest, "cannot be read; let the daemon's user read it")
        }
        return Array(data)
    }
}
