import Codecs
import ProxyProtocol
import Subscriptions
import UpstreamAPI
import XCTest

@testable import JSONLines
@testable import Sharing

final class EventTests: XCTestCase {
    private let encoder = JSONLinesEncoder()
    private let cursor = Cursor(epoch: "e", feed: 1, number: 2)

    private func line(_ event: SubscriptionEvent) -> String {
        String(decoding: encoder.encode(event, sub: 3), as: UTF8.self)
    }

    func testAMessageIsItsEnvelopeAndThenItsBodyForEachView() {
        for (body, text): (WrittenObject, String) in [([:], ""), (["data": ["é": "\n"]], #","data":{"é":"\n"}"#)] {
            let message = KeptMessage(ChannelMessage(name: "n\"", body: body), on: "c", at: cursor)
            let start =
                #"{"event":"message","sub":3,"channel":"c","name":"n\"","time":5,"messageId":null,"cursor":"e.1.2""#
                + text
            XCTAssertEqual(line(.message(message, time: 5)), start + "}\n")
            XCTAssertEqual(line(.message(message, time: 5, isRewound: true)), start + #","rewind":true}"# + "\n")
        }
    }

    func testAnEventIsValidWithItsCursorAndWithout() throws {
        var event = encoder.encode(.gap(Gap(reason: .slow, item: "a")), sub: 3)
        var expected: JSONObject = ["event": "gap", "sub": 3, "lost": .null, "reason": "slow", "item": "a"]
        XCTAssertEqual(try JSONReader.parse(event), .object(expected))
        let (offset, bytes) = encoder.insertion(of: try XCTUnwrap(Cursor("\"\n.1.2")), into: event)
        event.insert(contentsOf: bytes, at: offset)
        expected["cursor"] = "\"\n.1.2"
        XCTAssertEqual(event, expected.line)
    }

    func testTheEndsOfEventsAreNewlines() {
        Array("rest\n{}\n{".utf8).withUnsafeBufferPointer {
            XCTAssertEqual([encoder.lengthOfFirstEvent(in: $0), encoder.countEvents(in: $0)], [5, 2])
            XCTAssertFalse(encoder.endsWithWholeEvent($0))
        }
    }
}
