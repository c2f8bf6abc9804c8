import Codecs
import TestSupport
import XCTest

@testable import Ably

final class RecentValuesTests: XCTestCase {
    func testItRemembersJustTheLatestKeysAlsoAfterARestart() throws {
        var random = SeededRandom(seed: 1)
        let keys = (0..<60).map { "id:\($0)" } + ["é", "e\u{301}", String(repeating: "x", count: 100)]
        for capacity in [1, 7, 32] {
            var (recent, model) = (RecentValues<Int>(capacity: capacity), [(key: Int, value: Int)]())
            for step in 0..<500 {
                let key = Int.random(in: keys.indices, using: &random)
                XCTAssertEqual(recent[keys[key]], model.first { $0.key == key }?.value)
                recent.remember(step, as: keys[key])
                if let known = model.firstIndex(where: { $0.key == key }) {
                    model[known].value = step
                } else {
                    model = (model + [(key, step)]).suffix(capacity)
                }
                if step % 97 == 0 { recent = try Saving.load(RecentValues<Int>.self, from: Saving.bytes(of: recent)) }
            }
        }
    }
}
