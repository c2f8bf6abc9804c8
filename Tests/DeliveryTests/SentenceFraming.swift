import Delivery

/// Events end with a full stop, to show that nothing in the module looks for newlines.
final class SentenceFraming: EventFraming {
    private let end = UInt8(ascii: ".")

    func endsWithWholeEvent(_ bytes: UnsafeBufferPointer<UInt8>) -> Bool { bytes.last == end }
    func lengthOfFirstEvent(in bytes: UnsafeBufferPointer<UInt8>) -> Int { bytes.prefix { $0 != end }.count + 1 }
    func countEvents(in bytes: UnsafeBufferPointer<UInt8>) -> Int { bytes.count { $0 == end } }
}
