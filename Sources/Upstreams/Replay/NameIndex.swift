import ProxyProtocol
import UpstreamAPI

/// Numbers a recording's items or fields from 0.
struct NameIndex {
    let names: [ExactString]
    private let positions: [ExactString: Int]
    private let spellings: [[UInt8]]

    init(_ names: [ExactString]) {
        self.names = names.withoutRepeats
        positions = Dictionary(uniqueKeysWithValues: zip(self.names, 0...))
        spellings = self.names.map { Array($0.text.utf8) }
    }

    var count: Int { names.count }

    func position(of name: ExactString) -> Int? { positions[name] }

    /// Names mostly come in the order of the first line, so trying the `likely` one saves looking them up.
    func position(of name: UnsafeBufferPointer<UInt8>, likely: Int) -> Int? {
        if likely < spellings.count, spellings[likely].withUnsafeBufferPointer({ name.isSame(as: $0) }) {
            return likely
        }
        return positions[ExactString(String(decoding: name, as: UTF8.self))]
    }
}
