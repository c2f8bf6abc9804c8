/// A row of the table that feeds parsing, help, the manual page and completions.
struct Command: Sendable {
    var name: String
    /// The operands as help shows them. `[X]` is optional and `X...` repeats.
    var operands = ""
    /// Other ways to call it. Each begins with the word or the option that selects it.
    var otherForms: [String] = []
    var summary: String
    var details = ""
    var options: [Option] = []
    /// For the options that mean something else here than their own summary says.
    var meanings: [Option: String] = [:]
    /// Words that completions offer as operands.
    var words: [String] = []
    var examples: [String]
    var run: @Sendable (Invocation) throws -> Void

    var synopses: [String] { ([operands] + otherForms).map(synopsis) }
    var takesServer: Bool { operands.hasPrefix("SERVER") || operands.hasPrefix("[SERVER") }

    func meaning(of option: Option) -> String { meanings[option] ?? option.summary }

    func synopsis(of form: String) -> String { form.isEmpty ? name : "\(name) \(form)" }

    static func operandCounts(of form: String) -> ClosedRange<Int> {
        // An option and its value are no operands.
        let parts = form.split(separator: " ").dropFirst(form.hasPrefix("--") ? 2 : 0)
        let required = parts.count { !$0.hasPrefix("[") && $0 != "--" }
        return required...(parts.contains { $0.hasSuffix("...") || $0.hasSuffix("...]") } ? Int.max : parts.count)
    }

    static var all: [Command] { groups.flatMap(\.commands) }

    static func named(_ name: String) throws -> Command {
        if let command = all.first(where: { $0.name == name.lowercased() }) { return command }
        let hint = suggestion(for: name, among: all.map(\.name))
        throw Failure.usage("there is no command '\(name)'.\(hint) See 'rtctl help'.")
    }
}
