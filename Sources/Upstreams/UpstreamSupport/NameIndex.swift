import ProxyProtocol
import UpstreamAPI

/// Numbers some items or fields from 0.
public struct NameIndex {
    public let names: [ExactString]
    private let positions: [ExactString: Int]
    @usableFromInline let spellings: FieldRow

    public init(_ names: [ExactString]) {
        self.names = names.withoutRepeats
        positions = Dictionary(uniqueKeysWithValues: zip(self.names, 0...))
        spellings = FieldRow(self.names.map(\.text))
    }

    public var count: Int { names.count }

    public func position(of name: ExactString) -> Int? { positions[name] }

    /// Names mostly come in their order, with a few left out, so trying from the `likely` one saves looking them up.
    @inlinable @inline(__always) public func position(of name: UnsafeBufferPointer<UInt8>, likely: Int) -> Int? {
        var position = likely
        while position < min(likely &+ 4, spellings.fieldCount) {
            if spellings.bytes(position)?.isSame(as: name) == true { return position }
            position &+= 1
        }
        return search(for: name)
    }

    @usableFromInline @inline(never) func search(for name: UnsafeBufferPointer<UInt8>) -> Int? {
        positions[ExactString(String(decoding: name, as: UTF8.self))]
    }
}
