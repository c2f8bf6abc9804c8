/// A version of the protocol. Nothing is negotiated: a server refuses a version that is too new with error 65.
enum TLCPVersion: Int, Codable, Comparable {
    case v21 = 1
    case v22, v23, v24, v25

    static let newest = TLCPVersion.v25

    var name: String { "TLCP-2.\(rawValue).0" }
    var subprotocol: String { "\(name).lightstreamer.com" }
    var older: TLCPVersion? { TLCPVersion(rawValue: rawValue - 1) }

    /// `wsok` and `LS_ttl_millis` came together; a 2.1 server closes the socket on `wsok`.
    var knowsWebSocketCheck: Bool { self >= .v22 }
    var knowsTimeToLive: Bool { self >= .v22 }

    static func < (left: Self, right: Self) -> Bool { left.rawValue < right.rawValue }
}
