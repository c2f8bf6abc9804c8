import ProxyProtocol

extension Invocation {
    /// Asks the daemon once, and prints its line or has `describe` put it for people.
    func show(
        _ request: JSONObject, patience: Duration? = DaemonLink.patience, describe: (JSON) throws -> Void
    ) throws {
        try show(DaemonLink(self).ask(request, patience: patience), describe: describe)
    }

    func show(_ answer: DaemonLink.Answer, describe: (JSON) throws -> Void) rethrows {
        if format == .json { output.print(json: answer.line.bytes) } else { try describe(answer.reply) }
    }
}

extension Output {
    /// The members of replies that are in Unix milliseconds.
    private static let times = ["since", "oldest", "newest", "statusTimestamp"]

    /// One line for each member of an object.
    func print(members object: JSON?) {
        let members = (object?.object?.members ?? []).filter { $0.key != "ok" }
        print(pairs: members.map { ($0.key, Self.shown($0.value, of: $0.key)) })
    }

    private static func shown(_ value: JSON, of key: String) -> Styled {
        if times.contains(key), let time = Int(value.plain) { return Styled(Units.moment(time)) }
        return value.isNull ? Styled("-", dim: true) : Styled(value.plain)
    }

    /// For values that are of no use in part. If the table is too wide, each row becomes a list.
    func print(whole table: Table) {
        guard table.width > width else { return print(table) }
        for (index, row) in table.rows.enumerated() {
            if index > 0 { print("") }
            print(pairs: Array(zip(table.headings, row)))
        }
    }

    private func print(pairs: [(name: String, value: Styled)]) {
        let room = width
        let indent = min(pairs.map(\.name.visible.columns).max() ?? 0, room / 2) + 2
        for (name, value) in pairs {
            for (index, text) in value.text.wrapped(to: room - indent).enumerated() {
                var piece = value
                piece.text = text
                let label = index == 0 ? name.visible.clipped(to: indent - 2) : ""
                print([Styled(label.padded(to: indent), bold: true), piece])
            }
        }
    }

    /// A table of `entries` with a column for each key.
    func print(_ entries: [JSON], columns: KeyValuePairs<String, String>, ifNone: String) {
        guard !entries.isEmpty else { return print(ifNone) }
        let rows = entries.map { entry in columns.map { Styled(entry.string($0.value)) } }
        print(whole: Table(headings: columns.map(\.key), rows: rows))
    }
}
