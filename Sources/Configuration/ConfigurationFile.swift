import FoundationEssentials
import ProxyProtocol
import Sessions
import TextFiles
import UpstreamAPI

/// The configuration file, which can be read again and again.
public struct ConfigurationFile {
    public static let defaultPath = "/etc/rtproxy/rtproxy.toml"

    public let path: String
    private let credentialsFolder: String?
    private let protocols: [any Upstream.Type]

    /// `credentialsFolder` is $CREDENTIALS_DIRECTORY.
    public init(path: String, credentialsFolder: String?, protocols: [any Upstream.Type]) {
        self.path = path
        self.credentialsFolder = credentialsFolder
        self.protocols = protocols
    }

    /// `check` may refuse the settings for reasons of its own; its error's key path gives the line.
    public func load(
        check: (ProxySettings) throws(ProxyError) -> Void = { _ in }
    ) throws(ConfigurationError) -> ProxySettings {
        try loadWithCopy(check: check).settings
    }

    /// `credentials` stand for systemd's copy of the credentials folder. `areCurrent` says that they were read just now.
    public func loadWithCopy(
        credentials: JSONObject? = nil, areCurrent: Bool = false, check: (ProxySettings) throws(ProxyError) -> Void
    ) throws(ConfigurationError) -> (settings: ProxySettings, copy: ConfigurationCopy) {
        let bytes: [UInt8]
        do {
            bytes = try TextFile.read(path, limit: 4 << 20)
        } catch {
            throw ConfigurationError(file: path, line: nil, cause: "cannot read the configuration: \(error.message)")
        }
        let document = try TOMLDocument(bytes, file: path)
        let folder = URL(filePath: path).absoluteURL.deletingLastPathComponent().path
        var copy = ConfigurationCopy(text: String(decoding: bytes, as: UTF8.self), folder: folder)
        let files = SecretFiles(
            configurationFolder: folder, credentialsFolder: credentialsFolder, renewed: credentials)
        do {
            var settings = try read(document.root, of: document, in: folder, check: check) {
                name, isOneLine throws(ProxyError) in
                let secret = try files.load(name, isOneLine: isOneLine)
                copy.secrets[name] = secret
                return secret
            }
            let names = MachineNames(in: document.root)
            settings.warnings += names.absences.map { locate($0.problem, at: $0.keys, in: document).description }
            settings.notApplied = files.outOfReach(
                names: Array(copy.secrets.keys), hasCommand: names.hasProgram, isRenewedNow: areCurrent)
            return (settings, copy)
        } catch {
            throw locate(error.message, at: error.keyPath, in: document)
        }
    }

    /// The settings that `copy` gave. A server that can no longer be set up, as when its recording is gone, is left
    /// out with a warning, so that it does not take the others with it.
    public func restore(from copy: ConfigurationCopy) -> ProxySettings? {
        guard let document = try? TOMLDocument(Array(copy.text.utf8), file: path) else { return nil }
        var (root, omissions) = (document.root, [String]())
        while true {
            do {
                var settings = try read(root, of: document, in: copy.folder) {
                    name, _ throws(ProxyError) in
                    guard let secret = copy.secrets[name] else { throw ProxyError(.badRequest, "it was not kept") }
                    return secret
                }
                settings.warnings += omissions
                return settings
            } catch {
                guard let name = Self.server(at: error.keyPath), var servers = root["servers"]?.object,
                    servers[name] != nil
                else { return nil }
                servers[name] = nil
                root["servers"] = .object(servers)
                let streams = root["streams"]?.object?.members.filter { $0.value["server"]?.string != name }
                root["streams"] = streams.map { .object(JSONObject(members: $0)) }
                omissions.append("server \(name.quoted) is left out of the last good configuration: \(error.message)")
            }
        }
    }

    private func read(
        _ root: JSONObject, of document: TOMLDocument, in folder: String,
        check: (ProxySettings) throws(ProxyError) -> Void = { _ in }, loadSecret: @escaping OptionReader.SecretLoader
    ) throws(ProxyError) -> ProxySettings {
        var warnings: [String] = []
        var misplaced: ProxyError?
        let options = OptionReader(root, loadSecret: loadSecret) { keys, remark in
            var advice: String?
            switch remark {
            case .bareDuration(let seconds): advice = DurationAdvice.warning(key: keys.last ?? "", seconds: seconds)
            case .warning(let text): advice = text
            case .unknownKey(let choices): misplaced = MisplacedKey.error(at: keys, inTableOf: choices)
            }
            guard let advice else { return }
            let warning = locate(advice, at: keys, in: document).description
            if !warnings.contains(warning) { warnings.append(warning) }
        }
        do {
            var settings = try ProxySettings(reading: options, protocols: protocols, directory: folder)
            settings.warnings = warnings
            try check(settings)
            return settings
        } catch {
            throw misplaced ?? error
        }
    }

    private func locate(_ cause: String, at keys: [String], in document: TOMLDocument) -> ConfigurationError {
        let kind = keys.count > 2 ? ["servers": "server", "streams": "stream", "tokens": "token"][keys[0]] : nil
        let place = kind.map { "\($0) \(keys[1].quoted): " } ?? ""
        return ConfigurationError(file: path, line: document.line(of: keys), cause: place + cause)
    }

    private static func server(at keys: [String]) -> String? { keys.count > 2 && keys[0] == "servers" ? keys[1] : nil }
}
