import Codecs
import ProxyProtocol
import UpstreamAPI

/// Applies the values of a `U` line to an item's row.
///
/// The row is also the core's cache, so the whole line is checked before the first field changes. The two scratch
/// buffers keep their room from line to line, and a line without diffs allocates nothing.
struct UpdateDecoder {
    private struct Change {
        enum Source: UInt8 { case line, decoded, patched, null }

        let field: Int
        let start: Int
        let end: Int
        let source: Source
    }

    /// The longest value that diffs may build.
    var valueLimit: Int
    private var changes: [Change] = []
    private var decoded: [UInt8] = []

    private static let keptScratchSize = 1 << 16
    private static let wrongCount = ServerFault.unusable("an update has the wrong number of fields")

    init(valueLimit: Int) { self.valueLimit = valueLimit }

    /// Reads `line` from `start`. `patched` holds the fields whose text a JSON Patch wrote: the server's own text
    /// may be spaced differently, so a TLCP-diff cannot apply to them.
    @inline(__always)
    mutating func apply(_ line: Span<UInt8>, from start: Int, to row: FieldRow, patched: inout Set<Int>)
        throws(ServerFault)
    {
        if changes.count < row.fieldCount {
            changes = Array(repeating: Change(field: 0, start: 0, end: 0, source: .null), count: row.fieldCount)
        }
        if !decoded.isEmpty { decoded.removeAll(keepingCapacity: decoded.count <= Self.keptScratchSize) }
        let count = try scan(line, from: start, row: row, patched: patched)

        row.beginUpdate()
        for index in 0..<count {
            let change = changes[index]
            switch change.source {
            case .line: row.set(change.field, to: line.extracting(change.start..<change.end))
            case .null: row.setNull(change.field)
            case .decoded, .patched: row.set(change.field, to: decoded.span.extracting(change.start..<change.end))
            }
            if change.source == .patched {
                patched.insert(change.field)
            } else if !patched.isEmpty {
                patched.remove(change.field)
            }
        }
    }

    /// Fills `changes` and returns how many there are.
    @inline(__always)
    private mutating func scan(_ line: Span<UInt8>, from first: Int, row: FieldRow, patched: Set<Int>)
        throws(ServerFault) -> Int
    {
        let fieldCount = row.fieldCount
        var count = 0
        var field = 0
        var start = first
        while start <= line.count {
            guard field < fieldCount else { throw Self.wrongCount }
            var end = start
            var hasEscape = false
            if start < line.count, line[start] != UInt8(ascii: "|") {
                (end, hasEscape) = Self.valueEnd(in: line, from: start)
            }
            defer { start = end &+ 1 }
            guard end > start else {
                field &+= 1
                continue
            }
            let lead = line[start]
            if lead == UInt8(ascii: "^") {
                if let unchanged = Self.number(in: line.extracting(start &+ 1..<end)) {
                    field &+= unchanged
                    continue
                }
                changes[count] = try diff(line.extracting(start + 1..<end), field: field, row: row, patched: patched)
            } else if hasEscape {
                let offset = decoded.count
                decoded.append(percentEncoded: line.extracting(start..<end))
                changes[count] = Change(field: field, start: offset, end: decoded.count, source: .decoded)
            } else if end == start &+ 1, lead == UInt8(ascii: "#") || lead == UInt8(ascii: "$") {
                let source: Change.Source = lead == UInt8(ascii: "#") ? .null : .line
                changes[count] = Change(field: field, start: start, end: start, source: source)
            } else {
                changes[count] = Change(field: field, start: start, end: end, source: .line)
            }
            count &+= 1
            field &+= 1
        }
        guard field == fieldCount else { throw Self.wrongCount }
        return count
    }

    @inline(__always)
    private static func valueEnd(in line: Span<UInt8>, from start: Int) -> (end: Int, hasEscape: Bool) {
        let block = line.withUnsafeBufferPointer { ByteBlock($0, at: start) }
        let (length, escape) = (block.equal(to: "|").first, block.equal(to: "%").first)
        guard length == ByteBlock.size, line.count &- start > length else {
            return (min(start &+ length, line.count), escape < length)
        }
        let end = line.position(of: "|", from: start)
        return (end, line.extracting(first: end).position(of: "%", from: start) < end)
    }

    @inline(__always)
    private static func number(in digits: Span<UInt8>) -> Int? {
        guard digits.count <= 9 else { return nil }
        var number = 0
        for index in digits.indices {
            guard let digit = digits[index].digit else { return nil }
            number = number &* 10 &+ digit
        }
        return number > 0 ? number : nil
    }

    @inline(never)
    private mutating func diff(_ token: Span<UInt8>, field: Int, row: FieldRow, patched: Set<Int>)
        throws(ServerFault) -> Change
    {
        let isPatch = !token.isEmpty && token[0] == UInt8(ascii: "P")
        guard isPatch || (!token.isEmpty && token[0] == UInt8(ascii: "T")) else {
            throw .unusable("an update has a value in an unknown format")
        }
        guard var previous = row.bytes(field).map(Array.init) else {
            throw .unusable("a diff came for a field that has no value")
        }
        if !UTF8Text.isValid(previous) { previous = Array(String(decoding: previous, as: UTF8.self).utf8) }
        guard isPatch || !patched.contains(field) else { throw .unusable("a TLCP-diff followed a JSON Patch") }
        var diff: [UInt8] = []
        diff.append(percentEncoded: token.extracting(droppingFirst: 1))
        let offset = decoded.count
        decoded +=
            isPatch
            ? try JSONPatch.apply(diff, to: previous, limit: valueLimit - offset)
            : try TextDiff.apply(diff, to: previous)
        guard decoded.count <= valueLimit else { throw .unusable("diffs make an update larger than maxFrameSize") }
        return Change(field: field, start: offset, end: decoded.count, source: isPatch ? .patched : .decoded)
    }
}
