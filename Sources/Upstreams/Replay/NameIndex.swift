import ProxyProtocol
import UpstreamAPI

/// Numbers a recording's items or fields from 0.
struct NameIndex {
    let names: [ExactString]
    private let positions: [ExactString: Int]
    private let spellings: FieldRow

    init(_ names: [ExactString]) {
        self.names = names.withoutRepeats
        positions = Dictionary(uniqueKeysWithValues: zip(self.names, 0...))
        spellings = FieldRow(self.names.map(\.text))
    }

    var count: Int { names.count }

    func position(of name: ExactString) -> Int? { positions[name] }

    /// Names mostly come in the order of the first line, so trying the `likely` one saves looking them up.
    @inline(__always) func position(of name: UnsafeBufferPointer<UInt8>, likely: Int) -> Int? {
        likely < spellings.fieldCount && spellings.bytes(likely)?.isSame(as: name) == true ? likely : search(for: name)
    }

    @inline(never) private func search(for name: UnsafeBufferPointer<UInt8>) -> Int? {
        positions[ExactString(String(decoding: name, as: UTF8.self))]
    }
}
