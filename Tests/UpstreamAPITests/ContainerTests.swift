import ProxyProtocol
import TestSupport
import UpstreamAPI
import XCTest

final class ContainerTests: XCTestCase {
    func testDequeAndHeapAgreeWithAnArray() {
        var random = SeededRandom(seed: 2)
        var (deque, heap) = (Deque<Int>(), Heap<Int>())
        var (inOrder, bySize): ([Int], [Int]) = ([], [])
        for _ in 0..<3000 {
            if inOrder.isEmpty || Bool.random(using: &random) {
                let number = Int.random(in: 0..<100, using: &random)
                deque.append(number)
                heap.insert(number)
                inOrder.append(number)
                bySize = (bySize + [number]).sorted()
            } else {
                XCTAssertEqual(deque.popFirst(), inOrder.removeFirst())
                XCTAssertEqual(heap.removeFirst(), bySize.removeFirst())
            }
            XCTAssertEqual(Array(deque), inOrder)
        }
    }

    func testATableKeepsTheOrderOfItsKeysAndASnapshotNeverChanges() {
        var random = SeededRandom(seed: 3)
        var table = OrderedTable<Int>()
        var model: [ExactString: (order: Int, value: Int)] = [:]
        var snapshots: [(OrderedTable<Int>.Snapshot, [Int])] = []
        for step in 0..<60_000 {
            let key = ExactString(String(Int.random(in: 0..<7000, using: &random)))
            // It grows past the size at which the index is split, and then thins out.
            let isKept = Int.random(in: 0..<20, using: &random) < (step < 30_000 ? 18 : 1)
            table[key] = isKept ? step : nil
            model[key] = isKept ? (model[key]?.order ?? step, step) : nil
            XCTAssertEqual(table[key], model[key]?.value)
            if step % 5000 == 0 {
                snapshots.append((table.values, model.values.sorted { $0.order < $1.order }.map(\.value)))
            }
        }
        XCTAssertGreaterThan(snapshots.map(\.1.count).max() ?? 0, 5000)
        for (snapshot, expected) in snapshots { XCTAssertEqual(Array(snapshot), expected) }
        XCTAssertEqual(table.count, model.count)
    }
}
