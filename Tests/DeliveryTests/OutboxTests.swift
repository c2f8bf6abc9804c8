import CoreSupport
import ProxyProtocol
import TestSupport
import XCTest

@testable import CoreTestSupport
@testable import Delivery

final class OutboxTests: XCTestCase {
    func testBytesComeOutInOrderHoweverTheyAreQueuedWrittenAndCompacted() {
        for seed in 0..<60 as Range<UInt64> {
            var random = SeededRandom(seed: seed)
            let ledger = MemoryLedger()
            var shared = ChunkWriter(ledger: ledger, isPrivate: false)
            var outbox = Outbox(ledger: ledger, framing: WordEncoder())
            var (expected, written): ([UInt8], [UInt8]) = ([], [])
            for step in 0..<300 {
                let text = Array("\(step)\(String(repeating: "x", count: .random(in: 0..<300, using: &random)))\n".utf8)
                switch Int.random(in: 0..<9, using: &random) {
                case 0, 1:
                    let line = shared.write(text.span)
                    if !outbox.extend(from: line.start, by: line.count, upTo: .max) {
                        outbox.append(line, from: .committed)
                    }
                    expected += text
                case 2, 3: _ = shared.write(text.span)
                case 4:
                    outbox.append(copying: text.span, from: .control)
                    expected += text
                case 5:
                    var left = Int.random(in: 0..<4, using: &random)
                    expected += repeatElement(text, count: left).joined()
                    outbox.append(Backfill { exchange(&left, with: left - 1) > 0 ? text : nil })
                case 6:
                    shared.rest()
                    outbox.compact()
                    outbox.makeBackfills(upTo: .random(in: 0..<400, using: &random))
                default:
                    var pieces: [OutputPiece] = []
                    let count = Int.random(in: 0...outbox.gather(into: &pieces, backfillSize: 200), using: &random)
                    written += pieces.flatMap { UnsafeBufferPointer(start: $0.start, count: $0.count) }.prefix(count)
                    outbox.consume(count)
                }
            }
            outbox.makeBackfills(upTo: .max)
            let rest = outbox.lines.flatMap { UnsafeBufferPointer(start: $0.line.start, count: $0.line.count) }
            XCTAssertEqual(written + rest, expected, "seed \(seed)")
            outbox.consume(rest.count)
            shared.rest()
            XCTAssertEqual(
                [outbox.bytes, outbox.controlBytes, outbox.backfills, ledger.buffered], [0, 0, 0, 0], "seed \(seed)")
        }
    }

    func testABlockedAppDoesNotPinOtherAppsLines() {
        let ledger = MemoryLedger()
        var shared = ChunkWriter(ledger: ledger, isPrivate: false)
        var outbox = Outbox(ledger: ledger, framing: WordEncoder())
        let text = Array(repeating: UInt8(ascii: "x"), count: 100)
        for index in 0..<50_000 {
            let line = shared.write(text.span)
            if index % 100 == 0 { outbox.append(line, from: .committed) }
        }
        shared.rest()
        XCTAssertGreaterThan(ledger.buffered, 4_000_000)
        outbox.compact()
        XCTAssertLessThan(ledger.buffered, 4 * outbox.bytes)
    }
}
