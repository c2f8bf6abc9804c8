/// Reads checked values from a request or a table of the configuration. Each reader returns nil for an absent or
/// null key. `finish` then refuses every key that nobody asked for, so ask for all known keys on every path.
/// Errors name the key and never repeat a string value, which might be a secret.
public struct OptionReader {
    /// Returns the cleaned content of the secret file with that name.
    public typealias SecretLoader = (_ name: String, _ isOneLine: Bool) throws(ProxyError) -> String
    public typealias Observer = (_ keyPath: [String], Remark) -> Void

    /// What may be a mistake.
    public enum Remark {
        /// A duration that has no unit.
        case bareDuration(seconds: Double)
        case warning(String)
        /// A key that `finish` is about to refuse, with those that it would take.
        case unknownKey(choices: [String])
    }

    public var object: JSONObject { didSet { (readMembers, keyLengths) = (0, .max) } }
    public let path: [String]
    private let loadSecret: SecretLoader?
    private let observer: Observer?
    /// The keys that were asked for, with repeats.
    @usableFromInline var known: [String] = []
    /// A bit for each of the first members that has been read, which spares `finish` its search.
    @usableFromInline var readMembers: UInt64 = 0
    /// A bit for the length of each key. Most keys that are asked for are absent, and this tells so at once.
    @usableFromInline var keyLengths: UInt64 = 0

    public init(
        _ object: JSONObject, path: [String] = [], loadSecret: SecretLoader? = nil,
        observer: Observer? = nil
    ) {
        self.object = object
        self.path = path
        self.loadSecret = loadSecret
        self.observer = observer
        for index in object.members.indices { keyLengths |= 1 &<< object.members[index].key.utf8.count }
    }

    /// An error about `key`; `problem` continues the sentence, as in "must be above zero".
    public func error(_ key: String, _ problem: String, code: ErrorCode = .badRequest) -> ProxyError {
        ProxyError(code, "\(key.quoted) \(problem)", keyPath: path + [key])
    }

    /// Like `error`, for a value that is accepted all the same. Only the configuration shows these.
    public func warn(_ key: String, _ problem: String) { observer?(path + [key], .warning("\(key.quoted) \(problem)")) }

    public func missing(_ key: String) -> ProxyError {
        // A slip in the key's name is the likelier cause, and it has a line of its own.
        let slip = unread.members.map(\.key).first {
            Suggestion.nearest(to: $0, among: [key]) != nil && $0.first?.lowercased() == key.first?.lowercased()
        }
        guard let slip else { return error(key, "is required") }
        return ProxyError(
            .badRequest, "\(key.quoted) is required; is \(slip.quoted) meant to be it?", keyPath: path + [slip])
    }

    /// The members that nobody has asked for yet.
    public var unread: JSONObject { JSONObject(members: object.members.filter { !known.contains($0.key) }) }

    /// The first of some spellings of a key that is given, or else the first of all.
    @inlinable public func spelling(among keys: String...) -> String {
        keys.first { isGiven($0) && object[$0] != nil } ?? keys[0]
    }

    /// Whether the key is there, even if as null.
    @inlinable public func isGiven(_ key: String) -> Bool { position(of: key) != nil }

    @inlinable @inline(__always) func position(of key: String) -> Int? {
        keyLengths & 1 &<< key.utf8.count == 0 ? nil : search(for: key)
    }

    @usableFromInline func search(for key: String) -> Int? {
        let length = key.utf8.count
        return object.members.withUnsafeBufferPointer { members in
            members.indices.last { members[$0].key.utf8.count == length && members[$0].key == key }
        }
    }

    @inlinable public mutating func value(_ key: String) -> JSON? {
        if known.count == known.capacity { known.reserveCapacity(2 * known.count + 24) }
        known.append(key)
        guard let position = position(of: key) else { return nil }
        readMembers |= 1 << position
        let value = object.members[position].value
        return value.isNull ? nil : value
    }

    /// Reads `key` through `convert`; `expected` completes "must be …".
    @inlinable public mutating func read<Value>(
        _ key: String, as expected: @autoclosure () -> String, _ convert: (JSON) -> Value?
    ) throws(ProxyError) -> Value? {
        guard let found = value(key) else { return nil }
        guard let converted = convert(found) else { throw error(key, "must be \(expected())") }
        return converted
    }

    @inlinable public mutating func string(_ key: String) throws(ProxyError) -> String? {
        try read(key, as: "a string", \.string)
    }

    @inlinable public mutating func requiredString(_ key: String) throws(ProxyError) -> String {
        guard let text = try string(key) else { throw missing(key) }
        return text
    }

    @inlinable public mutating func bool(_ key: String) throws(ProxyError) -> Bool? {
        try read(key, as: "true or false", \.bool)
    }

    public mutating func int(_ key: String, in range: ClosedRange<Int> = 0...Int.max) throws(ProxyError) -> Int? {
        var bounds: String { range.upperBound == .max ? "or more" : "to \(range.upperBound)" }
        return try read(key, as: "a whole number, \(range.lowerBound) \(bounds)") {
            $0.int.flatMap { range.contains($0) ? $0 : nil }
        }
    }

