import CoreSupport
import JournalStore

/// A `uid` column holds a user's number, or a token's name as a blob: text that looks like a number would become one.
extension Principal {
    public init?(stored value: SQLValue) {
        if let name = value.blob {
            self = .token(String(decoding: name, as: UTF8.self))
        } else if let uid = value.int.flatMap(UInt32.init(exactly:)) {
            self = .unix(uid)
        } else {
            return nil
        }
    }

    public var stored: SQLValue {
        switch self {
        case .unix(let uid): .int(Int(uid))
        case .token(let name): .blob(Array(name.utf8))
        }
    }
}
