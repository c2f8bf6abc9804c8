import Foundation
import ProxyProtocol
import TestSupport
import UpstreamAPI

@testable import Replay

extension ReplaySettings {
    /// Each text is a file, which is deleted once it is open.
    static func of(
        _ texts: [String], _ keys: JSONObject = [:], common: CommonSettings = CommonSettings(name: "r"),
        onWarning: @escaping (String) -> Void = { _ in }
    ) throws -> ReplaySettings {
        let files = texts.map { _ in FileManager.default.temporaryDirectory.appending(path: UUID().uuidString) }
        defer { for file in files { try? FileManager.default.removeItem(at: file) } }
        for (text, file) in zip(texts, files) { try Data(text.utf8).write(to: file) }
        var options = OptionReader(
            keys + ["files": .array(files.map { .string($0.path) })],
            observer: { if case .warning(let text) = $1 { onWarning(text) } })
        return try ReplaySettings(reading: &options, common: common)
    }
}

extension ReplayUpstream {
    static func playing(
        _ texts: [String], _ keys: JSONObject = [:], common: CommonSettings = CommonSettings(name: "r"),
        in context: FakeContext
    ) throws -> ReplayUpstream {
        let replay = ReplayUpstream(settings: try .of(texts, keys, common: common), context: context)
        replay.connect()
        return replay
    }
}

extension FakeContext {
    func takeUpdates() -> [[String?]] {
        take(\.feedOutput).compactMap { if case .update(_, _, let values, _) = $0 { values } else { nil } }
    }
}
