import CShims
import Glibc

/// The kernel's random numbers, fetched many at a time, since each message that is sent needs a few.
struct RandomPool: RandomNumberGenerator {
    private static let count = 128

    private var numbers: [UInt64] = []

    mutating func next() -> UInt64 {
        if let number = numbers.popLast() { return number }
        numbers = Array(repeating: 0, count: Self.count)
        let isFilled = numbers.withUnsafeMutableBytes { getrandom($0.baseAddress, $0.count, 0) == $0.count }
        if !isFilled { numbers = [.random(in: 0 ... .max)] }
        return numbers.removeLast()
    }
}
