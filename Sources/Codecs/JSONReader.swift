import CSimdjson
import ProxyProtocol

public struct JSONReadError: Error, Equatable, CustomStringConvertible {
    /// Completes "not valid JSON: …", and never quotes the input.
    public let message: String
    public let isTooDeep: Bool

    public var description: String { message }
}

extension JSONReadError {
    @usableFromInline init(_ result: RTJSONResult) {
        self.init(message: String(cString: result.problem), isTooDeep: result.is_too_deep)
    }
}

/// Reads one JSON value, strictly. Numbers of any size keep their digits, and repeated keys are all kept.
///
/// `maxDepth` counts open arrays and objects. With `replacingLoneSurrogates`, half of an escaped surrogate pair reads
/// as U+FFFD instead of failing: JavaScript writes those for a string that was cut inside an emoji, and one
/// publisher's message should not cost a whole frame.
public enum JSONReader {
    /// No `maxDepth` goes beyond this, because values are read, written and freed by recursion.
    public static let deepestNesting = 1000

    /// Lends the value to `use` without building a tree. No node may outlive the call.
    @inlinable public static func read<Result>(
        _ bytes: Span<UInt8>, maxDepth: Int = 64, replacingLoneSurrogates: Bool = false, use: (JSONNode) -> Result
    ) throws(JSONReadError) -> Result {
        let depth = Int32(clamping: min(maxDepth, deepestNesting))
        let result = bytes.withUnsafeBufferPointer {
            rt_json_parse($0.baseAddress, $0.count, depth, replacingLoneSurrogates)
        }
        defer { rt_json_finish() }
        guard let root = result.tokens else { throw JSONReadError(result) }
        return use(JSONNode(root))
    }

    /// Valid JSON as apps may get it, with lone surrogates replaced; nil if it is not valid.
    public static func rewrite(_ bytes: [UInt8], maxDepth: Int = 64) -> [UInt8]? {
        var writer = JSONWriter(expecting: bytes.count)
        if rt_json_is_surely_valid(bytes, bytes.count, Int32(clamping: maxDepth)) {
            bytes.withUnsafeBufferPointer { writer.put(validJSON: $0) }
        } else {
            try? read(bytes.span, maxDepth: maxDepth, replacingLoneSurrogates: true) { writer.put(node: $0) }
        }
        return writer.count == 0 ? nil : writer.bytes
    }

    /// The writer must hold valid JSON.
    public static func withoutSpacing(_ json: borrowing JSONWriter) -> [UInt8] {
        Array(unsafeUninitializedCapacity: json.count + Int(rt_json_padding)) { buffer, count in
            count = rt_json_minify(json.written.baseAddress, json.count, buffer.baseAddress)
        }
    }

    public static func parse(
        _ bytes: Span<UInt8>, maxDepth: Int = 64, replacingLoneSurrogates: Bool = false
    ) throws(JSONReadError) -> JSON {
        try read(bytes, maxDepth: maxDepth, replacingLoneSurrogates: replacingLoneSurrogates, use: \.json)
    }

    public static func parse(
        _ bytes: [UInt8], maxDepth: Int = 64, replacingLoneSurrogates: Bool = false
    ) throws(JSONReadError) -> JSON {
        try parse(bytes.span, maxDepth: maxDepth, replacingLoneSurrogates: replacingLoneSurrogates)
    }

    public static func parse(
        _ text: String, maxDepth: Int = 64, replacingLoneSurrogates: Bool = false
    ) throws(JSONReadError) -> JSON {
        try parse(Array(text.utf8), maxDepth: maxDepth, replacingLoneSurrogates: replacingLoneSurrogates)
    }
}

extension WrittenObject: Codable {
    public var object: JSONObject {
        (try? JSONReader.parse(bytes, maxDepth: JSONReader.deepestNesting))?.object ?? [:]
    }

    public init(from decoder: any Decoder) throws { self.init(try JSONObject(from: decoder)) }
    public func encode(to encoder: any Encoder) throws { try object.encode(to: encoder) }
}
