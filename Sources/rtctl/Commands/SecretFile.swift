import Glibc
import ProxyProtocol

/// Reads secrets as the daemon does.
enum SecretFile {
    /// The package's. It is never one that the daemon names, since root would then read any file for it.
    static let folder = "/etc/rtproxy/credentials"

    /// "-" is standard input.
    static func read(_ path: String) throws(ProxyError) -> String {
        if path == "-", isatty(STDIN_FILENO) == 1, let typed = getpass("Token: ") {
            return FileText.trimmed(Array(String(cString: typed).utf8))
        }
        var lastError: ProxyError { ProxyError(.badRequest, String(cString: strerror(errno))) }
        guard let file = path == "-" ? fdopen(STDIN_FILENO, "r") : fopen(path, "re") else { throw lastError }
        defer { fclose(file) }
        var bytes = [UInt8](repeating: 0, count: FileText.largestSecret + 1)
        let count = Int(fread(&bytes, 1, bytes.count, file))
        guard ferror(file) == 0 else { throw lastError }
        return FileText.trimmed(try FileText.checked(Array(bytes.prefix(count)), limit: FileText.largestSecret))
    }

    /// The files in `folder` and below, under the names that systemd gives them; empty for one that is no text.
    /// Nil if the folder cannot be read.
    static func all(in folder: String = folder) -> JSONObject? {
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
                secrets[name] = .string((try? read(path)) ?? "")
            } else if entry.pointee.d_type == DT_DIR {
                for inner in all(in: path)?.members ?? [] { secrets[name + "_" + inner.key] = inner.value }
            }
        }
        return secrets
    }
}
