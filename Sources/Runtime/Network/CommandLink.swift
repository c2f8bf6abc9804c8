import CShims
import FoundationEssentials
import Glibc
import ProxyProtocol
import UpstreamAPI

/// Starts child processes and collects their exit statuses.
final class Children {
    private var waiting: [pid_t: (_ status: Int32) -> Void] = [:]
    private var exits: SignalWatch?

    init(loop: EventLoop) throws(SystemError) {
        exits = try SignalWatch(SIGCHLD, on: loop) { [unowned self] in reap() }
    }

    /// `onExit` gets a status as `waitpid` gives it.
    func start(
        _ command: Command, onExit: @escaping (_ status: Int32) -> Void
    ) throws(SystemError) -> (pid: pid_t, output: Int32) {
        let input = try MemoryFile(named: "input", holding: command.input)
        let ours = ["NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "JOURNAL_STREAM", "FDSTORE"]
        let environment = ProcessInfo.processInfo.environment.filter { !ours.contains(where: $0.key.hasPrefix) }
        let arguments = command.arguments.map { strdup($0) }
        let variables = environment.map { strdup("\($0.key)=\($0.value)") }
        defer { for text in arguments + variables { free(text) } }
        var child: (pid: pid_t, output: Int32) = (0, -1)
        let code = withExtendedLifetime(input) {
            rt_spawn(arguments + [nil], variables + [nil], input.descriptor, &child.pid, &child.output)
        }
        guard code == 0 else { throw SystemError(cannot: "run \(command.name)", code: code) }
        waiting[child.pid] = onExit
        return child
    }

    /// Ends a child that still runs, with whatever it has started.
    func kill(_ pid: pid_t) {
        if waiting[pid] != nil { Glibc.kill(-pid, SIGKILL) }
    }

    private func reap() {
        var status: Int32 = 0
        for pid in waiting.keys.sorted() where waitpid(pid, &status, WNOHANG) == pid {
            waiting.removeValue(forKey: pid)?(status)
        }
    }
}

/// One run of a command. Its error output is dropped, since it may hold secrets.
final class CommandLink: Link {
    private static let maxOutputSize = 1 << 20

    private let id: LinkID
    private unowned let links: Links
    private let name: String
    private var pid: pid_t = 0
    private var output: Int32?
    private var outputSize = 0
    private var timer: Timer?
    private var isOver = false

    init(_ id: LinkID, _ command: Command, links: Links) throws(LinkFailure) {
        self.id = id
        self.links = links
        name = command.name
        do {
            let child = try links.children.start(command) { [self] in exited(with: $0) }
            (pid, output) = child
            links.loop.watch(child.output, for: .readable) { [self] _ in readOutput() }
        } catch {
            throw LinkFailure(.command, error.description)
        }
        timer = Timer(on: links.loop) { [self] in
            fail("timed out after \(JSON(command.timeout.seconds)) s and was killed")
        }
        timer?.start(after: command.timeout)
    }

    func abandon() {
        isOver = true
        timer = nil
        closeOutput()
        links.children.kill(pid)
        links.forget(id)
    }

    private func readOutput() {
        while let output {
            let count = read(output, links.buffer.baseAddress, links.buffer.count)
            guard count > 0 else { return count < 0 && errno == EAGAIN ? () : closeOutput() }
            outputSize += count
            guard outputSize <= Self.maxOutputSize else { return fail("printed more than 1 MiB") }
            let piece = UnsafeRawBufferPointer(rebasing: links.buffer[..<count]).assumingMemoryBound(to: UInt8.self)
            links.listener?.link(id, received: piece.span, as: .binary)
        }
    }

    private func closeOutput() {
        guard let output else { return }
        links.loop.unwatch(output)
        close(output)
        self.output = nil
    }

    /// The exit is the end, even if an agent that the command left behind still holds the pipe.
    private func exited(with status: Int32) {
        readOutput()
        let (signal, exitCode) = (status & 0x7F, status >> 8 & 0xFF)
        guard signal == 0 else { return fail("was ended by signal \(signal)") }
        guard exitCode == 0 else {
            return fail("ended with exit status \(exitCode); run it by hand to see why", exitStatus: Int(exitCode))
        }
        end(.ended(closeCode: nil))
    }

    private func fail(_ problem: String, exitStatus: Int? = nil) {
        var failure = LinkFailure(.command, "\(name) \(problem)")
        failure.exitStatus = exitStatus
        end(.failed(failure))
    }

    private func end(_ event: LinkEvent) {
        guard !isOver else { return }
        abandon()
        links.listener?.link(id, reported: event)
    }
}

extension Command {
    /// The program alone; an operator may have put a secret among the arguments.
    fileprivate var name: String { String(arguments.first?.prefix { !$0.isWhitespace } ?? "").quoted }
}
