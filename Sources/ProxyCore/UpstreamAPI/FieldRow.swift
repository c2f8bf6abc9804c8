import ProxyProtocol

/// The current values of one item, as bytes, and which of them the latest update changed.
/// Setting a value allocates only when it outgrows its place.
public final class FieldRow {
    public struct Slot {
        public internal(set) var offset = 0
        @usableFromInline var capacity: Int32 = 0
        /// Negative for null.
        public var count: Int32 = -1
        /// The `generation` in which the value last changed.
        @usableFromInline var changedIn = 0
        /// Whether the bytes can go into a JSON string as they are.
        public var isPlain = true
    }

    public let fieldCount: Int
    @usableFromInline let slots: UnsafeMutablePointer<Slot>
    public private(set) var storage: UnsafeMutablePointer<UInt8>
    @usableFromInline var generation = 1
    public private(set) var storageSize: Int
    private var usedSize: Int

    /// Lets a reader copy any value in whole blocks of this size.
    @inlinable public static var padding: Int { 16 }
    private static let firstCapacity = 16

    /// All fields start as null.
    public init(fieldCount: Int) {
        self.fieldCount = fieldCount
        slots = .allocate(capacity: fieldCount)
        for field in 0..<fieldCount {
            (slots + field).initialize(
                to: Slot(offset: field * Self.firstCapacity, capacity: Int32(Self.firstCapacity)))
        }
        storageSize = fieldCount * Self.firstCapacity
        usedSize = storageSize
        storage = .allocate(capacity: storageSize + Self.padding)
    }

    public convenience init(_ values: [String?]) {
        self.init(fieldCount: values.count)
        for (field, value) in values.enumerated() { set(field, to: value) }
    }

    /// A copy with the same marks of change and no spare room.
    public init(copying other: FieldRow) {
        fieldCount = other.fieldCount
        generation = other.generation
        storageSize = (0..<fieldCount).reduce(0) { $0 + (other.bytes($1)?.count ?? 0) }
        usedSize = 0
        slots = .allocate(capacity: fieldCount)
        storage = .allocate(capacity: storageSize + Self.padding)
        for field in 0..<fieldCount {
            var slot = other.slots[field]
            slot.capacity = max(slot.count, 0)
            (storage + usedSize).update(from: other.storage + slot.offset, count: Int(slot.capacity))
            slot.offset = usedSize
            usedSize += Int(slot.capacity)
            (slots + field).initialize(to: slot)
        }
    }

    /// A saved row with no spare room, from the `outline` of each field. `fill` supplies all their values in a row,
    /// which are no more than `limit` bytes.
    public init?(outlines: [Int], within limit: Int, fill: (UnsafeMutableRawBufferPointer) -> Bool) {
        guard outlines.allSatisfy({ (0..<1 << 32).contains($0) }) else { return nil }
        let size = outlines.reduce(0) { $0 + max($1 >> 2 - 1, 0) }
        guard size <= limit else { return nil }
        (fieldCount, storageSize, usedSize) = (outlines.count, size, 0)
        slots = .allocate(capacity: fieldCount)
        storage = .allocate(capacity: size + Self.padding)
        for (field, outline) in outlines.enumerated() {
            let count = Int32(outline >> 2 - 1)
            (slots + field).initialize(
                to: Slot(
                    offset: usedSize, capacity: max(count, 0), count: count, changedIn: outline & 1,
                    isPlain: outline & 2 != 0))
            usedSize += Int(max(count, 0))
        }
        guard fill(UnsafeMutableRawBufferPointer(start: storage, count: size)) else { return nil }
    }

    /// All about a field but its bytes, in one number.
    public func outline(of field: Int) -> Int {
        let slot = slot(field).pointee
        return Int(slot.count + 1) << 2 | (slot.isPlain ? 2 : 0) | (isChanged(field) ? 1 : 0)
    }

    deinit {
        slots.deallocate()
        storage.deallocate()
    }

    /// Forgets which fields changed.
    @inlinable public func beginUpdate() { generation &+= 1 }

