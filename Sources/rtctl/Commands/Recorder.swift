import ProxyProtocol

enum Recorder {
    /// Each line is the socket's own, with `at` in front: the milliseconds since the first one.
    static func record(_ invocation: Invocation) throws {
        let request = try Feeds.request("subscribe", invocation)
        let file = try invocation.outputFile()
        let reader = try Feeds.explainingChannels(request) { try EventReader(invocation, request, into: file) }
        var began: Deadline?
        // What came before a failure is kept too.
        defer { try? file.flush() }
        try reader.readAll { line in
            if began == nil {
                // A subscription that never starts leaves the file empty, and fit for another try.
                guard try line.parsed()["state"] != "pending" else { return }
                writeHeader(for: request, startedAt: Units.unixMilliseconds, to: file)
            }
            let now = Deadline.now
            let start = began ?? now
            began = start
            write(line, at: (now - start).milliseconds, to: file)
        }
        try file.flush()
        if began == nil { throw Failure(.failed, "the subscription never started. 'rtctl doctor' may say why.") }
    }

    static func writeHeader(for request: JSONObject, startedAt: Int, to file: Output) {
        var header: JSONObject = ["format": "rtproxy-recording", "version": 1, "startedAt": JSON(startedAt)]
        for key in ["server", "channel", "items", "fields"] { header[key] = request[key] }
        if request["channel"] == nil { header["mode"] = request["mode"] ?? "MERGE" }
        file.print(json: JSON.object(header).bytes[...])
    }

    static func write(_ line: SocketLine, at milliseconds: Int, to file: Output) {
        file.printData { text in
            text.put(#"{"at":"#)
            text.put(milliseconds)
            text.put(",")
            line.bytes.dropFirst().withUnsafeBufferPointer { text.put($0) }
        }
    }
}
