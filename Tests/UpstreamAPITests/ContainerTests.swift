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
}
