import ProxyProtocol
import UpstreamAPI

/// Constant bytes, padded so that `ByteWriter` can copy them in whole blocks.
struct Literal {
    fileprivate let padded: [UInt8]
    let count: Int

    init(_ bytes: some Collection<UInt8>) {
        count = bytes.count
        padded = Array(unsafeUninitializedCapacity: count + ByteBlock.size) { buffer, size in
            buffer.initialize(repeating: 0)
            _ = buffer.update(fromContentsOf: bytes)
            size = buffer.count
        }
    }
}

/// A view's field names as JSON strings, side by side. Each is followed by `:"`, as it is before most values.
final class FieldNames {
    typealias Name = UnsafeBufferPointer<UInt8>

    /// The bytes of all names together.
    let size: Int
    let all: UnsafeMutableBufferPointer<Name>
    private let bytes: UnsafeMutablePointer<UInt8>

    init(_ names: [String]) {
        let encoded = names.map { JSON.string($0).bytes + #":""#.utf8 }
        size = encoded.reduce(0) { $0 + $1.count }
        bytes = .allocate(capacity: size + ByteBlock.size)
        all = .allocate(capacity: names.count)
        var start = bytes
        for (index, name) in encoded.enumerated() {
            start.update(from: name, count: name.count)
            all.initializeElement(at: index, to: Name(start: start, count: name.count))
            start += name.count
        }
    }

    deinit {
        bytes.deallocate()
        all.deallocate()
    }
}

/// Appends to memory that was measured beforehand, and has a block of padding.
struct ByteWriter {
    private(set) var end: UnsafeMutablePointer<UInt8>

    init(_ start: UnsafeMutablePointer<UInt8>) { end = start }

    @inline(__always) mutating func put(_ text: StaticString) {
        end.update(from: text.utf8Start, count: text.utf8CodeUnitCount)
        end += text.utf8CodeUnitCount
    }

    @inline(__always) mutating func put(_ literal: Literal) {
        literal.padded.withUnsafeBufferPointer { put(padded: $0.baseAddress.unsafelyUnwrapped, count: literal.count) }
    }

    @inline(__always) mutating func put(_ writer: borrowing JSONWriter) {
        put(padded: writer.written.baseAddress.unsafelyUnwrapped, count: writer.count)
    }

    @inline(__always) mutating func put(raw text: String) {
        var text = text
        text.withUTF8 { bytes in
            guard let start = bytes.baseAddress else { return }
            if bytes.count <= ByteBlock.size {
                ByteBlock(bytes, at: 0).store(at: end)
            } else {
                end.update(from: start, count: bytes.count)
            }
            end += bytes.count
        }
    }

    /// `"name",`. It is written either way and then kept or not, since a branch on `isWanted` is hard to predict.
    @inline(__always) mutating func put(name: FieldNames.Name, if isWanted: Bool) {
        ByteBlock.copy(name.count &- 2, from: name.baseAddress.unsafelyUnwrapped, to: end)
        end[name.count &- 2] = UInt8(ascii: ",")
        end += isWanted ? name.count &- 1 : 0
    }

    /// `"name":"value",`
    @inline(__always) mutating func put(
        name: FieldNames.Name, value slot: UnsafeMutablePointer<FieldRow.Slot>, of row: FieldRow
    ) {
        put(padded: name.baseAddress.unsafelyUnwrapped, count: name.count)
        if slot.pointee.form == .plain {
            put(padded: slot.pointee.start, count: Int(slot.pointee.count))
        } else if slot.pointee.form == .null {
            end -= 1
            return put("null,")
        } else {
            row.writeEscaped(slot, to: end)
            end += Int(slot.pointee.jsonSize)
        }
        put("\",")
    }

    mutating func replaceLast(with literal: Literal) {
        end -= 1
        put(literal)
    }

    /// Takes back the comma after the last element of a list, if there was one.
    @inline(__always) mutating func dropComma() {
        if end[-1] == UInt8(ascii: ",") { end -= 1 }
    }

    @inline(__always) private mutating func put(padded source: UnsafePointer<UInt8>, count: Int) {
        ByteBlock.copy(count, from: source, to: end)
        end += count
    }
}
