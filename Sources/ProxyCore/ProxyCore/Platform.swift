import CoreSupport
import Delivery
import JournalStore
import ProxyProtocol
import Sessions

/// All the I/O that the daemon needs, real or simulated. Each module of the core declares the part that it uses.
public protocol Platform: LoopClock, LogOutput, LinkIO, ClientIO, UserDirectory {
    /// Reads the configuration file again; the error gives file, line and cause.
    func reloadSettings() throws(ProxyError) -> ProxySettings
    /// Like `reloadSettings`, but changes nothing.
    func checkSettings(credentials: JSONObject?) throws(ProxyError) -> ProxySettings
    /// From now on these texts stand for systemd's copy of the credentials folder.
    func renew(credentials: JSONObject)
    /// Why the settings in use are not the file's: a restart or a reload has refused it, and no reload has worked since.
    var settingsRefusal: ProxyError? { get }
    /// Keeps a few secret bytes, in memory only, for the next process in case this one crashes.
    func keepCrashNotes(_ notes: [UInt8])
    /// Nil while no `stateDirectory` has been configured.
    var disk: (any DiskIO)? { get }
}

extension Platform {
    public func checkSettings(credentials: JSONObject?) throws(ProxyError) -> ProxySettings { try reloadSettings() }
    public func renew(credentials: JSONObject) {}
    public var settingsRefusal: ProxyError? { nil }
    public var disk: (any DiskIO)? { nil }
}
