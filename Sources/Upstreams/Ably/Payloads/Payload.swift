import Codecs
import ProxyProtocol

/// A message's `data`, with the steps of its `encoding` that are not yet undone.
struct Payload: Codable {
    enum Content: Codable {
        case json(JSON)
        case bytes([UInt8])
        /// A string from the wire, as UTF-8.
        case text([UInt8])
        /// Text that is known to be base64, and stays so for apps.
        case base64([UInt8])
        /// JSON that is ready for apps.
        case written([UInt8])
    }

    var content: Content
    var steps: [String] = []

    /// Bounds the encoding chain: each step costs a pass over the data, and real chains have five at most.
    private static let maxSteps = 16

    init(_ content: Content) { self.content = content }

    /// A message's payload, with all its steps.
    init(data: JSONNode?, encoding: String?) {
        if let text = data?.utf8 {
            content = .text(Array(text))
        } else {
            var out = JSONWriter(expecting: data?.source.count ?? 0)
            if let data { out.put(node: data) } else { out.put("null") }
            content = .written(out.bytes)
        }
        steps = Self.steps(in: encoding)
    }

    /// Undoes the final `base64`, which only the transport needed.
    init(wire item: JSONObject) {
        content = .json(item["data"] ?? .null)
        steps = Self.steps(in: item["encoding"]?.string)
        if steps.last == "base64" { undoLastStep(cipherKey: nil) }
    }

    /// Text is saved as text, and not as a list of numbers.
    func encode(to encoder: any Encoder) throws {
        var (saved, container) = (withoutTransportEncoding, encoder.container(keyedBy: CodingKeys.self))
        if case .bytes = saved.content {} else { saved.content = .json(saved.data) }
        try container.encode(saved.content, forKey: .content)
        try container.encode(saved.steps, forKey: .steps)
    }

    private static func steps(in encoding: String?) -> [String] {
        guard let encoding else { return [] }
        guard encoding.utf8.contains(UInt8(ascii: "/")) else { return encoding.isEmpty ? [] : [encoding] }
        return encoding.split(separator: "/").map(String.init)
    }

    /// What a delta is made of, and applies to.
    var withoutTransportEncoding: Payload {
        var payload = self
        if case .text = content, steps.last == "base64" { payload.undoLastStep(cipherKey: nil) }
        return payload
    }

    /// The payload's bytes; for text, its UTF-8.
    var bytes: [UInt8]? {
        switch content {
        case .bytes(let bytes), .text(let bytes), .base64(let bytes): bytes
        case .json, .written: data.string.map { Array($0.utf8) }
        }
    }

    var size: Int {
        switch content {
        case .bytes(let bytes), .text(let bytes), .base64(let bytes), .written(let bytes): bytes.count
        case .json(let value): value.isNull ? 0 : value.string?.utf8.count ?? value.bytes.count
        }
    }

    private var data: JSON {
        switch content {
        case .json(let value): value
        case .bytes(let bytes): .string(Base64.encode(bytes))
        case .text(let bytes), .base64(let bytes): .string(String(decoding: bytes, as: UTF8.self))
        case .written(let bytes): (try? JSONReader.parse(bytes, maxDepth: Frame.maxDepth)) ?? .null
        }
    }

    private var encoding: String? {
        let steps = if case .bytes = content { steps + ["base64"] } else { steps }
        return steps.count > 1 ? steps.joined(separator: "/") : steps.first
    }

    /// `data` and `encoding`, the same on the wire and for apps.
    var fields: JSONObject {
        var (fields, data) = (JSONObject(), data)
        fields["data"] = data.isNull ? nil : data
        fields["encoding"] = encoding.map(JSON.string)
        return fields
    }

