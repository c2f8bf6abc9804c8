import Codecs
import Configuration
import FoundationEssentials
import Journal
import ProxyProtocol
import Runtime
import Sessions

/// The configuration file, with what the command line overrides.
struct FileSettings: SettingsSource {
    private let file: ConfigurationFile
    private let socket: String?
    private let needsFolder: Bool

    init(_ arguments: Arguments) {
        let credentials = ProcessInfo.processInfo.environment["CREDENTIALS_DIRECTORY"]
        file = ConfigurationFile(
            path: arguments.configuration, credentialsFolder: credentials, protocols: supportedProtocols())
        (socket, needsFolder) = (arguments.socket, arguments.task == .serve)
    }

    func load(credentials: JSONObject? = nil, areCurrent: Bool = false) throws(ProxyError)
        -> (settings: ProxySettings, copy: [UInt8])
    {
        do {
            let (settings, copy) = try file.loadWithCopy(credentials: credentials, areCurrent: areCurrent) {
                settings throws(ProxyError) in
                try MachineCheck.check(settings)
                try StreamKeys.check(settings)
                // The unit supplies a folder, of which a `--check` in a shell cannot know.
                if needsFolder, let error = Self.lackOfFolder(in: overriding(settings)) { throw error }
            }
            return (overriding(settings), Saving.bytes(of: copy))
        } catch {
            throw ProxyError(.badRequest, error.description)
        }
    }

    func restore(from copy: [UInt8]) -> ProxySettings? {
        (try? Saving.load(ConfigurationCopy.self, from: copy)).flatMap(file.restore).map(overriding)
    }

    static func lackOfFolder(in settings: ProxySettings) -> ProxyError? {
        guard settings.stateDirectory == nil, let stream = settings.streams.first else { return nil }
        let message = "unless systemd runs the daemon, streams need \"stateDirectory\" at the top of the file"
        return ProxyError(.badRequest, message, keyPath: stream.keys.path)
    }

    private func overriding(_ settings: ProxySettings) -> ProxySettings {
        var settings = settings
        settings.socket = socket ?? settings.socket
        // A drop-in may have added folders to the unit's own.
        let folders = ProcessInfo.processInfo.environment["STATE_DIRECTORY"]?.split(separator: ":") ?? []
        let folder = folders.first { $0.hasSuffix("/rtproxy") } ?? folders.first
        settings.stateDirectory = settings.stateDirectory ?? folder.map(String.init)
        return settings
    }
}
