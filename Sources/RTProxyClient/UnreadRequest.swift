import ProxyProtocol

/// The daemon refuses a line that it could not read without an id.
package enum UnreadRequest {
    /// Which request such a refusal is for, given the size of each one that has had no answer, by id. Nil if that is
    /// uncertain: never blame a request that went through.
    package static func id(refusedWith code: ErrorCode?, among sizes: [Int: Int]) -> Int? {
        guard sizes.count == 1 || code == .tooLarge else { return nil }
        return sizes.max { ($0.value, $1.key) < ($1.value, $0.key) }?.key
    }
}
