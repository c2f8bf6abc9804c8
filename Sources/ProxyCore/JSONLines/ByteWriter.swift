import ProxyProtocol
import UpstreamAPI

/// Constant bytes, padded so that `ByteWriter` can copy them in whole blocks.
struct Literal {
    fileprivate let padded: [UInt8]
    let count: Int

    init(_ bytes: some Collection<UInt8>) {
        count = bytes.count
        padded = Array(bytes) + repeatElement(0, count: ByteWriter.block)
    }
}

/// A view's field names as JSON strings, side by side.
final class FieldNames {
    let count: Int
    /// The bytes of all names together.
    let size: Int
    fileprivate let bytes: UnsafeMutablePointer<UInt8>
    fileprivate let bounds: UnsafeMutablePointer<Int>

    init(_ names: [String]) {
        let encoded = names.map { JSON.string($0).bytes }
        count = names.count
        size = encoded.reduce(0) { $0 + $1.count }
        bytes = .allocate(capacity: size + ByteWriter.block)
        bounds = .allocate(capacity: count + 1)
        bounds[0] = 0
        for (index, name) in encoded.enumerated() {
            (bytes + bounds[index]).update(from: name, count: name.count)
            bounds[index + 1] = bounds[index] + name.count
        }
    }

    deinit {
        bytes.deallocate()
        bounds.deallocate()
    }
}

/// Appends to memory that was measured beforehand. Most pieces of a line are a few bytes long, so they are copied as
/// one block of fixed size, which costs far less than a call to memcpy; both sides are padded for that.
struct ByteWriter {
    static let block = FieldRow.padding

    private(set) var end: UnsafeMutablePointer<UInt8>

    init(_ start: UnsafeMutablePointer<UInt8>) { end = start }

    @inline(__always) mutating func put(_ scalar: Unicode.Scalar) {
        end.pointee = UInt8(truncatingIfNeeded: scalar.value)
        end += 1
    }

    @inline(__always) mutating func put(text: StaticString) {
        end.update(from: text.utf8Start, count: text.utf8CodeUnitCount)
        end += text.utf8CodeUnitCount
    }

    @inline(__always) mutating func put(_ literal: Literal) {
        literal.padded.withUnsafeBufferPointer { putPadded($0.baseAddress.unsafelyUnwrapped, count: literal.count) }
    }

    @inline(__always) mutating func put(name index: Int, of names: FieldNames) {
        precondition(index >= 0 && index < names.count, "a field beyond the view")
        putPadded(names.bytes + names.bounds[index], count: names.bounds[index &+ 1] &- names.bounds[index])
    }

    mutating func put(bytes: [UInt8]) {
        end.update(from: bytes, count: bytes.count)
        end += bytes.count
    }

    /// The value as JSON, in `jsonSize` bytes.
    @inline(__always) mutating func put(value field: Int, of row: FieldRow) {
        let slot = row.slot(field)
        guard slot.pointee.count >= 0 else { return put(text: "null") }
        guard slot.pointee.isPlain else { return put(bytes: row.escaped(field)) }
        put("\"")
        putPadded(row.storage + slot.pointee.offset, count: Int(slot.pointee.count))
        put("\"")
    }

    mutating func replaceLast(with literal: Literal) {
        end -= 1
        put(literal)
    }

    /// Takes back the comma after the last element of a list, if there was one.
    @inline(__always) mutating func dropComma() {
        if end[-1] == UInt8(ascii: ",") { end -= 1 }
    }

    @inline(__always) private mutating func putPadded(_ source: UnsafePointer<UInt8>, count: Int) {
        var copied = 0
        repeat {
            UnsafeMutableRawPointer(end + copied).copyMemory(from: source + copied, byteCount: Self.block)
            copied &+= Self.block
        } while copied < count
        end += count
    }
}

extension FieldRow {
    @inline(__always) func jsonSize(_ field: Int) -> Int {
        let slot = slot(field)
        guard slot.pointee.count >= 0 else { return 4 }
        return slot.pointee.isPlain ? Int(slot.pointee.count) &+ 2 : escaped(field).count
    }

    @inline(never) fileprivate func escaped(_ field: Int) -> [UInt8] { JSON(text(field)).bytes }
}
