import UpstreamAPI

/// Applies an RFC 3284 delta that uses the default code table and no secondary compression.
///
/// Time and memory are bounded by the delta's length plus `limit`, whatever sizes the delta claims.
public enum VCDIFF {
    public struct Invalid: Error, Equatable {}

    public static func apply(_ delta: [UInt8], to source: [UInt8], limit: Int) throws(Invalid) -> [UInt8] {
        var input = Reader(delta[...])
        guard try input.take(5).elementsEqual([0xD6, 0xC3, 0xC4, 0, 0]) else { throw Invalid() }
        var output: [UInt8] = []
        while !input.isEmpty {
            output += try window(&input, source: source, earlier: output, limit: limit - output.count)
        }
        return output
    }

    private static func window(
        _ input: inout Reader, source: [UInt8], earlier: [UInt8], limit: Int
    ) throws(Invalid) -> [UInt8] {
        let indicator = try input.byte()
        guard indicator < 8, indicator & 3 != 3 else { throw Invalid() }
        var segment: ArraySlice<UInt8> = []
        if indicator & 3 != 0 {
            let length = try input.integer()
            var origin = Reader(indicator & 1 != 0 ? source[...] : earlier[...])
            _ = try origin.take(input.integer())
            segment = try origin.take(length)
        }
        var body = Reader(try input.take(input.integer()))
        let length = try body.integer()
        guard length <= limit, try body.byte() == 0 else { throw Invalid() }
        let lengths = (try body.integer(), try body.integer(), try body.integer())
        let checksum = indicator & 4 != 0 ? try body.take(4).reduce(0) { $0 << 8 | Int($1) } : nil
        var data = Reader(try body.take(lengths.0))
        var instructions = Reader(try body.take(lengths.1))
        var addresses = Addresses(input: Reader(try body.take(lengths.2)))

        var target: [UInt8] = []
        while !instructions.isEmpty {
            for (operation, fixedSize) in codeTable[Int(try instructions.byte())] {
                let size = fixedSize == 0 ? try instructions.integer() : fixedSize
                guard size <= length - target.count else { throw Invalid() }
                switch operation {
                case .add: target += try data.take(size)
                case .run: target += repeatElement(try data.byte(), count: size)
                case .copy(let mode):
                    let start = try addresses.next(mode: mode, here: segment.count + target.count)
                    // A copy may run into its own output, so it goes byte by byte.
                    for address in start..<start + size {
                        let inTarget = address - segment.count
                        target.append(inTarget < 0 ? segment[segment.startIndex + address] : target[inTarget])
                    }
                }
            }
        }
        guard target.count == length, checksum == nil || checksum == adler32(target) else { throw Invalid() }
        return target
    }

    private static func adler32(_ bytes: [UInt8]) -> Int {
        var (low, high) = (1, 0)
        for byte in bytes {
            low = (low + Int(byte)) % 65521
            high = (high + low) % 65521
        }
        return high << 16 | low
    }

    private enum Operation {
        case add, run
        case copy(mode: Int)
    }

    /// Section 5.6 of the RFC. A size of 0 means that the size follows the instruction.
    private static let codeTable: [[(Operation, Int)]] = {
        var table: [[(Operation, Int)]] = [[(.run, 0)]]
        for size in 0...17 { table.append([(.add, size)]) }
        for mode in 0...8 {
            table.append([(.copy(mode: mode), 0)])
            for size in 4...18 { table.append([(.copy(mode: mode), size)]) }
        }
        for mode in 0...8 {
            for added in 1...4 {
                for copied in 4...(mode < 6 ? 6 : 4) { table.append([(.add, added), (.copy(mode: mode), copied)]) }
            }
        }
        for mode in 0...8 { table.append([(.copy(mode: mode), 4), (.add, 1)]) }
        return table
    }()

    private struct Addresses {
        var input: Reader
        var near = [0, 0, 0, 0]
        var same: [Int: Int] = [:]
        var copies = 0

        mutating func next(mode: Int, here: Int) throws(Invalid) -> Int {
            let address =
                switch mode {
                case 0: try input.integer()
                case 1: here - (try input.integer())
                case 2...5: near[mode - 2] + (try input.integer())
                default: same[(mode - 6) * 256 + Int(try input.byte())] ?? 0
                }
            guard address >= 0, address < here else { throw Invalid() }
            near[copies % 4] = address
            same[address % 768] = address
            copies += 1
            return address
        }
    }

    private struct Reader {
        private var rest: ArraySlice<UInt8>

        init(_ bytes: ArraySlice<UInt8>) { rest = bytes }

        var isEmpty: Bool { rest.isEmpty }

        mutating func byte() throws(Invalid) -> UInt8 {
            guard let byte = rest.popFirst() else { throw Invalid() }
            return byte
        }

        /// Five digits at most, so that sums of these cannot overflow.
        mutating func integer() throws(Invalid) -> Int {
            var value = 0
            for _ in 0..<5 {
                let digit = try byte()
                value = value << 7 | Int(digit & 0x7F)
                if digit < 0x80 { return value }
            }
            throw Invalid()
        }

        mutating func take(_ count: Int) throws(Invalid) -> ArraySlice<UInt8> {
            guard count <= rest.count else { throw Invalid() }
            defer { rest = rest.dropFirst(count) }
            return rest.prefix(count)
        }
    }
}
