enum Colour: Int16, CaseIterable {
    case red = 1
    case green, yellow
    case cyan = 6
}

/// How text looks on a terminal.
struct Style: Equatable {
    var colour: Colour?
    var bold = false
    var dim = false
    var reverse = false
}

extension TextBuffer {
    /// What `write` puts, between the escapes that begin and end its style.
    @inline(__always) mutating func put(in style: Style, if usesColours: Bool, _ write: (inout TextBuffer) -> Void) {
        guard usesColours, style != Style() else { return write(&self) }
        var separator: StaticString = "\u{1B}["
        func code(_ number: Int) {
            put(separator)
            put(number)
            separator = ";"
        }
        if style.bold { code(1) }
        if style.dim { code(2) }
        if style.reverse { code(7) }
        if let colour = style.colour { code(30 + Int(colour.rawValue)) }
        put("m")
        write(&self)
        put("\u{1B}[0m")
    }
}

/// Text that is safe to put on a terminal, and how it looks there.
struct Styled: ExpressibleByStringInterpolation {
    var text: String
    var style: Style

    init(_ text: String, _ colour: Colour? = nil, bold: Bool = false, dim: Bool = false, reverse: Bool = false) {
        self.text = text.visible
        style = Style(colour: colour, bold: bold, dim: dim, reverse: reverse)
    }

    init(stringLiteral text: String) { self.init(text) }

    /// The state of a server or of a subscription.
    init(state: String) {
        switch state {
        case "connected", "live": self.init(state, .green)
        case "failed": self.init(state, .red, bold: true)
        case "initialized", "closed": self.init(state, dim: true)
        default: self.init(state, .yellow)
        }
    }
}

/// Cells in aligned columns under a heading.
struct Table {
    var headings: [String]
    var rightAligned: Set<Int> = []
    var rows: [[Styled]] = []

    /// With nothing cut off.
    var width: Int { Self.total(of: widths) }

    private var widths: [Int] {
        headings.indices.map { column in
            rows.reduce(headings[column].visible.columns) { max($0, $1[column].text.columns) }
        }
    }

    private static func total(of widths: [Int]) -> Int { widths.reduce(0, +) + 2 * (widths.count - 1) }

    /// The widest columns give way until the lines fit in `width`, those of numbers last.
    func lines(width: Int = .max) -> [[Styled]] {
        let all = [headings.map { Styled($0, bold: true) }] + rows
        var widths = widths.map { min(width, $0) }
        for columns in [widths.indices.filter { !rightAligned.contains($0) }, Array(widths.indices)] {
            while Self.total(of: widths) > width, let widest = columns.max(by: { widths[$0] <= widths[$1] }),
                widths[widest] > 6
            {
                widths[widest] -= 1
            }
        }
        return all.map { row in
            row.indices.flatMap { column -> [Styled] in
                var cell = row[column]
                cell.text = cell.text.clipped(to: widths[column])
                let spare = widths[column] - cell.text.columns
                let (before, after) = rightAligned.contains(column) ? (spare, 0) : (0, spare)
                return [spaces(before), cell, spaces(column == row.count - 1 ? 0 : after + 2)]
            }
        }
    }

    private func spaces(_ count: Int) -> Styled { Styled(String(repeating: " ", count: count)) }
}