    /// Bytes that are not UTF-8 reach apps as U+FFFD.
    @inlinable public func set(_ field: Int, to value: Span<UInt8>) {
        let slot = slot(field)
        if value.count > slot.pointee.capacity { makeRoom(for: value.count, in: field) }
        let target = storage + slot.pointee.offset
        var difference: UInt8 = value.count == slot.pointee.count ? 0 : 1
        var isPlain = true
        for index in value.indices {
            let byte = value[index]
            difference |= byte ^ target[index]
            target[index] = byte
            if !JSON.isPlain(byte) { isPlain = false }
        }
        guard difference != 0 else { return }
        slot.pointee.count = Int32(truncatingIfNeeded: value.count)
        slot.pointee.isPlain = isPlain
        slot.pointee.changedIn = generation
    }

    @inlinable public func setNull(_ field: Int) {
        let slot = slot(field)
        guard slot.pointee.count >= 0 else { return }
        slot.pointee.count = -1
        slot.pointee.changedIn = generation
    }

    public func set(_ field: Int, to text: String?) {
        guard let text else { return setNull(field) }
        let bytes = Array(text.utf8)
        set(field, to: bytes.span)
    }

    @inlinable public func isChanged(_ field: Int) -> Bool { slot(field).pointee.changedIn == generation }

    public func text(_ field: Int) -> String? { bytes(field).map { String(decoding: $0, as: UTF8.self) } }

    public var values: [String?] { (0..<fieldCount).map(text) }

    /// The value's bytes, valid until the row changes.
    @inlinable public func bytes(_ field: Int) -> UnsafeBufferPointer<UInt8>? {
        let slot = slot(field).pointee
        return slot.count < 0 ? nil : UnsafeBufferPointer(start: storage + slot.offset, count: Int(slot.count))
    }

    @inlinable public func slot(_ field: Int) -> UnsafeMutablePointer<Slot> {
        precondition(field >= 0 && field < fieldCount, "a field beyond the row")
        return slots + field
    }

    /// Appends a larger place for the field. Places double, so the abandoned ones add up to less than the live ones.
    @usableFromInline func makeRoom(for count: Int, in field: Int) {
        precondition(count < 1 << 30, "a value beyond any frame limit")
        let capacity = max(count, 2 * Int(slots[field].capacity))
        let needed = usedSize + capacity
        if needed > storageSize {
            storageSize = needed + needed / 2
            let grown = UnsafeMutablePointer<UInt8>.allocate(capacity: storageSize + Self.padding)
            grown.update(from: storage, count: usedSize)
            storage.deallocate()
            storage = grown
        }
        slots[field].offset = usedSize
        slots[field].capacity = Int32(capacity)
        usedSize = needed
    }

    /// About how much memory the row takes.
    @inlinable public var footprint: Int { 96 + fieldCount * MemoryLayout<Slot>.stride + storageSize }

    @inlinable public func mark(_ field: Int, isChanged: Bool = true) {
        slot(field).pointee.changedIn = isChanged ? generation : 0
    }

    public func set(_ field: Int, from other: FieldRow, _ otherField: Int) {
        guard let bytes = other.bytes(otherField) else { return setNull(field) }
        set(field, to: bytes.span)
    }

    /// One update that takes field `n` from `other`'s field `map[n]`. Returns whether anything changed.
    @discardableResult public func absorb(_ other: FieldRow, through map: [Int]) -> Bool {
        beginUpdate()
        for (field, otherField) in map.enumerated() { set(field, from: other, otherField) }
        return (0..<fieldCount).contains(where: isChanged)
    }

    public func matches(_ other: FieldRow, through map: [Int]) -> Bool {
        map.enumerated().allSatisfy { field, otherField in
            guard let own = bytes(field), let theirs = other.bytes(otherField) else {
                return bytes(field) == nil && other.bytes(otherField) == nil
            }
            return own.elementsEqual(theirs)
        }
    }

    @inlinable @inline(__always) public func hasChange(among fields: [Int]) -> Bool {
        for field in fields where isChanged(field) { return true }
        return false
    }
}
