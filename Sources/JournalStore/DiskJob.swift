public enum SQLValue: Equatable, Sendable {
    case null
    case int(Int)
    case text(String)
    case blob([UInt8])

    public init(_ value: Int?) { self = value.map(SQLValue.int) ?? .null }
    public init(_ value: String?) { self = value.map(SQLValue.text) ?? .null }

    /// Nil also for a number that no journal holds, so that sums of damaged values cannot overflow.
    public var int: Int? { if case .int(let value) = self, (0..<1 << 60).contains(value) { value } else { nil } }
    public var text: String? { if case .text(let value) = self { value } else { nil } }
    public var blob: [UInt8]? { if case .blob(let value) = self { value } else { nil } }
}

public typealias SQLRows = [[SQLValue]]

/// Its text is a literal, so nothing from outside can become SQL.
public struct Statement: Sendable {
    public let sql: StaticString
    public var values: [SQLValue]
    /// No further row is read once the rows so far have this many bytes.
    public var byteLimit = Int.max

    public init(_ sql: StaticString, _ values: [SQLValue] = []) { (self.sql, self.values) = (sql, values) }
}

public struct DiskJob: Sendable {
    public enum Kind: Sendable {
        case read
        /// One transaction, which is on disk when it is answered. It makes the journal if there is none.
        case write
        /// Lists the files that were set aside, a row for each.
        case listSetAside
        /// Leaves the journal as a single file.
        case close
    }

    public let kind: Kind
    public var statements: [Statement]

    public init(_ kind: Kind, _ statements: [Statement] = []) { (self.kind, self.statements) = (kind, statements) }
}

public enum DiskFailure: Error, Equatable, Sendable {
    /// There is no journal to read yet.
    case absent
    /// A write may have reached the disk all the same, but only as a whole.
    case unavailable(String)
    /// The journal is gone, and the next write begins a new one.
    case lost(String)
}

/// The rows of each statement.
public typealias DiskAnswer = Result<[SQLRows], DiskFailure>

/// The journal's disk, real or simulated.
public protocol DiskIO: AnyObject {
    var folder: String { get }
    /// One job at a time. `answer` is called later, from the loop.
    func run(_ job: DiskJob, answer: @escaping (DiskAnswer) -> Void)
}
