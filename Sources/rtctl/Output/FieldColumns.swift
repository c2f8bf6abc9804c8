import ProxyProtocol
import RTProxyClient

/// Puts an update's values in the order of the fields that were asked for.
struct FieldColumns {
    let names: [String]
    private let nameBytes: [[UInt8]]
    private let positions: [ExactString: Int]

    init(_ request: JSONObject) {
        let first = request["fields"]?.array?.map(\.plain) ?? []
        // As in the daemon's lines, a second-level field whose name is taken gets a `$`.
        let second = ["secondLevelFields", "commandSecondLevelFields"].flatMap { request[$0]?.array ?? [] }.map(\.plain)
        let lists = first + second.map { first.contains($0) ? "$" + $0 : $0 }
        let implied = request["mode"] == "COMMAND" ? ["key", "command"].filter { !lists.contains($0) } : []
        var seen: Set<ExactString> = []
        names = (implied + lists).filter { seen.insert(ExactString($0)).inserted }
        nameBytes = names.map { Array($0.utf8) }
        positions = Dictionary(uniqueKeysWithValues: names.enumerated().map { (ExactString($1), $0) })
    }

    /// The fields between columns of rtctl's own, which keep their names: a field called `time` becomes `fields.time`.
    func headings(after leading: [String], before trailing: [String]) -> [String] {
        let own = leading + trailing
        let renamed = names.map { name in
            guard own.contains(name) else { return name }
            var heading = "fields." + name
            while positions[ExactString(heading)] != nil { heading = "fields." + heading }
            return heading
        }
        return leading + renamed + trailing
    }

    /// The value is nil for a null.
    func forEachValue(in update: JSONView, _ body: (_ column: Int, _ value: JSONView?) -> Void) {
        if let key = update["key"], let column = positions["key"] { body(column, key) }
        if let command = update["command"], let column = positions["command"] { body(column, command) }
        guard let fields = update["fields"] else { return }
        var expected = 0
        for (name, value) in fields.members {
            guard let column = column(named: name, expecting: expected) else { continue }
            body(column, value.kind == .string ? value : nil)
            expected = column + 1
        }
    }

    /// Fields mostly come in the order of the columns, which spares hashing their names.
    private func column(named name: JSONView, expecting column: Int) -> Int? {
        if column < nameBytes.count, nameBytes[column].withUnsafeBufferPointer(name.plain.isSame) { return column }
        return positions[ExactString(name.text)]
    }
}
