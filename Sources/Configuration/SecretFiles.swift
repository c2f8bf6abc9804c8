import Glibc
import ProxyProtocol

/// Finds and reads the files that keys such as `passwordFile` name.
struct SecretFiles {
    let configurationFolder: String
    /// $CREDENTIALS_DIRECTORY.
    let credentialsFolder: String?
    /// The texts of /etc/rtproxy/credentials, if they are newer than the copy in `credentialsFolder`.
    var renewed: JSONObject?

    func load(_ name: String) throws(ProxyError) -> String {
        if let credentialsFolder, access("\(credentialsFolder)/\(name)", F_OK) != 0, let file = renewed?[name] {
            guard let secret = file.string, !secret.isEmpty else {
                throw ProxyError(.badRequest, "the file is empty, or is not UTF-8 text of up to 64 KiB")
            }
            return secret
        }
        // The name stays out of the messages: it is the secret itself when `passwordFile` was meant as `password`.
        guard let path = candidates(for: name).first(where: { access($0, F_OK) == 0 }) else {
            throw ProxyError(.badRequest, name.hasPrefix("/") ? Self.absentAtPath : absentByName)
        }
        let content: [UInt8]
        do {
            content = try Files.read(path, limit: FileText.largestSecret)
        } catch {
            throw ProxyError(.badRequest, "cannot read \(path): \(error.message)")
        }
        let secret = FileText.trimmed(content)
        guard !secret.isEmpty else { throw ProxyError(.badRequest, "\(path) is empty") }
        return secret
    }

    private func candidates(for name: String) -> [String] {
        guard !name.isEmpty, !name.utf8.contains(0) else { return [] }
        guard !name.hasPrefix("/") else { return [name] }
        // The unit loads a whole folder as the credential "rtproxy", and systemd prefixes each file with that.
        let loaded =
            credentialsFolder.map { ["\($0)/\(name)"] + (renewed == nil ? ["\($0)/rtproxy_\(name)"] : []) } ?? []
        return loaded + ["\(configurationFolder)/credentials/\(name)", "\(configurationFolder)/\(name)"]
    }

    private static let absentAtPath = "there is no such file, or the daemon may not enter its folder"

    private var absentByName: String {
        guard let credentialsFolder else {
            return "no file of that name can be read in \(configurationFolder) or \(configurationFolder)/credentials"
        }
        return "there is no file of that name in $CREDENTIALS_DIRECTORY (\(credentialsFolder)); put it in "
            + "\(configurationFolder)/credentials and run `systemctl reload rtproxyd`"
    }
}
