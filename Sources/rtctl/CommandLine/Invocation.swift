import CNcurses
import Codecs
import Glibc
import ProxyProtocol
import RTProxyClient

/// A parsed command line, and where its output goes.
struct Invocation {
    enum Format { case json, text, csv, table }

    let output: Output
    private(set) var command: Command?
    private(set) var operands: [String] = []
    private var values: [Option: [String]] = [:]

    init(arguments: UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>, count: Int32, output: Output) throws {
        self.output = output
        let firstCode: Int32 = 256
        let table =
            Option.allCases.enumerated().map { index, known in
                let takes = known.valueName == nil ? no_argument : required_argument
                return option(name: strdup(known.rawValue), has_arg: takes, flag: nil, val: firstCode + Int32(index))
            } + [option()]
        func text(_ argument: UnsafeMutablePointer<CChar>?) throws -> String {
            guard let text = argument.flatMap({ String(validatingCString: $0) }) else {
                throw Failure.usage("an argument is not UTF-8 text.")
            }
            return text
        }
        // The leading "-" returns operands in place, so options may come anywhere.
        while case (let index, let code) = (Int(next_argument()), getopt_long(count, arguments, "-:h", table, nil)),
            code != -1
        {
            switch code {
            case 1: try add(operand: text(option_value()))
            case Int32(UInt8(ascii: "h")): values[.help] = []
            case Int32(UInt8(ascii: ":")): throw Failure.usage("\(try text(arguments[index])) needs a value.")
            case Int32(UInt8(ascii: "?")): throw unknownOption(try text(arguments[index]))
            default:
                values[Option.allCases[Int(code - firstCode)], default: []].append(
                    option_value() == nil ? "" : try text(option_value()))
            }
        }
        for index in next_argument()..<count { try add(operand: text(arguments[Int(index)])) }
    }

    private mutating func add(operand: String) throws {
        if command == nil { command = try Command.named(operand) } else { operands.append(operand) }
    }

    private func unknownOption(_ typed: String) -> Failure {
        guard typed.hasPrefix("--") || typed.dropFirst().first?.isLetter == true else {
            return .usage("'\(typed)' looks like an option. Put -- before an argument that starts with a dash.")
        }
        let name = String(typed.prefix { $0 != "=" })
        let known = ((command?.options ?? Option.allCases) + Option.global).map(\.flag)
        if known.contains(name) { return .usage("\(name) takes no value.") }
        return .usage("there is no option '\(name)'.\(suggestion(for: name, among: known)) \(helpHint)")
    }

    var helpHint: String { "See 'rtctl help\(command.map { " " + $0.name } ?? "")'." }

    func check(for command: Command) throws {
        if let stray = Option.allCases.first(where: { has($0) && !(command.options + Option.global).contains($0) }) {
            throw Failure.usage("\(command.name) does not take \(stray.flag). \(helpHint)")
        }
        for rivals in [
            [Option.json, .text, .csv, .table, .recording], [.snapshot, .noSnapshot], [.from, .since],
            [.consumer, .table],
        ] {
            let given = rivals.filter(has).map(\.flag)
            guard given.count < 2 else { throw Failure.usage("choose one of \(given.joined(separator: " and ")).") }
        }
        let form = otherForm ?? command.operands
        let counts = Command.operandCounts(of: form)
        guard counts.contains(operands.count) else {
            let problem = operands.count < counts.lowerBound ? "too few" : "too many"
            let usage = otherForm.map { [command.synopsis(of: $0)] } ?? command.synopses
            let sentence = "Usage: rtctl " + usage.joined(separator: ", or rtctl ")
            throw Failure.usage("\(problem) arguments. \(sentence)\(sentence.hasSuffix(".") ? "" : ".") \(helpHint)")
        }
    }

    private var otherForm: String? {
        command?.otherForms.first { form in
            let word = form.prefix { $0 != " " }
            return word.hasPrefix("--")
                ? values.keys.contains { $0.flag == word } : operand(0)?.lowercased()[...] == word
        }
    }

    /// The word that selects one of the command's other forms, such as `purge`.
    var action: String? { otherForm.map { String($0.prefix { $0 != " " }) } }

    // MARK: Values

    func has(_ option: Option) -> Bool { values[option] != nil }
    subscript(option: Option) -> String? { values[option]?.last }
    func operand(_ index: Int) -> String? { operands.dropFirst(index).first }

