import Codecs
import ProxyProtocol
import UpstreamAPI

/// The `[fleet]` table, checked.
public struct FleetSettings: Equatable {
    public struct Login: Equatable {
        public let user: String
        public let password: String
    }

    public let name: String
    public let etcd: [WebAddress]
    public let login: Login?
    /// Where the others reach this member, which is also its name.
    public let advertise: WebAddress
    public let token: String
    public private(set) var memberNetwork = NetworkSettings()
    public private(set) var etcdNetwork = NetworkSettings()

    init(reading table: OptionReader, common: CommonSettings) throws(ProxyError) {
        var options = table
        let name = try options.read("name", as: "1 to 64 letters, digits, dots, dashes or underscores") {
            $0.string.map(\.trimmed).flatMap { Self.isName($0) ? $0 : nil }
        }
        let example = "a list of addresses such as [\"https://10.0.0.1:2379\"]"
        let nodes = try options.read("etcd", as: example) { value -> [String]? in
            let given = value.array ?? value.string?.split(separator: ",").map { .string(String($0)) } ?? []
            return !given.isEmpty && given.allSatisfy { $0.string != nil } ? given.compactMap(\.string) : nil
        }
        let (advertise, token) = (try options.string("advertise"), try options.bearerToken())
        let (user, password) = (try options.string("user")?.trimmed, try options.secret("password"))
        memberNetwork.caFile = try options.string("caFile").map { common.path(of: $0) }
        // A proxy in the environment is meant for the vendors.
        memberNetwork.proxy = ""
        etcdNetwork = memberNetwork
        etcdNetwork.identity = try options.tlsIdentity()
        try options.finish()
        guard let name else { throw options.missing("name") }
        guard let nodes else { throw options.missing("etcd") }
        guard let advertise else { throw options.missing("advertise") }
        guard let token else { throw options.missing("tokenFile") }
        guard (user == nil) == (password == nil) else {
            throw user == nil
                ? options.error(options.spelling(among: "passwordFile", "password"), "needs \"user\"")
                : options.error("user", "needs \"passwordFile\" or \"password\"")
        }
        (self.name, self.token) = (name, token)
        login = user.map { Login(user: $0, password: password ?? "") }
        etcd = try nodes.map { text throws(ProxyError) in try Self.origin(text, for: "etcd", in: options) }
            .withoutRepeats
        self.advertise = try Self.origin(advertise, for: "advertise", in: options)
        guard !["0.0.0.0", "[::]"].contains(self.advertise.host) else {
            throw options.error("advertise", "must be an address at which the other members reach this one")
        }
        TokenSettings.warnIfGuessable(token, in: options)
    }

    /// Whether both are for the same member of the same fleet.
    public func isSameMember(as other: FleetSettings) -> Bool { name == other.name && advertise == other.advertise }

    private static func isName(_ name: String) -> Bool {
        (1...64).contains(name.utf8.count)
            && name.allSatisfy { $0.isASCII && ($0.isLetter || $0.isNumber || "._-".contains($0)) }
    }

    private static func origin(_ text: String, for key: String, in options: OptionReader) throws(ProxyError)
        -> WebAddress
    {
        let address = try options.address(text, for: key)
        guard address.path.isEmpty, address.query == nil else { throw options.error(key, "must have no path or query") }
        options.warnIfInClear(address, for: key)
        return address
    }
}

extension OptionReader {
    /// `certFile` with `keyFile`.
    mutating func tlsIdentity() throws(ProxyError) -> TLSIdentity? {
        switch (try secretFile("certFile"), try secretFile("keyFile")) {
        case (let certificate?, let key?): TLSIdentity(certificate: certificate, key: key)
        case (.some, nil): throw error("certFile", "needs \"keyFile\"")
        case (nil, .some): throw error("keyFile", "needs \"certFile\"")
        case (nil, nil): nil
        }
    }
}
