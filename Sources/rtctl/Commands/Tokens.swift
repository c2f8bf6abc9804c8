import Codecs
import Glibc
import ProxyProtocol
import TextFiles

/// Makes the secrets that HTTP clients show. It needs no daemon.
enum Tokens {
    private static let usualLifetime = Duration.seconds(60)
    /// The daemon refuses a ticket that would last longer.
    private static let longestLifetime = 15 * 60

    static func run(_ invocation: Invocation) throws {
        guard invocation.action != "ticket" else { return try signTicket(invocation, for: invocation.operands[1]) }
        guard invocation.operands[0].lowercased() == "new" else {
            throw Failure.usage("use 'rtctl token new [FILE]' or 'rtctl token ticket NAME --token-file FILE'.")
        }
        if let stray = [Option.tokenFile, .ttl].first(where: invocation.has) {
            throw Failure.usage("\(stray.flag) is for 'rtctl token ticket NAME'. \(invocation.helpHint)")
        }
        try makeToken(invocation)
    }

    // MARK: Tokens

    private static func makeToken(_ invocation: Invocation) throws {
        // The system's generator is made for secrets. The prefix keeps a token from starting with a dash.
        let token = "rtp_" + Base64.encodeURLSafe((0..<32).map { _ in UInt8.random(in: .min ... .max) })
        guard let path = invocation.operand(1), path != "-" else {
            show(token, as: "token", invocation)
            try invocation.output.flush()
            return advise("Save it in a file that only the daemon can read.", tokenFile: "FILE")
        }
        let file = try Output(file: path, flags: O_EXCL, mode: 0o600)
        do {
            file.print(token)
            try file.flush()
        } catch {
            unlink(path)
            throw error
        }
        advise("The token is in \(path), which only its owner can read.", tokenFile: nameInConfiguration(of: path))
    }

    /// Under systemd the daemon cannot open a file of the credentials folder by its path, only by its name.
    private static func nameInConfiguration(of path: String) -> String {
        guard let resolved = realpath(path, nil) else { return path }
        defer { free(resolved) }
        let parts = String(cString: resolved).split(separator: "/")
        return parts.dropLast().last == "credentials" ? String(parts[parts.count - 1]) : String(cString: resolved)
    }

    private static func advise(_ opening: String, tokenFile: String) {
        let errors = Output(descriptor: STDERR_FILENO)
        let lines = [
            opening, "Give it a name in the configuration, and grant it what it needs:", "",
            "  [tokens.dashboard]", "  tokenFile = \(tokenFile.json.text)", "",
            "  [servers.prices]", #"  allow = [{ token = "dashboard", grant = ["subscribe"] }]"#, "",
            "Once a server has 'allow', its Unix users need a rule too.",
            "Then run 'sudo rtctl reload'. Under systemd, keep the file in",
            "\(CredentialsFolder.path), and give its name without the folder.",
        ]
        for line in lines { errors.print(line.visible) }
        try? errors.flush()
    }

    // MARK: Tickets

    private static func signTicket(_ invocation: Invocation, for name: String) throws {
        guard !name.trimmed.isEmpty else { throw Failure.usage("NAME is empty; it is that of [tokens.NAME].") }
        guard let path = invocation[.tokenFile] else {
            throw Failure.usage("say where the token is, with --token-file FILE, or --token-file - for standard input.")
        }
        let lifetime = try invocation.duration(.ttl) ?? usualLifetime
        guard lifetime <= .seconds(longestLifetime) else {
            throw Failure.usage("--ttl can be \(longestLifetime / 60)m at most. A connection outlasts its ticket.")
        }
        let token = try readToken(from: path)
        let now = Units.unixMilliseconds
        let expiry = JSON(min((now + lifetime.milliseconds + 999) / 1000, now / 1000 + longestLifetime))
        let ticket = JWT.signHS256(header: [:], claims: ["sub": name.json, "exp": expiry], secret: token)
        show(ticket, as: "ticket", invocation)
    }

    private static func readToken(from path: String) throws -> String {
        // The name stays out of this message: it is the token itself if that was given in place of its file.
        guard path == "-" || access(path, F_OK) == 0 else {
            throw Failure(.failed, "--token-file names no file, or one in a folder that you may not enter")
        }
        let source = path == "-" ? "standard input" : path
        let token: String
        do {
            token = path == "-" ? try tokenFromInput() : try TextFile.secret(at: path)
        } catch {
            throw Failure(.failed, "cannot read \(source): \(error.message)")
        }
        guard let fault = TextFile.fault(of: token, isOneLine: true) else { return token }
        throw Failure(.failed, "\(source) \(fault)")
    }

    private static func tokenFromInput() throws(ProxyError) -> String {
        guard isatty(STDIN_FILENO) == 1, let typed = getpass("Token: ") else {
            return try TextFile.secret(from: STDIN_FILENO)
        }
        return TextFile.trimmed(Array(String(cString: typed).utf8))
    }

    /// Bare in a pipe too, so that a shell can put it into an address.
    private static func show(_ secret: String, as key: String, _ invocation: Invocation) {
        invocation.output.print(invocation.has(.json) ? JSON.object([key: secret.json]).text : secret)
    }
}
