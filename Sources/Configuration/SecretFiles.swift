import FoundationEssentials
import Glibc
import ProxyProtocol
import TextFiles

/// Finds and reads the files that keys such as `passwordFile` name.
struct SecretFiles {
    private enum Place: Equatable {
        /// systemd's copy, from a `LoadCredential=` line of the operator's own.
        case unitCredential(path: String)
        /// systemd's copy of a file in the credentials folder.
        case folderCopy(path: String)
        case renewed
        case original(path: String)
    }

    /// The unit loads the whole folder as the credential "rtproxy", and systemd prefixes each file with that.
    private static let copyPrefix = "rtproxy_"

    let configurationFolder: String
    /// $CREDENTIALS_DIRECTORY.
    let credentialsFolder: String?
    /// The texts of /etc/rtproxy/credentials, if they are newer than the copy in `credentialsFolder`.
    var renewed: JSONObject?

    private var originals: String { configurationFolder + "/credentials" }

    func load(_ name: String, isOneLine: Bool = true) throws(ProxyError) -> String {
        let (path, secret): (String, String)
        switch place(of: name) {
        case nil:
            // The name stays out of the message: it is the secret itself when `passwordFile` was meant as `password`.
            throw ProxyError(.badRequest, name.hasPrefix("/") ? Self.absentAtPath : absentByName)
        case .renewed:
            (path, secret) = ("\(originals)/\(name)", renewed?[name]?.string ?? "")
            guard !secret.isEmpty else {
                throw ProxyError(.badRequest, "\(path) is empty, or is not UTF-8 text of up to 64 KiB")
            }
        case .unitCredential(let found), .folderCopy(let found), .original(let found):
            do {
                (path, secret) = (found, try TextFile.secret(at: found))
            } catch {
                throw ProxyError(.badRequest, "cannot read \(found): \(error.message)")
            }
        }
        guard let fault = TextFile.fault(of: secret, isOneLine: isOneLine) else { return secret }
        throw ProxyError(.badRequest, "\(path) \(fault)")
    }

    /// The changes that a reload cannot see or pass on, a sentence each. `names` are the secrets that it has loaded,
    /// and `isRenewedNow` says that `renewed` came with this very reload.
    func outOfReach(names: [String], hasCommand: Bool, isRenewedNow: Bool) -> [String] {
        guard let credentialsFolder else { return [] }
        let copies = ((try? FileManager.default.contentsOfDirectory(atPath: credentialsFolder)) ?? [])
            .filter { $0.hasPrefix(Self.copyPrefix) }.map { String($0.dropFirst(Self.copyPrefix.count)) }
        var (usesFolder, ofUnit) = (hasCommand && !copies.isEmpty, [String]())
        for name in names {
            switch place(of: name) {
            case .folderCopy, .renewed: usesFolder = true
            case .unitCredential: if credentialsFolder != configurationFolder { ofUnit.append(name) }
            case .original, nil: break
            }
        }
        let restart = "run `sudo systemctl restart rtproxyd`, which keeps the apps connected"
        var sentences: [String] = []
        if usesFolder, !isRenewedNow {
            sentences.append(
                "\(originals) was not read, since only root can; if it has changed, run `sudo systemctl reload rtproxyd`"
            )
        }
        if !ofUnit.isEmpty {
            sentences.append("systemd loads \(Self.listed(ofUnit)) only at a start; after a change, \(restart)")
        }
        if hasCommand, let renewed {
            let changed = Set(copies + renewed.members.map(\.key)).filter {
                (try? TextFile.secret(at: "\(credentialsFolder)/\(Self.copyPrefix)\($0)")) ?? "" != renewed[$0]?.string
            }
            if !changed.isEmpty {
                sentences.append(
                    "a credentialsCommand or tokenCommand does not see the change to \(Self.listed(changed)) "
                        + "in \(originals); if it needs that, \(restart)")
            }
        }
        return sentences
    }

    private func place(of name: String) -> Place? {
        guard !name.isEmpty, !name.utf8.contains(0) else { return nil }
        func existing(_ path: String) -> String? { access(path, F_OK) == 0 ? path : nil }
        guard !name.hasPrefix("/") else { return existing(name).map(Place.original) }
        if let credentialsFolder {
            if let path = existing("\(credentialsFolder)/\(name)") { return .unitCredential(path: path) }
            if renewed?[name] != nil { return .renewed }
            if renewed == nil, let path = existing("\(credentialsFolder)/\(Self.copyPrefix)\(name)") {
                return .folderCopy(path: path)
            }
        }
        return (existing("\(originals)/\(name)") ?? existing("\(configurationFolder)/\(name)")).map(Place.original)
    }

    private static func listed(_ names: some Sequence<String>) -> String {
        names.sorted().map(\.quoted).joined(separator: ", ")
    }

    private static let absentAtPath = "there is no such file, or the daemon may not enter its folder"

    private var absentByName: String {
        guard let credentialsFolder else {
            return "no file of that name can be read in \(configurationFolder) or \(originals)"
        }
        return "there is no file of that name in $CREDENTIALS_DIRECTORY (\(credentialsFolder)); put it in "
            + "\(originals) and run `sudo systemctl reload rtproxyd`"
    }
}
