import ProxyProtocol

/// The current values of one item, as bytes, and which of them the latest update changed.
/// Setting a value allocates only when it outgrows its place.
public final class FieldRow {
    /// How a value becomes JSON.
    public enum Form: UInt8 {
        case null
        /// Its bytes can go into a string as they are.
        case plain
        case unescaped
        /// It has been escaped once. Most such values are then replaced, so the result was not kept.
        case escapedOnce
        /// Its escaped form is kept right behind it.
        case escaped
    }

    public struct Slot {
        public var start: UnsafeMutablePointer<UInt8>
        /// The `generation` in which the value last changed.
        @usableFromInline var changedIn = 0
        @usableFromInline var capacity: Int32 = 0
        /// Negative for null.
        public var count: Int32 = -1
        /// Its bytes as JSON, without quotes.
        public var jsonSize: Int32 = 4
        public var form = Form.null

        @inlinable var bytes: UnsafeBufferPointer<UInt8>? {
            count < 0 ? nil : UnsafeBufferPointer(start: start, count: Int(count))
        }

        /// Nil stands for bytes that need no escapes.
        @inlinable @inline(__always) mutating func note(count: Int, escapedSize: Int?) {
            self.count = Int32(truncatingIfNeeded: count)
            jsonSize = Int32(clamping: escapedSize ?? count)
            form = escapedSize == nil ? .plain : .unescaped
        }
    }

    /// For a loop over fields whose positions are known to be in the row. It is valid until the row changes.
    public struct UncheckedSlots {
        @usableFromInline let first: UnsafeMutablePointer<Slot>
        @usableFromInline let generation: Int

        @inlinable init(first: UnsafeMutablePointer<Slot>, generation: Int) {
            (self.first, self.generation) = (first, generation)
        }

        @inlinable public subscript(field: Int) -> UnsafeMutablePointer<Slot> { first + field }
        @inlinable public func isChanged(_ field: Int) -> Bool { first[field].changedIn == generation }
    }

    /// A field's value, for another row to take. It is valid until its own row changes.
    public struct Value {
        @usableFromInline let slot: Slot
        public var isChanged: Bool

        @inlinable init(_ slot: Slot, isChanged: Bool) { (self.slot, self.isChanged) = (slot, isChanged) }

        @inlinable @inline(__always) public func isSame(as other: Value) -> Bool {
            guard slot.count == other.slot.count else { return false }
            guard slot.count > ByteBlock.size else {
                return ByteBlock(whole: slot.start).begins(like: other.slot.start, count: Int(slot.count))
            }
            return other.slot.bytes.flatMap { slot.bytes?.isSame(as: $0) } != false
        }
    }

    public let fieldCount: Int
    /// The places of the values follow the slots in the same allocation, and then a block of padding.
    @usableFromInline var slots: UnsafeMutablePointer<Slot>
    @usableFromInline var generation = 1
    public private(set) var storageSize: Int
    @usableFromInline var usedSize = 0
    /// Unix milliseconds, if the values are played from a recording. A copy and `absorb` take it along.
    public var recordedTime: Int?

    @inlinable var storage: UnsafeMutablePointer<UInt8> {
        UnsafeMutableRawPointer(slots + fieldCount).assumingMemoryBound(to: UInt8.self)
    }

    /// The slots are yet to be initialised.
    @usableFromInline init(fieldCount: Int, storageSize: Int) {
        (self.fieldCount, self.storageSize) = (fieldCount, storageSize)
        slots = Self.allocate(fieldCount: fieldCount, storageSize: storageSize)
    }

    private static func allocate(fieldCount: Int, storageSize: Int) -> UnsafeMutablePointer<Slot> {
        let size = fieldCount * MemoryLayout<Slot>.stride + storageSize + ByteBlock.size
        return UnsafeMutableRawPointer.allocate(byteCount: size, alignment: 8).bindMemory(
            to: Slot.self, capacity: fieldCount)
    }

    /// All fields start as null. `spare` is room for long values.
    public convenience init(fieldCount: Int, spare: Int = 0) {
        self.init(fieldCount: fieldCount, storageSize: fieldCount * ByteBlock.size + spare)
        for field in 0..<fieldCount {
            (slots + field).initialize(to: Slot(start: takePlace(ByteBlock.size), capacity: Int32(ByteBlock.size)))
        }
    }

    public convenience init(_ values: [String?]) {
        self.init(fieldCount: values.count)
        for (field, value) in values.enumerated() { set(field, to: value) }
    }

