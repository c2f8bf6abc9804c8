import ProxyProtocol

/// Writes the times of a stream's events. The date and the clock are worked out once for each second.
struct TimeColumn {
    private let wholeSeconds: (_ seconds: Int) -> String
    private let zone: StaticString
    private var second: Int?
    private var secondText: [UInt8] = []

    static var local: TimeColumn { TimeColumn(wholeSeconds: Units.clock(seconds:), zone: "") }
    static var iso8601: TimeColumn { TimeColumn(wholeSeconds: Units.utc(seconds:), zone: "Z") }

    private init(wholeSeconds: @escaping (Int) -> String, zone: StaticString) {
        (self.wholeSeconds, self.zone) = (wholeSeconds, zone)
    }

    mutating func write(_ milliseconds: Int, to buffer: inout TextBuffer) {
        if second != milliseconds / 1000 {
            second = milliseconds / 1000
            secondText = Array(wholeSeconds(milliseconds / 1000).utf8)
        }
        buffer.put(bytes: secondText)
        let fraction = abs(milliseconds % 1000)
        buffer.put(fraction < 10 ? ".00" : fraction < 100 ? ".0" : ".")
        buffer.put(fraction)
        buffer.put(zone)
    }

    func text(_ milliseconds: Int) -> String {
        var column = self
        var buffer = TextBuffer()
        column.write(milliseconds, to: &buffer)
        return buffer.text
    }
}
