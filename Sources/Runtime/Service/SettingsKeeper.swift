import ProxyProtocol
import Sessions

/// Where the settings come from.
public protocol SettingsSource {
    /// Reads the configuration. `copy` holds all that was read, secrets included.
    /// `credentials` stand for systemd's copy of the credentials folder, and `areCurrent` if they were read just now.
    func load(credentials: JSONObject?, areCurrent: Bool) throws(ProxyError) -> (settings: ProxySettings, copy: [UInt8])
    /// The settings in a `copy` that an earlier process made.
    func restore(from copy: [UInt8]) -> ProxySettings?
}

/// Loads the configuration, and keeps the last good one in systemd's fd store, so that a process that finds a bad file
/// after a restart or a crash can carry on. The copy holds secrets, so it is only ever in memory.
final class SettingsKeeper {
    /// Why the settings in use are not the file's, until a reload succeeds.
    private(set) var refusal: ProxyError?

    /// In place of systemd's copy of the credentials folder, once a reload has brought them.
    var credentials: JSONObject? { didSet { areCredentialsCurrent = true } }
    private var areCredentialsCurrent = false

    private let source: any SettingsSource
    private let manager: ServiceManager
    private let log: Log
    private var first: ProxySettings
    private var stored: MemoryFile?

    /// Throws the file's fault if there is no earlier configuration to carry on with.
    init(source: any SettingsSource, manager: ServiceManager, log: Log) throws(ProxyError) {
        (self.source, self.manager, self.log) = (source, manager, log)
        let inherited = manager.borrow(.configuration).map(MemoryFile.init(adopting:))
        stored = inherited
        var copy: [UInt8]?
        do {
            let loaded = try source.load(credentials: nil, areCurrent: false)
            copy = loaded.copy
            first = loaded.settings
            // A start has the files as they are.
            first.notApplied = []
        } catch {
            guard let lastGood = inherited.flatMap({ source.restore(from: $0.content) }) else { throw error }
            first = lastGood
            refusal = error
            log.write(.error, "carrying on with the last good configuration: \(error.message)")
        }
        adopt(first, copy: copy)
    }

    /// What the process starts with. It is not kept here, since it can hold open files.
    func takeFirst() -> ProxySettings { exchange(&first, with: ProxySettings()) }

    /// `apply` may still refuse the new settings. It returns what it could not apply.
    func reload(apply: (ProxySettings) throws(ProxyError) -> [String]) throws(ProxyError) -> ProxySettings {
        defer { areCredentialsCurrent = false }
        do {
            var (settings, copy) = try source.load(credentials: credentials, areCurrent: areCredentialsCurrent)
            settings.notApplied += try apply(settings)
            refusal = nil
            adopt(settings, copy: copy)
            return settings
        } catch {
            refusal = error
            throw error
        }
    }

    func check(credentials given: JSONObject?) throws(ProxyError) -> ProxySettings {
        try source.load(credentials: given ?? credentials, areCurrent: given != nil).settings
    }

    private func adopt(_ settings: ProxySettings, copy: [UInt8]?) {
        for warning in settings.warnings { log.write(.warning, warning) }
        for omission in settings.notApplied { log.write(.warning, "not applied: \(omission)") }
        guard let copy, manager.isPresent else { return }
        do {
            if let stored { return try stored.replace(with: copy) }
            let file = try MemoryFile(named: "configuration", holding: copy)
            if manager.store(file.descriptor, as: .configuration) { stored = file }
        } catch {
            log.write(.warning, "a restart with a bad configuration file would drop the apps: \(error)")
        }
    }
}
