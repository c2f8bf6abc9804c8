// `bench-client COUNT` looks at the field `last` of COUNT updates, and prints the final one.
// It reads on the main actor, where a hop to another thread costs most.
import RTProxyClient

var remaining = CommandLine.arguments.last.flatMap { Int($0) } ?? 1
var last: String?
for try await case .update(let update) in try await ProxyClient().subscribe(
    "prices", items: ["item0"], fields: ["last"])
{
    last = update["last"]
    remaining -= 1
    if remaining == 0 { break }
}
print(last ?? "")
