import ProxyProtocol

/// Who may connect to a socket that the daemon binds itself.
public struct SocketAccess: Equatable {
    /// A TOML number does not tell in which base it was written. Nobody means one of these as decimal digits.
    private static let unmistakableModes = [0o600, 0o660, 0o666, 0o700, 0o770, 0o777]
    private static let groupWrite: UInt32 = 0o020

    public private(set) var mode: UInt32 = 0o660
    /// A name or a number.
    public private(set) var group: String?

    public init() {}

    init(reading options: inout OptionReader) throws(ProxyError) {
        if let written = options.value("socketMode") {
            guard let read = Self.mode(in: written) else {
                let cause = written.int == nil ? "" : ", since a bare number such as 660 is decimal"
                throw options.error("socketMode", "must be octal digits in quotes, such as \"0660\"\(cause)")
            }
            mode = read
        }
        group = try options.read("socketGroup", as: "the name or number of a group") { value in
            value.int.map(String.init) ?? value.string?.trimmed
        }
        if mode & Self.groupWrite == 0, group != nil || mode & 0o070 != 0 {
            options.warn("socketMode", "keeps the socket's group out, since connecting takes write permission")
        }
    }

    private static func mode(in value: JSON) -> UInt32? {
        guard let text = value.string?.trimmed.lowercased() else {
            return unmistakableModes.first { $0 == value.int }.map(UInt32.init)
        }
        let digits = text.hasPrefix("0o") ? text.dropFirst(2) : text[...]
        guard digits.count >= 3, digits.allSatisfy(\.isNumber) else { return nil }
        return UInt32(digits, radix: 8).flatMap { $0 <= 0o777 ? $0 : nil }
    }
}
