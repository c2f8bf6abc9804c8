import ProxyProtocol

/// The settings that every server has and an upstream may need.
public struct CommonSettings: Equatable, Sendable {
    /// The server's name, for messages.
    public var name: String
    public var credentialsCommand: Command?
    /// The longest frame or line that a server may send.
    public var maxFrameSize = 16 << 20
    /// The most rows, members or bytes that one cache may hold.
    public var maxCacheEntries = 1_000_000
    public var maxCacheSize = 256 << 20
    /// The folder of the configuration file, against which relative paths are read.
    public var directory = "."

    public init(name: String, credentialsCommand: Command? = nil) {
        self.name = name
        self.credentialsCommand = credentialsCommand
    }

    /// Where a file named in the configuration is.
    public func path(of file: String) -> String {
        let file = file.trimmed
        return file.hasPrefix("/") ? file : directory + "/" + file
    }
}

extension OptionReader {
    public mutating func command(_ key: String, timeout: Duration = .seconds(30)) throws(ProxyError) -> Command? {
        try read(key, as: "a list of arguments such as [\"/usr/bin/login\", \"--demo\"]; no shell is used") { value in
            guard let list = value.array else { return nil }
            let arguments = list.compactMap(\.string).filter { !$0.utf8.contains(0) }
            guard arguments.count == list.count, arguments.first?.isEmpty == false else { return nil }
            return Command(arguments: arguments, timeout: timeout)
        }
    }
}