    /// A row with no spare room, so that it keeps no escaped forms either. `value` is asked twice for each field.
    @inlinable @inline(__always) public convenience init(fieldCount: Int, value: (_ field: Int) -> Value) {
        var size = 0
        for field in 0..<fieldCount { size &+= Int(max(value(field).slot.count, 0)) }
        self.init(fieldCount: fieldCount, storageSize: size)
        for field in 0..<fieldCount {
            let value = value(field)
            var slot = value.slot
            (slot.capacity, slot.changedIn) = (max(slot.count, 0), value.isChanged ? generation : 0)
            slot.start = takePlace(Int(slot.capacity))
            if slot.form == .escaped { slot.form = .unescaped }
            ByteBlock.copy(Int(slot.capacity), from: value.slot.start, to: slot.start)
            (slots + field).initialize(to: slot)
        }
    }

    /// A copy with the same marks of change and no spare room.
    public convenience init(copying other: FieldRow) {
        self.init(fieldCount: other.fieldCount, value: other.value)
        recordedTime = other.recordedTime
    }

    /// A saved row with no spare room, from the `outline` of each field. `fill` supplies all their values in a row,
    /// which are no more than `limit` bytes.
    public convenience init?(outlines: [Int], within limit: Int, fill: (UnsafeMutableRawBufferPointer) -> Bool) {
        guard outlines.allSatisfy({ (0..<1 << 32).contains($0) }) else { return nil }
        let size = outlines.reduce(0) { $0 + max($1 >> 2 - 1, 0) }
        guard size <= limit else { return nil }
        self.init(fieldCount: outlines.count, storageSize: size)
        guard fill(UnsafeMutableRawBufferPointer(start: storage, count: size)) else { return nil }
        for (field, outline) in outlines.enumerated() {
            let count = Int32(outline >> 2 - 1)
            var slot = Slot(
                start: takePlace(Int(max(count, 0))), changedIn: outline & 1, capacity: max(count, 0), count: count)
            if let bytes = slot.bytes { slot.note(count: bytes.count, escapedSize: JSONString.escapedSize(of: bytes)) }
            guard slot.jsonSize < .max else { return nil }
            (slots + field).initialize(to: slot)
        }
    }

    /// All about a field but its bytes, in one number.
    public func outline(of field: Int) -> Int { Int(slot(field).pointee.count + 1) << 2 | (isChanged(field) ? 1 : 0) }

    deinit { slots.deallocate() }

    // MARK: Reading

    @inlinable public func isChanged(_ field: Int) -> Bool { slot(field).pointee.changedIn == generation }
    @inlinable public var uncheckedSlots: UncheckedSlots { UncheckedSlots(first: slots, generation: generation) }

    @inlinable @inline(__always) public func hasChange(among fields: [Int]) -> Bool {
        for field in fields where isChanged(field) { return true }
        return false
    }

    public func text(_ field: Int) -> String? { bytes(field).map { String(decoding: $0, as: UTF8.self) } }

    public var values: [String?] { (0..<fieldCount).map(text) }

    /// The value's bytes, valid until the row changes.
    @inlinable public func bytes(_ field: Int) -> UnsafeBufferPointer<UInt8>? { slot(field).pointee.bytes }

    @inlinable @inline(__always) public func value(_ field: Int) -> Value {
        Value(slot(field).pointee, isChanged: isChanged(field))
    }

    @inlinable public func slot(_ field: Int) -> UnsafeMutablePointer<Slot> {
        precondition(UInt(bitPattern: field) < UInt(bitPattern: fieldCount), "a field beyond the row")
        return slots + field
    }

    public func matches(_ other: FieldRow, through map: [Int]) -> Bool {
        map.enumerated().allSatisfy { value($0).isSame(as: other.value($1)) }
    }

    /// About how much memory the row takes.
    @inlinable public var footprint: Int { 96 + fieldCount * MemoryLayout<Slot>.stride + storageSize }

    /// Writes the `jsonSize` bytes of a value that needs escapes, and keeps them for later if its place has the room.
    public func writeEscaped(_ slot: UnsafeMutablePointer<Slot>, to target: UnsafeMutablePointer<UInt8>) {
        let (kept, size) = (slot.pointee.start + Int(slot.pointee.count), Int(slot.pointee.jsonSize))
        guard slot.pointee.form != .escaped, let bytes = slot.pointee.bytes else {
            return ByteBlock.copy(size, from: kept, to: target)
        }
        JSONString.write(bytes, to: target)
        guard exchange(&slot.pointee.form, with: .escapedOnce) == .escapedOnce,
            bytes.count + size <= slot.pointee.capacity
        else { return }
        kept.update(from: target, count: size)
        slot.pointee.form = .escaped
    }

    // MARK: Changing

    /// Forgets which fields changed.
    @inlinable public func beginUpdate() { generation &+= 1 }

