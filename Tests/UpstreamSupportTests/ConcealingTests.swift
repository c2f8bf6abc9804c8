import UpstreamSupport
import XCTest

final class ConcealingTests: XCTestCase {
    func testASecretIsFoundHoweverItsBytesAreEscaped() {
        let spellings = [
            #"a/b,"é"#, "a%2Fb%2C%22%C3%A9", #"a/b%2c"é"#, "a%252Fb%252C%2522%25C3%25A9", #"a\/b,\"é"#,
            "YS9iLCLDqQ%3D%3D",
        ]
        for spelling in spellings {
            XCTAssertEqual("5% \(spelling) a/b %2".concealing([#"a/b,"é"#]), "5% [secret] a/b %2", spelling)
        }
    }

    func testASecretIsFoundAtTheEdgesAndAfterAFalseStart() {
        let masked = [
            "": "", "aab": "aab", "aaabc": "a[secret]", "aabcaabc": "[secret][secret]", "aabc aab": "[secret] aab",
        ]
        for (text, expected) in masked { XCTAssertEqual(text.concealing(["aabc"]), expected) }
    }

    func testASecretThatLooksEscapedIsFoundToo() {
        for spelling in ["p%25ss", "p%2525ss"] { XCTAssertEqual(spelling.concealing(["p%25ss"]), "[secret]", spelling) }
    }
}
