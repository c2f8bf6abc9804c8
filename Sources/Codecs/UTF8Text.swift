import CSimdjson

public enum UTF8Text {
    /// Unlike `String(validating:)` it makes no copy.
    public static func isValid(_ bytes: [UInt8]) -> Bool { rt_is_utf8(bytes, bytes.count) }
}
