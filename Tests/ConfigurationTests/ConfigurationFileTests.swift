import CoreSupport
import ProxyProtocol
import Sessions
import XCTest

@testable import Configuration

final class ConfigurationFileTests: XCTestCase {
    private let folder = NSTemporaryDirectory() + "rtproxy-" + UUID().uuidString

    override func setUpWithError() throws {
        for name in ["credentials", "loaded"] {
            try FileManager.default.createDirectory(atPath: "\(folder)/\(name)", withIntermediateDirectories: true)
        }
    }

    override func tearDownWithError() throws { try FileManager.default.removeItem(atPath: folder) }

    private func write(_ text: String, to name: String) throws {
        try Data(text.utf8).write(to: URL(fileURLWithPath: "\(folder)/\(name)"))
    }

    private func load(_ text: String) throws -> ProxySettings {
        try write(text, to: "rtproxy.toml")
        return try ConfigurationFile(path: folder + "/rtproxy.toml", credentialsFolder: nil, protocols: []).load()
    }

    private func refusal(of text: String) throws -> ConfigurationError {
        var refusal: ConfigurationError?
        XCTAssertThrowsError(try load(text), text) { refusal = $0 as? ConfigurationError }
        return try XCTUnwrap(refusal)
    }

    func testABOMAndCRLFChangeNothing() throws {
        let settings = try load("\u{FEFF}# comment\r\n\r\n  clientBuffer = '1MiB' \r\nmaxConnections = 1_0")
        XCTAssertEqual(settings.limits.clientBuffer, 1 << 20)
        XCTAssertEqual(settings.limits.connections, 10)
        XCTAssertEqual(try load("").limits, Limits())
    }

    func testErrorsGiveTheLineOfTheirKey() throws {
        let unknown = try refusal(of: "\nsocket = 'a'\nclientBufer = 1\n")
        XCTAssertEqual(
            unknown.description, "\(folder)/rtproxy.toml:3: unknown key \"clientBufer\"; did you mean \"clientBuffer\"?"
        )
        XCTAssertEqual(try refusal(of: "\n\n[servers.a]\nlinger = 1\n").line, 3)
        XCTAssertEqual(try refusal(of: "\nsocket = 1979-05-27").line, 2)
        XCTAssertEqual(try refusal(of: "\nclientBuffer = inf").line, 2)
        XCTAssertEqual(try refusal(of: "socket = 'a'\nsocket = 'b'").line, 2)
    }

    func testTablesKeepTheOrderOfTheFile() throws {
        let text = "[servers.z]\n[servers.a]\n[[servers.z.allow]]\n[[servers.z.allow]]\nuser = 1\n[servers.m]"
        let document = try TOMLDocument(Array(text.utf8), file: "f")
        XCTAssertEqual(JSON.object(document.root).text, #"{"servers":{"z":{"allow":[{},{"user":1}]},"a":{},"m":{}}}"#)
        XCTAssertEqual(document.line(of: ["servers", "z", "allow", "1", "user"]), 5)
        XCTAssertEqual(document.line(of: ["servers", "z", "allow", "1", "grant"]), 4)
    }

    func testSyntaxErrorsNeverQuoteTheFile() throws {
        let values = [
            "Q7Q7", "tQ7Q7", "nQ7", "7Q7Q", "0x7Q7", "\"Q7", "\"a\\Q7\"", "'a'Q7", "“Q7”", "[Q7]", "{Q7}", "777e7777",
        ]
        for line in values.map({ "password = \($0)" }) + [
            "Q7 Q7", "Q7:Q7", "[Q7", "[[", "=", "a = 77777777777777777777",
        ] {
            let error = try refusal(of: "\n" + line)
            XCTAssertEqual(error.line, 2, line)
            XCTAssertFalse(error.cause.contains("Q") || error.cause.contains("77"), error.cause)
        }
    }

    func testSecretsAreCleanedAndFoundInOrder() throws {
        let secrets = SecretFiles(configurationFolder: folder, credentialsFolder: folder + "/loaded")
        XCTAssertThrowsError(try secrets.load("hunter2")) { XCTAssertFalse("\($0)".contains("hunter2")) }
        for place in ["key", "credentials/key", "loaded/rtproxy_key", "loaded/key"] {
            try write("\u{FEFF}in \(place) \r\n", to: place)
            XCTAssertEqual(try secrets.load("key"), "in \(place)")
        }
        XCTAssertEqual(try secrets.load(folder + "/key"), "in key")
    }

    func testUnusableSecretsNameTheCause() throws {
        let secrets = SecretFiles(configurationFolder: folder, credentialsFolder: nil)
        let causes = [
            "\n": "empty", "a\nb": "several lines", "a\0b\0": "UTF-8", String(repeating: "a", count: 70_000): "larger",
        ]
        for (content, cause) in causes {
            try write(content, to: "key")
            var options = OptionReader(["keyFile": "key"], loadSecret: secrets.load)
            XCTAssertThrowsError(try options.secret("key")) { error in
                XCTAssertTrue([cause, folder + "/key"].allSatisfy("\(error)".contains), "\(error)")
            }
        }
    }
}
