import ProxyProtocol

/// Where the answer to one request goes.
struct Responder {
    let client: Client
    let id: JSON?

    func reply(_ members: JSONObject = [:], error: ProxyError? = nil) {
        client.reply(self.members(members, error: error))
    }

    func fail(_ error: ProxyError) { reply(error: error) }

    func part(_ members: JSONObject) { client.notify((head + ["more": true]).followed(by: members).line) }

    func members(_ members: JSONObject, error: ProxyError?) -> JSONObject {
        var reply = head + ["ok": .bool(error == nil)]
        reply["error"] = error?.json
        return reply.followed(by: members)
    }

    private var head: JSONObject { id.map { ["id": $0] } ?? [:] }
}

extension JSON {
    /// The value, if it can be a request's `id`.
    public var requestID: JSON? { if case .number = self { self } else { string.map(JSON.string) } }
}
