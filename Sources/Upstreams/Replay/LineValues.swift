import UpstreamAPI

/// The fields of one update, by their numbers in the `Catalog`. One object serves line after line.
final class LineValues {
    /// Those that the update gives are marked as changed. The others hold leftovers.
    let row: FieldRow
    private(set) var given: [Int] = []

    init(fieldCount: Int) { row = FieldRow(fieldCount: fieldCount) }

    func begin(recordedTime: Int?) {
        row.beginUpdate()
        row.recordedTime = recordedTime
        given.removeAll(keepingCapacity: true)
    }

    /// Call it before setting the field in `row`.
    @inline(__always) func give(_ field: Int) {
        guard !row.isChanged(field) else { return }
        row.mark(field)
        given.append(field)
    }

    func text(_ field: Int?) -> String? { field.flatMap { row.isChanged($0) ? row.text($0) : nil } }
}
