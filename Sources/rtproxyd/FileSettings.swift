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

    init(_ arguments: Arguments) {
        let credentials = ProcessInfo.processInfo.environment["CREDENTIALS_DIRECTORY"]
        file = ConfigurationFile(
            path: arguments.configuration, credentialsFolder: credentials, protocols: supportedProtocols())
        socket = arguments.socket
    }

    func load() throws(ProxyError) -> (settings: ProxySettings, copy: [UInt8]) {
        do {
            let (settings, copy) = try file.loadWithCopy { settings throws(ProxyError) in
                try MachineCheck.check(settings)
                try StreamKeys.check(overriding(settings))
            }
            return (overriding(settings), Saving.bytes(of: copy))
        } catch {
            throw ProxyError(.badRequest, error.description)
        }
    }

    func restore(from copy: [UInt8]) -> ProxySettings? {
        (try? Saving.load(ConfigurationCopy.self, from: copy)).flatMap(file.restore).map(overriding)
    }

    private func overriding(_ settings: ProxySettings) -> ProxySettings {
        var settings = settings
        settings.socket = socket ?? settings.socket
        // systemd separates several folders by colons.
        let folder = ProcessInfo.processInfo.environment["STATE_DIRECTORY"]?.split(separator: ":").first
        settings.stateDirectory = settings.stateDirectory ?? folder.map(String.init)
        return settings
    }
}
