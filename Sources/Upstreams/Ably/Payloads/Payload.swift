import Codecs
import ProxyProtocol

/// A message's `data`, with the steps of its `encoding` that are not yet undone.
struct Payload: Codable {
    enum Content: Codable {
        case json(JSON)
        case bytes([UInt8])
    }

    var content: Content
    var steps: [String] = []

    /// Bounds the encoding chain: each step costs a pass over the data, and real chains have five at most.
    private static let maxSteps = 16

    init(_ content: Content) { self.content = content }

    /// Undoes the final `base64`, which only the transport needed.
    init(wire item: JSONObject) {
        content = .json(item["data"] ?? .null)
        steps = item["encoding"]?.string?.split(separator: "/").map(String.init) ?? []
        if steps.last == "base64" { undoLastStep(cipherKey: nil) }
    }

    /// The payload's bytes; for text, its UTF-8.
    var bytes: [UInt8]? {
        switch content {
        case .bytes(let bytes): bytes
        case .json(let value): value.string.map { Array($0.utf8) }
        }
    }

    var size: Int {
        switch content {
        case .bytes(let bytes): bytes.count
        case .json(let value): value.isNull ? 0 : value.string?.utf8.count ?? value.bytes.count
        }
    }

    /// `data` and `encoding`, the same on the wire and for apps.
    var fields: JSONObject {
        var (fields, steps) = (JSONObject(), steps)
        switch content {
        case .json(let value): fields["data"] = value.isNull ? nil : value
        case .bytes(let bytes):
            fields["data"] = .string(Base64.encode(bytes))
            steps.append("base64")
        }
        if !steps.isEmpty { fields["encoding"] = .string(steps.joined(separator: "/")) }
        return fields
    }

    /// Stops at a step that is unknown or fails.
    func decoded(cipherKey: [UInt8]?) -> Payload {
        var payload = self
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
            return Base64.decode(String(decoding: input.filter { $0 != 10 && $0 != 13 }, as: UTF8.self))
                .map(Content.bytes)
        case "utf-8":
            return String(validating: input, as: UTF8.self).map { .json(.string($0)) }
        case "json":
            return (try? JSONReader.parse(input, replacingLoneSurrogates: true)).map(Content.json)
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
