/// The current rows in a hand-over. An upstream and the core's caches hold the same ones, so each is saved once, as
/// bytes, and they save its number.
public final class SavedRows {
    /// The number that stands for no row.
    public static let none = -1

    public var all: [FieldRow] = []
    private var numbers: [ObjectIdentifier: Int] = [:]

    public init() {}

    public func number(of row: FieldRow?) -> Int {
        guard let row else { return Self.none }
        if let known = numbers[ObjectIdentifier(row)] { return known }
        numbers[ObjectIdentifier(row)] = all.count
        all.append(row)
        return all.count - 1
    }

    public subscript(number: Int) -> FieldRow? { all.indices.contains(number) ? all[number] : nil }
}
