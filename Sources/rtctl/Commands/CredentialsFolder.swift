import Glibc
import ProxyProtocol
import TextFiles

/// The package's folder of secrets. Its daemon has only the copy that systemd made at its start.
enum CredentialsFolder {
    /// It is never one that the daemon names, since root would then read any file for it.
    static let path = "/etc/rtproxy/credentials"

    static func servesDaemon(of invocation: Invocation) -> Bool {
        invocation.socketPath == Product.defaultSocketPath && access(path, F_OK) == 0
    }

    /// What a `reload` request needs to pass the files on. Nothing for a user who may not read them.
    static func members(for invocation: Invocation) -> JSONObject {
        guard servesDaemon(of: invocation), let secrets = all(in: path) else { return [:] }
        return ["credentials": .object(secrets)]
    }

    /// The files in `folder` and below, under the names that systemd gives them; empty for one that is no text.
    /// Nil if the folder cannot be read.
    private static func all(in folder: String) -> JSONObject? {
        guard let listing = opendir(folder) else { return nil }
        defer { closedir(listing) }
        var (secrets, status) = (JSONObject(), stat())
        while let entry = readdir(listing) {
            let name = withUnsafeBytes(of: entry.pointee.d_name) {
                String(decoding: $0.prefix { $0 != 0 }, as: UTF8.self)
            }
            let path = folder + "/" + name
            guard name != ".", name != "..", stat(path, &status) == 0 else { continue }
            if status.st_mode & S_IFMT == S_IFREG {
                secrets[name] = .string((try? TextFile.secret(at: path)) ?? "")
            } else if entry.pointee.d_type == DT_DIR {
                for inner in all(in: path)?.members ?? [] { secrets[name + "_" + inner.key] = inner.value }
            }
        }
        return secrets
    }
}
