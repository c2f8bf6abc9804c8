import Codecs
import ProxyProtocol

/// The parameter line of a request. A nil value leaves its parameter out.
struct Form: ExpressibleByDictionaryLiteral, Equatable {
    private(set) var bytes: [UInt8] = []

    init(dictionaryLiteral parameters: (String, String?)...) {
        for (name, value) in parameters { add(name, value) }
    }

    var size: Int { bytes.count }
    var text: String { String(decoding: bytes, as: UTF8.self) }

    mutating func add(_ name: String, _ value: String?) {
        guard let value else { return }
        // The spare room is for escapes, and for the few short parameters that usually follow.
        if bytes.isEmpty { bytes.reserveCapacity(value.utf8.count + 128) } else { bytes.append(UInt8(ascii: "&")) }
        bytes += name.utf8
        bytes.append(UInt8(ascii: "="))
        Percent.encode(value, to: &bytes)
    }

    /// The same parameters, behind a request's id.
    func numbered(_ id: Int) -> Form {
        var form: Form = [:]
        form.bytes.reserveCapacity(size + 32)
        form.bytes += "LS_reqId=".utf8
        form.bytes += String(id).utf8
        form.bytes.append(UInt8(ascii: "&"))
        form.bytes += bytes
        return form
    }

    mutating func add(_ name: String, milliseconds duration: Duration?) {
        add(name, duration.map { String($0.milliseconds) })
    }

    /// Server 7.2 refuses the word "unlimited", and takes 0 for it.
    mutating func add(bufferSize: String?) {
        add("LS_requested_buffer_size", bufferSize == "unlimited" ? "0" : bufferSize)
    }

    /// Gives a parameter this value, unless it has a smaller one.
    mutating func limit(_ name: String, toMilliseconds limit: Int) {
        var parameters = text.split(separator: "&")
        let given = parameters.firstIndex { $0.hasPrefix(name + "=") }.map { parameters.remove(at: $0) }
        bytes = Array(parameters.joined(separator: "&").utf8)
        add(name, String(min(given.flatMap { Int($0.dropFirst(name.count + 1)) } ?? limit, limit)))
    }

    /// A rate as plain decimal digits; `String(Double)` would write a small or large one with an exponent.
    static func decimal(_ value: Double) -> String {
        let millionths = Int((min(max(value, 1e-6), 1e9) * 1e6).rounded())
        var fraction = String(1_000_000 + millionths % 1_000_000).dropFirst()
        while fraction.last == "0" { fraction.removeLast() }
        return String(millionths / 1_000_000) + (fraction.isEmpty ? "" : ".\(fraction)")
    }
}

enum RequestName: String {
    case create = "create_session"
    case bind = "bind_session"
    case control, heartbeat
    case message = "msg"

    /// The request as one WebSocket message.
    func frame(_ form: Form) -> [UInt8] {
        var frame: [UInt8] = []
        frame.reserveCapacity(form.size + 20)
        frame += rawValue.utf8
        frame += (form.size == 0 ? "\r\n\r\n" : "\r\n").utf8
        frame += form.bytes
        return frame
    }
}