    @inlinable public func mark(_ field: Int, isChanged: Bool = true) {
        slot(field).pointee.changedIn = isChanged ? generation : 0
    }

    /// Bytes that are not UTF-8 reach apps as U+FFFD.
    @inlinable @inline(__always) public func set(_ field: Int, to value: UnsafeBufferPointer<UInt8>) {
        let slot = slot(field)
        // Most values are a few plain bytes, which are compared, checked and stored as one block.
        guard (1...ByteBlock.size).contains(value.count), slot.pointee.capacity >= ByteBlock.size else {
            return setAny(field, to: value)
        }
        let block = ByteBlock(value, at: 0)
        if value.count == slot.pointee.count, block.begins(like: slot.pointee.start, count: value.count) { return }
        guard JSONString.isPlainASCII(block) else { return setAny(field, to: value) }
        block.store(at: slot.pointee.start)
        slot.pointee.note(count: value.count, escapedSize: nil)
        slot.pointee.changedIn = generation
    }

    @inlinable @inline(__always) public func set(_ field: Int, to value: Span<UInt8>) {
        value.withUnsafeBufferPointer { set(field, to: $0) }
    }

    public func set(_ field: Int, to text: String?) {
        guard var text else { return setNull(field) }
        text.withUTF8 { set(field, to: $0) }
    }

    @inlinable @inline(__always) public func set(_ field: Int, from other: FieldRow, _ otherField: Int) {
        let new = other.value(otherField)
        guard !value(field).isSame(as: new) else { return }
        guard let bytes = new.slot.bytes else { return setNull(field) }
        guard new.slot.form == .plain, bytes.count <= ByteBlock.size, slots[field].capacity >= ByteBlock.size else {
            return store(bytes, escapedSize: new.slot.form == .plain ? nil : Int(new.slot.jsonSize), in: field)
        }
        ByteBlock(whole: new.slot.start).store(at: slots[field].start)
        slots[field].note(count: bytes.count, escapedSize: nil)
        slots[field].changedIn = generation
    }

    @inlinable public func setNull(_ field: Int) {
        let slot = slot(field)
        guard slot.pointee.count >= 0 else { return }
        (slot.pointee.count, slot.pointee.jsonSize, slot.pointee.form) = (-1, 4, .null)
        slot.pointee.changedIn = generation
    }

    /// One update that takes field `n` from `other`'s field `map[n]`. Returns whether anything changed.
    @discardableResult public func absorb(_ other: FieldRow, through map: [Int]) -> Bool {
        beginUpdate()
        recordedTime = other.recordedTime
        for (field, otherField) in map.enumerated() { set(field, from: other, otherField) }
        return (0..<fieldCount).contains(where: isChanged)
    }

    @usableFromInline func setAny(_ field: Int, to value: UnsafeBufferPointer<UInt8>) {
        guard bytes(field)?.isSame(as: value) != true else { return }
        store(value, escapedSize: JSONString.escapedSize(of: value), in: field)
    }

    @usableFromInline func store(_ value: UnsafeBufferPointer<UInt8>, escapedSize: Int?, in field: Int) {
        let needed = value.count + (escapedSize ?? 0)
        if needed > slots[field].capacity { makeRoom(for: needed, in: field) }
        _ = UnsafeMutableBufferPointer(start: slots[field].start, count: value.count).update(fromContentsOf: value)
        slots[field].note(count: value.count, escapedSize: escapedSize)
        slots[field].changedIn = generation
    }

    // MARK: Places

    @inlinable @inline(__always) func takePlace(_ size: Int) -> UnsafeMutablePointer<UInt8> {
        defer { usedSize &+= size }
        return storage + usedSize
    }

    /// Gives the field a larger place. Growing the storage leaves the abandoned places behind.
    private func makeRoom(for count: Int, in field: Int) {
        precondition(count < Int32.max, "a value beyond any frame limit")
        let capacity = min(max(count, Int(slots[field].capacity) * 3 / 2), Int(Int32.max))
        slots[field].capacity = 0
        if usedSize + capacity > storageSize {
            let (old, live) = (slots, (0..<fieldCount).reduce(0) { $0 + Int(slots[$1].capacity) })
            (storageSize, usedSize) = (live + live / 2 + capacity, 0)
            slots = Self.allocate(fieldCount: fieldCount, storageSize: storageSize)
            slots.initialize(from: old, count: fieldCount)
            for index in 0..<fieldCount {
                slots[index].start = takePlace(Int(old[index].capacity))
                slots[index].start.update(from: old[index].start, count: Int(old[index].capacity))
            }
            old.deallocate()
        }
        (slots[field].start, slots[field].capacity) = (takePlace(capacity), Int32(capacity))
    }
}
