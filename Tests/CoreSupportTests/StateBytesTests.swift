import CoreSupport
import UpstreamAPI
import XCTest

final class StateBytesTests: XCTestCase {
    private func written(_ write: (StateWriter) -> Void) -> [UInt8] {
        var bytes: [UInt8] = []
        let writer = StateWriter { bytes += $0 }
        write(writer)
        writer.flush()
        return bytes
    }

    private func reader(of bytes: [UInt8]) throws -> StateReader {
        let reader = StateReader(bytes)
        try reader.open(0..<bytes.count)
        return reader
    }

    func testValuesComeBackAcrossTheEdgesOfBothBuffers() throws {
        let numbers = [0, 127, 128, -1, Int.max, Int.min]
        let texts = [nil, "", "é", String(repeating: "x", count: 70_001), String(repeating: "y", count: 300_000)]
        let reader = try reader(
            of: written { writer in
                for _ in 0..<3 {
                    writer.put(all: texts, each: writer.put)
                    writer.put(all: numbers, each: writer.put)
                }
            })
        for _ in 0..<3 {
            XCTAssertEqual(try reader.list(reader.optionalText), texts)
            XCTAssertEqual(try reader.list(reader.number), numbers)
        }
        XCTAssertThrowsError(try reader.number())
    }

    func testARowKeepsItsBytesAndWhichOfThemChangedAndNoPartOfItPassesForOne() throws {
        let row = FieldRow(["1", nil, "é", "", nil])
        let notText: [UInt8] = [0xFF, 0xFE]
        row.beginUpdate()
        row.set(2, to: String(repeating: "long", count: 20))
        row.set(4, to: notText.span)
        let bytes = written { $0.put(row) }
        let copy = try reader(of: bytes).row()
        XCTAssertEqual(copy.values, row.values)
        XCTAssertEqual(copy.bytes(4).map(Array.init), notText)
        XCTAssertEqual((0..<5).filter(copy.isChanged), [2, 4])
        XCTAssertThrowsError(try reader(of: bytes).row(fieldCount: 4))
        for count in bytes.indices { XCTAssertThrowsError(try reader(of: Array(bytes[..<count])).row()) }
    }
}
