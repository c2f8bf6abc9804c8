import Codecs
import Glibc

extension String {
    /// A server's text without these secrets. It may quote a request, so each is sought as a request spells it, too.
    public func concealing(_ secrets: [String]) -> String {
        // Masking a secret below four bytes would blank out pieces of ordinary words.
        let forms = secrets.filter { $0.utf8.count >= 4 }.flatMap { [$0, Base64.encode(Array($0.utf8))] }
        // The longest go first, since one secret may hold another.
        let text = forms.sorted { $0.utf8.count > $1.utf8.count }.reduce(Array(utf8)) { text, secret in
            // A secret may itself hold what looks like an escape, so its usual forms are sought first.
            let rest = [secret, Percent.encode(secret)].reduce(text) { $0.masking(exactly: Array($1.utf8)) }
            return EscapedText(bytes: rest).masking(Array(secret.utf8))
        }
        return String(decoding: text, as: UTF8.self)
    }
}

/// The text can be megabytes, and the standard library's search takes about a second for each.
extension [UInt8] {
    fileprivate func masking(exactly secret: [UInt8]) -> [UInt8] {
        var (output, start) = ([UInt8](), 0)
        while let found = position(of: secret, from: start) {
            output += self[start..<found] + EscapedText.mask
            start = found + secret.count
        }
        return start == 0 ? self : output + self[start...]
    }

    fileprivate func position(of part: [UInt8], from start: Int = 0) -> Int? {
        withUnsafeBytes { text in
            guard let base = text.baseAddress, let first = part.first else { return nil }
            let end = text.count - part.count + 1
            var next = start
            while next < end, let found = memchr(base + next, Int32(first), end - next) {
                next = UnsafeRawPointer(found) - base
                if memcmp(found, part, part.count) == 0 { return next }
                next += 1
            }
            return nil
        }
    }
}

/// Text in which any byte may be escaped, since each server has its own idea of which ones must be.
private struct EscapedText {
    static let mask = Array("[secret]".utf8)

    let bytes: [UInt8]

    func masking(_ secret: [UInt8]) -> [UInt8] {
        guard #"%\"#.utf8.contains(where: { bytes.position(of: [$0]) != nil }) else { return bytes }
        var (output, position) = ([UInt8](), 0)
        while position < bytes.count {
            if let end = end(of: secret, at: position) {
                output += Self.mask
                position = end
            } else {
                output.append(bytes[position])
                position += 1
            }
        }
        return output
    }

    private func end(of secret: [UInt8], at start: Int) -> Int? {
        var position = start
        for byte in secret {
            guard position < bytes.count, let length = length(of: byte, at: position) else { return nil }
            position += length
        }
        return position
    }

    /// A slash can be `/`, `\/` in JSON, `%2F`, or `%252F` where a quoted request is escaped again.
    private func length(of byte: UInt8, at position: Int) -> Int? {
        if bytes[position] == UInt8(ascii: "%"), let escaped = hexByte(at: position + 1) {
            if escaped == UInt8(ascii: "%"), hexByte(at: position + 3) == byte { return 5 }
            if escaped == byte { return 3 }
        }
        if bytes[position] == UInt8(ascii: "\\"), bytes.dropFirst(position + 1).first == byte { return 2 }
        return bytes[position] == byte ? 1 : nil
    }

    private func hexByte(at position: Int) -> UInt8? {
        guard position + 2 <= bytes.count else { return nil }
        return UInt8(String(decoding: bytes[position..<position + 2], as: UTF8.self), radix: 16)
    }
}
