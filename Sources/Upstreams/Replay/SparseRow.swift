import UpstreamAPI

/// Some of the catalog's fields with their values. The others take no room, since most of a wide recording's may be null.
struct SparseRow {
    private let fields: [Int]
    /// In the order of `fields`.
    private let values: FieldRow

    private init(fields: [Int], values: FieldRow) { (self.fields, self.values) = (fields, values) }

    /// Just what the update gives.
    init(_ line: LineValues) { self.init(line.given, of: line) }

    /// What the update gives, apart from nulls.
    init(valuesOf line: LineValues) { self.init(line.given.filter { line.row.bytes($0) != nil }, of: line) }

    private init(_ fields: [Int], of line: LineValues) {
        self.init(fields: fields, values: FieldRow(fieldCount: fields.count) { line.row.value(fields[$0]) })
        values.recordedTime = line.row.recordedTime
    }

    /// About how much memory it takes.
    var footprint: Int { values.footprint + 64 + 8 * fields.count }

    /// One that later calls of `merge` leave alone.
    var copy: SparseRow { SparseRow(fields: fields, values: FieldRow(copying: values)) }

    /// Adds the fields that the update does not give.
    func complete(_ line: LineValues) {
        for (position, field) in fields.enumerated() where !line.row.isChanged(field) {
            line.give(field)
            line.row.set(field, from: values, position)
        }
    }

    /// Makes the update show this row alone.
    func show(in line: LineValues) {
        line.begin(recordedTime: values.recordedTime)
        complete(line)
    }

    /// Takes the update's values, in place unless it brings a new field.
    mutating func merge(_ line: LineValues) {
        let source = line.row
        var known = 0
        for position in fields.indices where source.isChanged(fields[position]) {
            values.set(position, from: source, fields[position])
            known += 1
        }
        values.recordedTime = source.recordedTime
        if known < line.given.count { widen(for: line) }
    }

    private mutating func widen(for line: LineValues) {
        let source = line.row
        let covered = fields.count { source.isChanged($0) && source.bytes($0) != nil }
        guard covered < line.given.count(where: { source.bytes($0) != nil }) else { return }
        let (old, oldFields) = (values, Set(fields))
        let all = fields + line.given.filter { source.bytes($0) != nil && !oldFields.contains($0) }
        let wider = FieldRow(fieldCount: all.count) { $0 < old.fieldCount ? old.value($0) : source.value(all[$0]) }
        wider.recordedTime = source.recordedTime
        self = SparseRow(fields: all, values: wider)
    }
}
