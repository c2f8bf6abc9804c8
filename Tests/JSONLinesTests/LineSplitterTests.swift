import XCTest

@testable import JSONLines

final class LineSplitterTests: XCTestCase {
    func testTheSameLinesComeHoweverTheInputIsCut() {
        let input = Array(
            "\u{FEFF}one\r\n\n  \r\n12345678\r\n123456789\n\(String(repeating: "x", count: 30))\ntwo\nlast".utf8)
        let line = { (text: String) in LineSplitter.Piece.line(Array(text.utf8)) }
        for size in 1...input.count {
            var splitter = LineSplitter()
            var pieces: [LineSplitter.Piece] = []
            for start in stride(from: 0, to: input.count, by: size) {
                let part = Array(input[start...].prefix(size))
                splitter.append(part.span)
                splitter.hasEnded = start + size >= input.count
                while let piece = splitter.next(limit: 8) { pieces.append(piece) }
            }
            XCTAssertEqual(
                pieces, [line("one"), line("12345678"), .tooLong, .tooLong, line("two"), line("last")],
                "pieces of \(size)")
        }
    }

    func testAnOverlongLineIsRefusedBeforeItEndsAndIsNotKept() {
        var splitter = LineSplitter()
        let part = Array(repeating: UInt8(ascii: "x"), count: 20)
        splitter.append(part.span)
        XCTAssertEqual(splitter.next(limit: 8), .tooLong)
        splitter.append(part.span)
        XCTAssertNil(splitter.next(limit: 8))
        XCTAssertEqual(splitter.saved.unread, [])
    }
}