    var socketPath: String { self[.socket] ?? UnixSocket.defaultPath }

    var format: Format { chosenFormat ?? (output.isTerminal ? .text : .json) }
    var chosenFormat: Format? {
        has(.table) ? .table : has(.csv) ? .csv : has(.text) ? .text : has(.json) ? .json : nil
    }

    /// The file of `--output`, or else standard output.
    func outputFile() throws -> Output {
        guard let path = self[.output], path != "-" else { return output }
        let file = try Output(file: path, flags: 0)
        var facts = stat()
        guard fstat(file.descriptor, &facts) == 0, facts.st_size == 0 else {
            throw Failure(.failed, "\(path) already has content. Remove it, or choose another name.")
        }
        return file
    }

    /// The names between commas, from every use of the option.
    func list(_ option: Option) throws -> [String]? {
        guard let given = values[option] else { return nil }
        let names = given.flatMap(\.commaSeparated)
        guard !names.isEmpty else { throw Failure.usage("\(option.flag) needs at least one name.") }
        return names
    }

    func positiveInteger(_ option: Option) throws -> Int? {
        guard let text = self[option] else { return nil }
        guard let number = Int(text.trimmed), number > 0 else {
            throw Failure.usage("\(option.flag) needs a whole number above zero, not '\(text)'.")
        }
        return number
    }

    func duration(_ option: Option) throws -> Duration? {
        guard let text = self[option] else { return nil }
        guard let duration = Quantity.duration(.string(text)), duration >= .milliseconds(1) else {
            throw Failure.usage("\(option.flag) needs a time above zero, such as 10, 500ms or 2m, not '\(text)'.")
        }
        return duration
    }

    func time(_ option: Option) throws -> TypedTime? {
        guard let text = self[option] else { return nil }
        guard let time = TypedTime(text) else {
            let forms = "now, an age such as 2h, a time such as '2027-01-03 09:00', or Unix milliseconds"
            throw Failure.usage("\(option.flag) needs \(option == .from ? "start, " : "")\(forms), not '\(text)'.")
        }
        return time
    }

    /// A message's data: text, or with `--json-data` the value that it spells.
    func payload(_ text: String) throws -> JSON {
        guard has(.jsonData) else { return .string(text) }
        do {
            return try JSONReader.parse(text)
        } catch {
            throw Failure.usage("the data is not valid JSON: \(error.message)")
        }
    }

    /// A request without the members that are nil, and with those of `--with`.
    func request(_ op: String, _ members: KeyValuePairs<String, JSON?> = [:], and more: JSONObject = [:]) throws
        -> JSONObject
    {
        var request: JSONObject = ["op": .string(op)] + more
        for (key, value) in members where value != nil { request[key] = value }
        for (key, text) in try Self.assignments(values[.with] ?? []) { request[key] = JSON(typed: text) }
        return request
    }

    static func assignments(_ words: [String]) throws -> [(key: String, text: String)] {
        try words.map { word in
            guard let sign = word.utf8.firstIndex(of: UInt8(ascii: "=")) else {
                throw Failure.usage("expected KEY=VALUE, not '\(word)'.")
            }
            let value = String(decoding: word.utf8[sign...].dropFirst(), as: UTF8.self)
            return (String(decoding: word.utf8[..<sign], as: UTF8.self).trimmed, value)
        }
    }
}

/// A sentence to follow a complaint about an unknown name, or nothing.
func suggestion(for typed: String, among known: [String]) -> String {
    Suggestion.nearest(to: typed, among: known).map { " Did you mean '\($0)'?" } ?? ""
}

extension JSON {
    /// What a person typed: a JSON value if it is one, or else text.
    init(typed text: String) { self = (try? JSONReader.parse(text)) ?? .string(text) }

    /// A string's own text, and any other value as JSON.
    var plain: String { string ?? text }

    func string(_ key: String) -> String { self[key]?.plain ?? "" }
    func list(_ key: String) -> [JSON] { self[key]?.array ?? [] }
}

extension String {
    var json: JSON { .string(self) }

    var commaSeparated: [String] {
        utf8.split(separator: UInt8(ascii: ",")).map { String(decoding: $0, as: UTF8.self).trimmed }.filter {
            !$0.isEmpty
        }
    }
}
