import Glibc
import ProxyProtocol

@main
enum Main {
    static func main() {
        signal(SIGPIPE, SIG_IGN)
        let output = Output()
        var printsJSON = false
        do {
            let invocation = try Invocation(arguments: CommandLine.unsafeArgv, count: CommandLine.argc, output: output)
            printsJSON = invocation.format == .json
            try run(invocation)
            try output.flush()
        } catch is Output.Closed {
            return
        } catch {
            let failure = Failure(error)
            failure.report(to: output, asJSON: printsJSON)
            exit(failure.status.rawValue)
        }
    }

    private static func run(_ invocation: Invocation) throws {
        if invocation.has(.version) { return invocation.output.print("rtctl \(Product.version)") }
        if invocation.has(.help) { return invocation.output.print(invocation.command.map(Help.page) ?? Help.overview) }
        guard let command = invocation.command else {
            let errors = Output(descriptor: STDERR_FILENO)
            errors.print(Help.overview + "\n")
            try errors.flush()
            throw Failure.usage("name a command.")
        }
        try invocation.check(for: command)
        try command.run(invocation)
    }
}
