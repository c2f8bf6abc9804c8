import Glibc
import ProxyProtocol
import Runtime

enum ExitStatus: Int32 {
    case success = 0
    case failure = 1
    case badUsage = 2
    case badConfiguration = 78
}

func check(_ arguments: Arguments) -> ExitStatus {
    do {
        let settings = try FileSettings(arguments).load().settings
        let count = settings.servers.count
        print("\(Log.escaped(arguments.configuration)) is valid: \(count) server\(count == 1 ? "" : "s")")
        for finding in settings.warnings + settings.sessionLimitFindings { print(Log.escaped(finding)) }
        if let lack = FileSettings.lackOfFolder(in: settings) { print(lack.message) }
        return .success
    } catch {
        complain(Log.escaped(error.message))
        return .badConfiguration
    }
}

func serve(_ arguments: Arguments) -> ExitStatus {
    do {
        try Service.run(with: FileSettings(arguments))
        return .success
    } catch {
        switch error {
        case .configuration(let fault):
            complain(Log.escaped(fault.message))
            return .badConfiguration
        case .system(let fault):
            complain("rtproxyd: " + Log.escaped(fault.description))
            return .failure
        }
    }
}

func run() -> ExitStatus {
    guard let arguments = Arguments() else {
        complain("Try `rtproxyd --help`.")
        return .badUsage
    }
    switch arguments.task {
    case .help: print(Arguments.usage)
    case .version: print("rtproxyd \(Product.version)")
    case .check: return check(arguments)
    case .serve: return serve(arguments)
    }
    return .success
}

let status = run()
fflush(nil)
// `exit` would unload OpenSSL and the resolver under a DNS lookup that is still running in libcurl's thread.
_exit(status.rawValue)
