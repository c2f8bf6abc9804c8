/// One metric, with a sample for each set of labels.
public struct MetricFamily {
    struct Histogram {
        let labels: String
        /// One for each bound, of what is above the bound before, and one for the rest.
        let counts: [Int]
        let sum: Double
    }

    let text: String

    public init(
        _ name: String, _ type: String, _ help: String, _ samples: [(labels: String, value: some Numeric)]
    ) {
        let sampleName = type == "counter" ? name + "_total" : name
        text = Self.heading(name, type, help) + samples.map { Self.line(sampleName, $0.labels, $0.value) }.joined()
    }

    init(_ name: String, _ help: String, bounds: [Double], _ histograms: [Histogram]) {
        var text = Self.heading(name, "histogram", help)
        for histogram in histograms {
            var total = 0
            for (bound, count) in zip(bounds.map(\.description) + ["+Inf"], histogram.counts) {
                total &+= count
                text += Self.line(name + "_bucket", histogram.labels + "," + Self.label("le", bound), total)
            }
            text += Self.line(name + "_count", histogram.labels, total)
            text += Self.line(name + "_sum", histogram.labels, histogram.sum)
        }
        self.text = text
    }

    /// Names have no control characters, so only these two need escaping.
    public static func label(_ key: String, _ name: String) -> String {
        key + "=\"" + name.unicodeScalars.map { $0 == "\"" || $0 == "\\" ? "\\\($0)" : String($0) }.joined() + "\""
    }

    private static func heading(_ name: String, _ type: String, _ help: String) -> String {
        "# TYPE rtproxy_\(name) \(type)\n# HELP rtproxy_\(name) \(help)\n"
    }

    private static func line(_ name: String, _ labels: String, _ value: some Numeric) -> String {
        "rtproxy_\(name)\(labels.isEmpty ? "" : "{\(labels)}") \(value)\n"
    }
}
