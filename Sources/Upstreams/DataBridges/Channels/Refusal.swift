import ProxyProtocol

/// Why a join did not work.
struct Refusal: Error {
    let error: ProxyError
    /// Whether the refusal is temporary.
    let isPassing: Bool
}

extension Refusal {
    /// The vendor documents two results: `access_denied`, and `fail_error` for a fault in its own network. Its
    /// notices of rate and account limits all have "limit" in their names.
    init(result: Message, of destination: Destination, as mode: Membership.Mode) {
        let subject = result.subject?.lowercased() ?? "unknown"
        let cause = VendorError("DBNET_" + mode.errorSource, tag: subject, result.text)
        error = cause.error(.refused, "the router refused \(destination.label): \(cause.summary)")
        isPassing = subject == "fail_error" || subject.contains("limit")
    }
}
