import Glibc
import ProxyProtocol

/// The programs, users and groups that a configuration names. One that is missing is only pointed out, since it may
/// come later, or belong to the machine that the file is meant for.
struct MachineNames {
    typealias Absence = (keys: [String], problem: String)

    private var programs: [(keys: [String], name: String)] = []
    private var accounts: [(keys: [String], name: String)] = []

    init(in root: JSONObject) {
        if let group = root["adminGroup"]?.string { accounts.append((["adminGroup"], group.trimmed)) }
        for server in root["servers"]?.object?.members ?? [] {
            let table = ["servers", server.key]
            // By the key's name, so that a protocol's new key needs no entry here.
            for member in server.value.object?.members ?? [] where member.key.hasSuffix("Command") {
                if let name = member.value.array?.first?.string { programs.append((table + [member.key], name)) }
            }
            for (index, rule) in (server.value["allow"]?.array ?? []).enumerated() {
                for key in ["user", "group"] {
                    guard let name = rule[key]?.string else { continue }
                    accounts.append((table + ["allow", String(index), key], name.trimmed))
                }
            }
        }
    }

    var hasProgram: Bool { !programs.isEmpty }

    var absences: [Absence] {
        let missingAccounts = accounts.compactMap { keys, name -> Absence? in
            let isUser = keys.last == "user"
            // A number needs no entry: the users of a container have none.
            guard UInt32(name) == nil, isUser ? getpwnam(name) == nil : getgrnam(name) == nil else { return nil }
            let effect = keys.count == 1 ? "it makes nobody an administrator" : "this rule allows nobody"
            return (keys, "there is no \(isUser ? "user" : "group") \(name.quoted), so \(effect)")
        }
        let missingPrograms = programs.compactMap { keys, name -> Absence? in
            // An operator may have put a secret after the program's name.
            let shown = String(name.prefix { !$0.isWhitespace }).quoted
            return Self.obstacle(toRunning: name).map { (keys, "\(shown) cannot be run: \($0)") }
        }
        return (missingAccounts + missingPrograms).map { ($0.keys, "\(($0.keys.last ?? "").quoted): \($0.problem)") }
    }

    /// It looks where `posix_spawnp` will.
    private static func obstacle(toRunning program: String) -> String? {
        let searched = getenv("PATH").map { String(cString: $0) } ?? "/bin:/usr/bin"
        let paths = program.contains("/") ? [program] : searched.split(separator: ":").map { "\($0)/\(program)" }
        let files = paths.filter { kind(of: $0) == S_IFREG }
        if let file = files.first(where: { access($0, X_OK) == 0 }) { return obstacle(inFirstLineOf: file) }
        guard files.isEmpty else { return "it is not executable; see chmod" }
        if program.contains("/"), let kind = kind(of: program) {
            return kind == S_IFDIR ? "it is a folder" : "it is not an ordinary file"
        }
        if program.contains(where: \.isWhitespace) { return "give the program and each argument a string of its own" }
        if program.hasPrefix("/") { return "there is no such file, or the daemon may not enter its folder" }
        return "it is not in \(program.contains("/") ? "the working folder" : "$PATH"); give its whole path"
    }

    /// For these faults of a script, the system would only say that there is no such file.
    private static func obstacle(inFirstLineOf path: String) -> String? {
        guard let file = fopen(path, "re") else { return nil }
        defer { fclose(file) }
        var head = [UInt8](repeating: 0, count: 256)
        let count = fread(&head, 1, head.count, file)
        let line = head[..<count].prefix { $0 != UInt8(ascii: "\n") }
        if line.starts(with: "\u{FEFF}#!".utf8) { return "it begins with a byte order mark; save it without one" }
        guard line.starts(with: "#!".utf8) else { return nil }
        if line.last == UInt8(ascii: "\r") { return "its lines end in CRLF; save it with Unix line ends" }
        guard let word = line.dropFirst(2).split(whereSeparator: " \t".utf8.contains).first else { return nil }
        let interpreter = String(decoding: word, as: UTF8.self)
        return kind(of: interpreter) == nil ? "its interpreter \(interpreter.quoted) does not exist" : nil
    }

    private static func kind(of path: String) -> mode_t? {
        var facts = stat()
        return stat(path, &facts) == 0 ? facts.st_mode & S_IFMT : nil
    }
}
