/// Requests and lines as the debug log shows them, without the values that are secret by their place.
enum TrafficText {
    /// Longer than a log entry may be, so that a secret which this limit cuts in two never reaches the log.
    private static let longest = 16 << 10
    private static let secretParameters = [
        "LS_password=", "LS_session=", "LS_old_session=", "PN_deviceToken=", "PN_newDeviceToken=",
    ]

    static func request(_ name: RequestName, _ parameters: Substring) -> String {
        let shown = parameters.split(separator: "&").map { pair in
            secretParameters.first(where: pair.hasPrefix).map { $0 + "[secret]" } ?? String(pair)
        }
        return "> \(name.rawValue) \(shown.joined(separator: "&"))"
    }

    static func line(_ line: Span<UInt8>) -> String {
        let text = line.extracting(first: longest).withUnsafeBufferPointer { String(decoding: $0, as: UTF8.self) }
        guard text.hasPrefix("CONOK,") else { return "< " + text }
        return "< CONOK,[secret]" + text.dropFirst("CONOK,".count).drop { $0 != "," }
    }
}
