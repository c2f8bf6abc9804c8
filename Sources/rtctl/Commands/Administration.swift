import ProxyProtocol

enum Administration {
    /// A command that is an operation of the same name on one server.
    static func order(_ result: String) -> @Sendable (Invocation) throws -> Void {
        { invocation in
            let server = invocation.operands[0]
            try invocation.show(invocation.request(invocation.command?.name ?? "", ["server": server.json])) { _ in
                invocation.output.print("\(server.visible) \(result)")
            }
        }
    }

    static func reload(_ invocation: Invocation) throws {
        try invocation.show(["op": "reload"] + CredentialsFolder.members(for: invocation)) { reply in
            invocation.output.print("The configuration is reloaded.")
            Inspection.cautions(in: reply).forEach(invocation.output.print)
        }
    }

    static func options(_ invocation: Invocation) throws {
        try invocation.show(["op": "options", "server": invocation.operands[0].json]) {
            invocation.output.print(members: $0["options"])
        }
    }

    static func set(_ invocation: Invocation) throws {
        var words = Array(invocation.operands.dropFirst())
        if words.count == 2, !words[0].contains("=") { words = [words.joined(separator: "=")] }
        let changes = try Invocation.assignments(words).map { ($0.key, JSON(typed: $0.text)) }
        let request: JSONObject = [
            "op": "set", "server": invocation.operands[0].json, "options": .object(JSONObject(changes)),
        ]
        try invocation.show(request) { reply in
            invocation.output.print(
                members: .object(JSONObject(changes.map { ($0.0, reply["options"]?[$0.0] ?? .null) })))
        }
    }

    static func cookies(_ invocation: Invocation) throws {
        let added = Array(invocation.operands.dropFirst())
        let request = try invocation.request(
            "cookies", ["server": invocation.operands[0].json, "add": added.isEmpty ? nil : JSON(added)])
        try invocation.show(request) {
            invocation.output.print(
                $0.list("cookies"), columns: ["DOMAIN": "domain", "PATH": "path", "NAME": "name", "VALUE": "value"],
                ifNone: "There are no cookies.")
        }
    }

    static func kick(_ invocation: Invocation) throws {
        guard let client = Int(invocation.operands[0].trimmed) else {
            throw Failure.usage("CLIENT is a number from the first column of 'rtctl clients'.")
        }
        try invocation.show(["op": "kick", "client": JSON(client)]) { _ in
            invocation.output.print("Client \(client) is disconnected.")
        }
    }

    static let logWords = LogLevel.allCases.map(\.rawValue) + LogCategory.allCases.map(\.rawValue)

    /// No word is both a level and a category, so they may come in either order.
    static func logLevel(_ invocation: Invocation) throws {
        var request: JSONObject = ["op": "log-level"]
        for word in invocation.operands.map({ $0.trimmed.lowercased() }) {
            guard logWords.contains(word) else {
                throw Failure.usage(
                    "'\(word)' is no level or category; \(Suggestion.advice(for: word, among: logWords))")
            }
            let key = LogLevel(rawValue: word) == nil ? "category" : "level"
            guard request[key] == nil else { throw Failure.usage("give one \(key) at a time.") }
            request[key] = word.json
        }
        try invocation.show(request) { invocation.output.print(members: $0["levels"]) }
    }
}