    /// Writes `fields`, and a null `data` too.
    func write(to out: inout JSONWriter) {
        out.put(#""data":"#)
        switch content {
        case .text(let bytes): bytes.withUnsafeBufferPointer { out.put(string: $0) }
        case .written(let bytes): out.put(bytes: bytes)
        case .base64(let bytes):
            out.put("\"")
            out.put(bytes: bytes)
            out.put("\"")
        case .json, .bytes: out.put(json: data)
        }
        if let encoding {
            out.put(#","encoding":"#)
            out.put(string: encoding)
        }
        out.put(",")
    }

    /// Stops at a step that is unknown or fails.
    func decoded(cipherKey: [UInt8]?) -> Payload {
        var payload = self
        if case .text(let text) = content, steps.count == 1, steps[0] == "base64", Base64.isCanonical(text) {
            payload.content = .base64(text)
            return payload
        }
        for _ in 0..<min(steps.count, Self.maxSteps) {
            guard payload.undoLastStep(cipherKey: cipherKey) else { break }
        }
        return payload
    }

    /// Makes an app's data fit for the wire. Nil if the cipher fails.
    func encoded(cipherKey: [UInt8]?, iv: @autoclosure () -> [UInt8]) -> Payload? {
        var payload = self
        if case .json(let value) = content, value.string == nil, !value.isNull {
            payload.content = .json(.string(value.text))
            payload.steps.append("json")
        }
        guard let cipherKey, let plaintext = payload.bytes else { return payload }
        let iv = iv()
        guard let ciphertext = AES.encryptCBC(plaintext, key: cipherKey, iv: iv) else { return nil }
        if case .json = payload.content { payload.steps.append("utf-8") }
        payload.content = .bytes(iv + ciphertext)
        payload.steps.append(Self.cipherStep(cipherKey))
        return payload
    }

    @discardableResult private mutating func undoLastStep(cipherKey: [UInt8]?) -> Bool {
        guard let step = steps.last, let input = bytes, let output = Self.undo(step, input, cipherKey) else {
            return false
        }
        content = output
        steps.removeLast()
        return true
    }

    private static func undo(_ step: String, _ input: [UInt8], _ cipherKey: [UInt8]?) -> Content? {
        switch step {
        case "base64":
            return (Base64.decode(input) ?? Base64.decode(input.filter { $0 != 10 && $0 != 13 })).map(Content.bytes)
        case "utf-8":
            return String(validating: input, as: UTF8.self).map { .json(.string($0)) }
        case "json":
            return JSONReader.rewrite(input).map(Content.written)
        default:
            guard let cipherKey, step == cipherStep(cipherKey) else { return nil }
            let (iv, ciphertext) = (Array(input.prefix(AES.blockSize)), Array(input.dropFirst(AES.blockSize)))
            return AES.decryptCBC(ciphertext, key: cipherKey, iv: iv).map(Content.bytes)
        }
    }

    private static func cipherStep(_ key: [UInt8]) -> String { "cipher+aes-\(key.count * 8)-cbc" }
}

extension OptionReader {
    mutating func extras() throws(ProxyError) -> JSON? {
        try read("extras", as: "an object", \.object).map(JSON.object)
    }

    /// The `data` and `encoding` of an app's request, as they go on the wire.
    mutating func payload(for channel: ChannelName, in environment: Environment) throws(ProxyError) -> Payload {
        let data = value("data") ?? .null
        var payload = Payload(.json(data))
        if let encoding = try string("encoding") {
            guard encoding.trimmed.lowercased() == "base64" else { throw error("encoding", "can only be \"base64\"") }
            payload = Payload(wire: ["data": data, "encoding": "base64"])
            guard payload.steps.isEmpty else { throw error("data", "must be a base64 string, as \"encoding\" says") }
        }
        switch data {
        case .number, .bool:
            throw error("data", "cannot be a bare number or boolean on Ably; send a string, an object or an array")
        case .null, .string, .array, .object: break
        }
        let key = environment.settings.rule(for: channel).cipherKey
        guard let encoded = payload.encoded(cipherKey: key, iv: environment.context.randomBytes(AES.blockSize)) else {
            throw error("data", "could not be encrypted")
        }
        return encoded
    }
}