    public mutating func double(_ key: String, in range: ClosedRange<Double>) throws(ProxyError) -> Double? {
        try read(key, as: "a number from \(JSON(range.lowerBound)) to \(JSON(range.upperBound))") {
            $0.double.flatMap { range.contains($0) ? $0 : nil }
        }
    }

    public mutating func duration(_ key: String) throws(ProxyError) -> Duration? {
        let duration = try read(key, as: "a duration: seconds, or a string such as \"500ms\"", Quantity.duration)
        if let duration, let observer, object[key]?.string?.contains(where: \.isLetter) != true {
            observer(path + [key], .bareDuration(seconds: duration.seconds))
        }
        return duration
    }

    public mutating func positiveDuration(_ key: String) throws(ProxyError) -> Duration? {
        guard let duration = try duration(key) else { return nil }
        guard duration >= .milliseconds(1) else { throw error(key, "must be at least 1ms") }
        return duration
    }

    public mutating func size(_ key: String, atLeast least: Int = 1) throws(ProxyError) -> Int? {
        try read(key, as: "a size of at least \(least) bytes: a number, or a string such as \"8MiB\"") {
            Quantity.size($0).flatMap { $0 >= least ? $0 : nil }
        }
    }

    public mutating func strings(_ key: String) throws(ProxyError) -> [String]? { try strings(key) { $0 } }

    @inlinable public mutating func strings<Text>(_ key: String, as convert: (String) -> Text) throws(ProxyError)
        -> [Text]?
    {
        try read(key, as: "a list of strings") { value in
            guard case .array(let values) = value else { return nil }
            var texts: [Text] = []
            texts.reserveCapacity(values.count)
            for case .string(let text) in values { texts.append(convert(text)) }
            return texts.count == values.count ? texts : nil
        }
    }

    /// One of an enumeration's values, in any letter case.
    @inlinable public mutating func choice<Choice: RawRepresentable<String> & CaseIterable>(
        _ key: String, of _: Choice.Type = Choice.self
    ) throws(ProxyError) -> Choice? {
        try read(key, as: "one of: " + Choice.allCases.map(\.rawValue).joined(separator: ", ")) { value in
            if let exact = value.string.flatMap(Choice.init) { return exact }
            let typed = value.string?.trimmed.lowercased()
            return Choice.allCases.first { $0.rawValue.lowercased() == typed }
        }
    }

    /// A reader for a nested table. Call `finish` on it too.
    public mutating func table(_ key: String) throws(ProxyError) -> OptionReader? {
        try read(key, as: "a table", \.object).map { nested($0, at: [key]) }
    }

    /// Readers for a list of tables; each one's path ends in its position, from 0.
    public mutating func tables(_ key: String) throws(ProxyError) -> [OptionReader]? {
        let objects = try read(key, as: "a list of tables") { value in
            value.array.flatMap { $0.allSatisfy { $0.object != nil } ? $0.compactMap(\.object) : nil }
        }
        return objects?.enumerated().map { nested($1, at: [key, String($0)]) }
    }

    private func nested(_ table: JSONObject, at keys: [String]) -> OptionReader {
        OptionReader(table, path: path + keys, loadSecret: loadSecret, observer: observer)
    }

    /// A secret in either of its forms: `key` itself, or the content of the file that `keyFile` names.
    public mutating func secret(_ key: String) throws(ProxyError) -> String? {
        let fileKey = key + "File"
        let inline = try string(key)
        guard inline == nil || value(fileKey) == nil else {
            throw error(fileKey, "and \(key.quoted) are both set; keep one")
        }
        return try secretFile(fileKey, isOneLine: true) ?? inline
    }

    /// The secret `token`, for an HTTP header.
    public mutating func bearerToken() throws(ProxyError) -> String? {
        guard let token = try secret("token")?.trimmed else { return nil }
        let key = spelling(among: "tokenFile", "token")
        guard (1...1024).contains(token.utf8.count), token.utf8.allSatisfy({ (0x20...0x7E).contains($0) }) else {
            throw error(key, "must give 1 to 1024 printable ASCII characters, to fit an HTTP header")
        }
        return token
    }

    /// The content of the file that `key` names, which is found as a secret's is.
    public mutating func secretFile(_ key: String, isOneLine: Bool = false) throws(ProxyError) -> String? {
        guard let file = try string(key) else { return nil }
        guard let loadSecret else { throw error(key, "is allowed only in the configuration") }
        do {
            return try loadSecret(file, isOneLine)
        } catch {
            throw self.error(key, "cannot be used: \(error.message)")
        }
    }

    public func finish() throws(ProxyError) {
        guard readMembers.nonzeroBitCount < object.members.count else { return }
        var seen: Set<String> = []
        for key in object.members.lazy.map(\.key) {
            guard known.contains(key) else {
                var listed: Set<String> = []
                let choices = known.filter { listed.insert($0).inserted }
                observer?(path + [key], .unknownKey(choices: choices))
                let advice = Suggestion.advice(for: key, among: choices)
                throw ProxyError(.badRequest, "unknown key \(key.quoted); \(advice)", keyPath: path + [key])
            }
            guard seen.insert(key).inserted else { throw error(key, "is given twice; keep one") }
        }
    }
}
