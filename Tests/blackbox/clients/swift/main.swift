// Uses `watch`, `get` and `register` on a real daemon, for test_examples.py.
import Glibc
import RTProxyClient

func say(_ words: String...) {
    print(words.joined(separator: " "))
    fflush(nil)
}

let client = ProxyClient()
for try await case .state(let server, .connected, _) in try await client.watch("jobs") {
    say("connected", server)
    break
}
for update in try await client.get("prices", items: ["a", "b"], fields: ["bid", "ask"]) {
    say(update.item, update["bid"] ?? "null", update["ask"] ?? "null")
}
do {
    _ = try await client.get("prices", items: ["bad1"], fields: ["bid"])
} catch let error as ClientError {
    say(error.code.rawValue)
}
let calls = try await client.register("jobs", function: "shout")
say("registered")
for try await case .call(let call) in calls {
    try await calls.respond(to: call, data: call.data.uppercased())
    break
}
