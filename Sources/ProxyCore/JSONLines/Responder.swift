import CoreSupport
import ProxyProtocol
import Sessions
import Subscriptions

/// Where the answer to one request goes.
struct Responder {
    let app: App
    let id: JSON?

    func reply(_ members: JSONObject = [:], error: ProxyError? = nil) {
        app.queue.reply(self.members(members, error: error).line)
    }

    func fail(_ error: ProxyError) { reply(error: error) }

    /// For an answer that comes later. Until the last one, a connection that has sent all its requests stays open.
    func awaitAnswers(charge: Charge? = nil) -> (OperationAnswer) -> Void {
        app.openOperations += 1
        return { answer in
            switch answer {
            case .part(let members): return app.notify((head + ["more": true]).followed(by: members))
            case .last(let members, let error): reply(members, error: error)
            case .list(let list): LongReply.send(list, to: self)
            }
            app.openOperations -= 1
            charge?.close()
        }
    }

    func members(_ members: JSONObject, error: ProxyError?) -> JSONObject {
        (head + Self.outcome(error)).followed(by: members)
    }

    static func outcome(_ error: ProxyError?) -> JSONObject {
        error.map { ["ok": false, "error": $0.json] } ?? ["ok": true]
    }

    var head: JSONObject { id.map { ["id": $0] } ?? [:] }
}
