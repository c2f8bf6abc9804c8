import Glibc
import ProxyProtocol

enum Recorder {
    /// Each line is the socket's own, with `at` in front: the milliseconds since the first one.
    static func record(_ invocation: Invocation) throws {
        let request = try Feeds.request("subscribe", invocation)
        let file = try invocation[.output].flatMap { $0 == "-" ? nil : try emptyFile($0) } ?? invocation.output
        var reader = try Feeds.explainingChannels(request) { try EventReader(invocation, request, into: file) }
        var began: Deadline?
        // What came before a failure is kept too.
        defer { try? file.flush() }
        try reader.readAll { line in
            if began == nil {
                // A subscription that never starts leaves the file empty, and fit for another try.
                guard try line.parsed()["state"] != "pending" else { return }
                file.print(json: header(for: request).bytes[...])
            }
            let now = Deadline.now
            let start = began ?? now
            began = start
            file.printData { text in
                text.put(#"{"at":"#)
                text.put((now - start).milliseconds)
                text.put(",")
                line.bytes.dropFirst().withUnsafeBufferPointer { text.put($0) }
            }
        }
        try file.flush()
        if began == nil { throw Failure(.failed, "the subscription never started. 'rtctl doctor' may say why.") }
    }

    private static func header(for request: JSONObject) -> JSON {
        var header: JSONObject = ["format": "rtproxy-recording", "version": 1]
        header["startedAt"] = JSON(Units.unixMilliseconds)
        for key in ["server", "channel", "items", "fields"] { header[key] = request[key] }
        if request["channel"] == nil { header["mode"] = request["mode"] ?? "MERGE" }
        return .object(header)
    }

    private static func emptyFile(_ path: String) throws -> Output {
        let file = try Output(file: path, flags: 0)
        var facts = stat()
        guard fstat(file.descriptor, &facts) == 0, facts.st_size == 0 else {
            throw Failure(.failed, "\(path) already has content. Remove it, or choose another name.")
        }
        return file
    }
}
