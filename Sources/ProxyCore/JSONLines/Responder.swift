import CoreSupport
import ProxyProtocol
import Sessions
import Subscriptions

/// Where the answer to one request goes.
struct Responder {
    let app: App
    let id: JSON?

    /// The reply's own members win over any of the same name.
    func reply(_ members: JSONObject = [:], error: ProxyError? = nil) {
        var line = opening(error: error)
        for member in members.members {
            let key = ExactString(member.key)
            guard key != "ok", key != "id" || id == nil, key != "error" || error == nil else { continue }
            line.put(",")
            line.put(string: member.key)
            line.put(":")
            line.put(json: member.value)
        }
        line.put("}\n")
        send(line)
    }

    func send(_ line: borrowing JSONWriter) {
        let bytes = line.written
        app.queue.reply(bytes.span)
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

    /// The start of a reply, for members that each follow a comma.
    func opening(error: ProxyError? = nil) -> JSONWriter {
        var line = JSONWriter()
        line.put("{")
        if let id {
            line.put(#""id":"#)
            line.put(json: id)
            line.put(",")
        }
        Self.write(outcome: error, to: &line)
        return line
    }

    static func write(outcome error: ProxyError?, to line: inout JSONWriter) {
        guard let error else { return line.put(#""ok":true"#) }
        line.put(#""ok":false,"error":"#)
        line.put(json: error.json)
    }

    var head: JSONObject { id.map { ["id": $0] } ?? [:] }
}
