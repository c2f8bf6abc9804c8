import CCrypto

/// The first certificate of a PEM file.
public final class Certificate {
    private let handle: OpaquePointer

    public init?(pem: String) {
        let read = pem.withCString { text in
            let source = BIO_new_mem_buf(text, -1)
            defer { BIO_free(source) }
            return PEM_read_bio_X509(source, nil, { _, _, _, _ in 0 }, nil)
        }
        // libcurl would take an error that is left here for one of its own.
        ERR_clear_error()
        guard let read else { return nil }
        handle = read
    }

    deinit { X509_free(handle) }

    /// `host` is a name or an IP address, as in a URL.
    public func isFor(host: String) -> Bool {
        X509_check_host(handle, host, 0, 0, nil) == 1
            || X509_check_ip_asc(handle, host.filter { $0 != "[" && $0 != "]" }, 0) == 1
    }
}
