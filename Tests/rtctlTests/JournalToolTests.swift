import Foundation
import ProxyProtocol
import XCTest

@testable import rtctl

final class JournalToolTests: XCTestCase {
    /// 2027-01-03T09:00:00Z.
    private let now = 1_798_966_800_000

    func testTimesAsPeopleTypeThem() {
        let zone = getenv("TZ").map { String(cString: $0) }
        setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1)
        defer {
            if let zone { setenv("TZ", zone, 1) } else { unsetenv("TZ") }
            tzset()
        }
        let minutesFromNow = [
            "2h": -120, "-2H": -120, "1h30m": -90, "1.5 hours ago": -90, "2d03h": -3060, "1798966800000": 0,
            "1798966800": 0, " 2027-01-03 10:00\r\n": 0, "2027-1-3T10:00:00": 0, "10:05": 5, "9:00": -60,
            "2027-01-03": -600, "Today": -600, "yesterday 10:00": -1440, "2027-01-02 24:00": -600,
            "2027-01-03t09:00:00.000000Z": 0, "2027-01-03 09:00 UTC": 0, "2027-01-03T14:30:00+05:30": 0,
            "2027-01-03 04:00 -0500": 0, "2027-07-03 11:00": 181 * 1440,
        ]
        for (text, minutes) in minutesFromNow {
            XCTAssertEqual(TypedTime(text, now: now), .at(unixMilliseconds: now + minutes * 60_000), text)
        }
        XCTAssertEqual(TypedTime("10:00:01.25", now: now), .at(unixMilliseconds: now + 1250))
        XCTAssertEqual(TypedTime("START"), .start)
        for text in ["", "90", "20270103", "2027-02-30", "03/01/2027", "25:00", "9:00 pm", "2h5", "ago", "- ago", "1w"]
        {
            XCTAssertNil(TypedTime(text, now: now), text)
        }
    }

    func testLostEventsAreAProblemWhileTheDiskStillFails() {
        let streams: [JSON] = [["name": "s", "configured": true, "state": "live", "lost": 4]]
        XCTAssertEqual(JournalDiagnosis.streams(streams, isJournalFailing: true).map(\.verdict), [.problem])
        let later = JournalDiagnosis.streams(streams, isJournalFailing: false)
        XCTAssertEqual(later.map(\.verdict), [.note])
        XCTAssertTrue(later[0].message.contains("4 events"))
    }

    func testWhatBelongsToATokenIsShownByItsName() {
        let entry: JSON = ["client": 7, "token": "wall", "pid": .null, "uid": .null, "lagging": true]
        XCTAssertEqual(Inspection.table(ofClients: [entry]).rows[0].prefix(3).map(\.text), ["7", "-", "token:wall"])
        XCTAssertEqual(JournalReport.table(ofConsumers: [entry]).rows[0][2].text, "token:wall")
        XCTAssertTrue(Diagnosis.apps([entry])[0].message.hasPrefix(#"client 7 (token "wall") is falling behind"#))
    }

    func testSpaceThatStreamsAlreadyTakeIsNotCountedTwice() {
        let reply: JSON = ["streams": [["keepSize": 100, "size": 70], ["keepSize": 100, "configured": false]]]
        XCTAssertEqual(JournalDiagnosis.journal(reply, freeSpace: 30).map(\.verdict), [.ok])
        XCTAssertEqual(JournalDiagnosis.journal(reply, freeSpace: 29).map(\.check), ["disk space"])
    }
}
