import CSQLite
import Glibc

/// One open journal. Its methods block.
public final class Database {
    public struct Failure: Error {
        let code: Int32
        public let message: String

        var isDamage: Bool { code == SQLITE_CORRUPT || code == SQLITE_NOTADB }
    }

    private var handle: OpaquePointer?
    private var prepared: [UnsafePointer<UInt8>: OpaquePointer] = [:]

    /// An empty file gets the tables. For ":memory:" there is no file.
    public init(path: String) throws(Failure) {
        try check(sqlite3_open_v2(path, &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nil))
        // SQLite before 3.51.3 can corrupt a file that two connections write or checkpoint, so no other gets in.
        try execute("PRAGMA locking_mode = EXCLUSIVE")
        let (version, application) = (try number("PRAGMA user_version"), try number("PRAGMA application_id"))
        guard version <= Schema.version else {
            let formats = "has format \(version), and this rtproxyd knows only \(Schema.version)"
            throw Failure(
                code: SQLITE_ERROR, message: "it \(formats); install the newer release again, or move the file")
        }
        let isEmpty = try number("SELECT count(*) FROM sqlite_schema") == 0
        guard isEmpty || application == Schema.applicationID else {
            throw Failure(code: SQLITE_NOTADB, message: "it is another program's database")
        }
        if isEmpty { try execute("PRAGMA auto_vacuum = INCREMENTAL") }
        // Overwriting what expires would cost a third more processor time.
        try execute(
            """
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;
            PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY
            """)
        if isEmpty { try transaction { () throws(Failure) in try execute(Schema.creation) } }
    }

    deinit {
        for statement in prepared.values { sqlite3_finalize(statement) }
        sqlite3_close(handle)
    }

    public func run(_ job: DiskJob) throws(Failure) -> [SQLRows] {
        guard job.kind == .write else { return try job.statements.map(rows) }
        return try transaction { () throws(Failure) in try job.statements.map(rows) }
    }

    /// Whether the file has been deleted or renamed, after which what is written to it is lost.
    var hasMoved: Bool {
        var answer: Int32 = 0
        sqlite3_file_control(handle, "main", SQLITE_FCNTL_HAS_MOVED, &answer)
        return answer != 0
    }

    private func transaction<Value>(_ body: () throws(Failure) -> Value) throws(Failure) -> Value {
        _ = try rows(of: Statement("BEGIN IMMEDIATE"))
        do {
            let value = try body()
            _ = try rows(of: Statement("COMMIT"))
            return value
        } catch {
            try? execute("ROLLBACK")
            throw error
        }
    }

    private func execute(_ sql: StaticString) throws(Failure) {
        try check(sqlite3_exec(handle, sql.description, nil, nil, nil))
    }

    private func number(_ sql: StaticString) throws(Failure) -> Int { try rows(of: Statement(sql)).first?[0].int ?? 0 }

    private func rows(of statement: Statement) throws(Failure) -> SQLRows {
        var query = prepared[statement.sql.utf8Start]
        if query == nil {
            try check(sqlite3_prepare_v2(handle, statement.sql.description, -1, &query, nil))
            prepared[statement.sql.utf8Start] = query
        }
        defer {
            sqlite3_reset(query)
            sqlite3_clear_bindings(query)
        }
        for (value, index) in zip(statement.values, Int32(1)...) { try check(Self.bind(value, at: index, of: query)) }
        var (rows, size) = (SQLRows(), 0)
        while size < statement.byteLimit, case let code = sqlite3_step(query), code != SQLITE_DONE {
            if code != SQLITE_ROW { try check(code) }
            let row = (0..<sqlite3_column_count(query)).map { Self.column($0, of: query) }
            size += row.reduce(0) { $0 + MemoryLayout<SQLValue>.stride + ($1.blob?.count ?? 0) }
            rows.append(row)
        }
        return rows
    }

    private static func bind(_ value: SQLValue, at index: Int32, of query: OpaquePointer?) -> Int32 {
        let copying = unsafeBitCast(-1, to: sqlite3_destructor_type.self)
        return switch value {
        case .null: sqlite3_bind_null(query, index)
        case .int(let number): sqlite3_bind_int64(query, index, Int64(number))
        case .text(let text):
            sqlite3_bind_text64(query, index, text, UInt64(text.utf8.count), copying, UInt8(SQLITE_UTF8))
        case .blob(let bytes): sqlite3_bind_blob64(query, index, bytes, UInt64(bytes.count), copying)
        }
    }

    private static func column(_ index: Int32, of query: OpaquePointer?) -> SQLValue {
        var bytes: UnsafeRawBufferPointer {
            UnsafeRawBufferPointer(
                start: sqlite3_column_blob(query, index), count: Int(sqlite3_column_bytes(query, index)))
        }
        return switch sqlite3_column_type(query, index) {
        case SQLITE_INTEGER: .int(Int(sqlite3_column_int64(query, index)))
        case SQLITE_TEXT: .text(String(decoding: bytes, as: UTF8.self))
        case SQLITE_BLOB: .blob(Array(bytes))
        default: .null
        }
    }

    private func check(_ code: Int32) throws(Failure) {
        guard code != SQLITE_OK else { return }
        let cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(handle) : 0
        let detail = cause == 0 ? "" : " (\(String(cString: strerror(cause))))"
        throw Failure(code: code, message: String(cString: sqlite3_errmsg(handle)) + detail)
    }
}
