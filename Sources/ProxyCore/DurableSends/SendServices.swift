import Apps
import Codecs
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// What all lanes share, and the steps that concern one send alone.
final class SendServices {
    struct Attempt {
        let server: Server
        let operation: Operation
        let prepared: PreparedOperation
    }

    /// Timers do not follow the wall clock when it is set, so they look at it this often.
    private static let longestTimer = Duration.seconds(300)

    let servers: ServerRegistry
    let apps: AppRegistry
    let store: SendStore
    let environment: Environment
    /// Nothing more may go out.
    var isStopping = false
    private(set) var unflushedCount = 0
    /// A send has left its lane, or an upstream has answered one.
    var onProgress: (DurableSend) -> Void = { _ in }

    init(servers: ServerRegistry, apps: AppRegistry, store: SendStore, environment: Environment) {
        (self.servers, self.apps, self.store, self.environment) = (servers, apps, store, environment)
    }

    /// The send's server, if the configuration still has it and its rules allow the send.
    func allowedServer(of send: DurableSend) throws(ProxyError) -> Server {
        let server = try server(of: send)
        guard server.access.allows(send.access, to: apps.identity(of: send.peer)) else {
            throw ProxyError(.forbidden, "the rules of \(server.name.quoted) no longer allow this send")
        }
        return server
    }

    /// Has the upstream read the stored request as one of `client`, and checks the access that it needs.
    func prepare(_ send: DurableSend, as client: ClientID) throws(ProxyError) -> Attempt {
        guard var arguments = (try? JSONReader.parse(send.request, maxDepth: JSONReader.deepestNesting))?.object else {
            throw ProxyError(.disk, "it was damaged on disk, and is not sent")
        }
        arguments["timeout"] = JSON(seconds: .milliseconds(max(send.timeLeft(at: environment.wallTime), 1)))
        var operation = Operation(
            id: OperationID(environment.nextNumber()), client: client, name: "send", arguments: OptionReader(arguments))
        operation.isDurable = true
        let prepared = try server(of: send).requests.prepare(operation)
        (send.access, send.durability) = (prepared.access, prepared.durability ?? Durability())
        return Attempt(server: try allowedServer(of: send), operation: operation, prepared: prepared)
    }

    /// Ends the send when its time is up, unless the upstream has it by then.
    func watchExpiry(of send: DurableSend) {
        send.expiry?.cancel()
        let wait = min(Duration(clampingMilliseconds: send.timeLeft(at: environment.wallTime)), Self.longestTimer)
        send.expiry = environment.chores.after(wait) { [self] in
            guard send.timeLeft(at: environment.wallTime) <= 0 else { return watchExpiry(of: send) }
            if send.isWaiting {
                expire(send)
            } else if send.onAccepted != nil {
                let late = ProxyError(.timeout, "it was not stored within its timeout, and will never be sent")
                store.onRefused(send, store.trouble ?? late)
            }
        }
    }

    func expire(_ send: DurableSend) {
        let cause = (send.setback ?? servers[send.server]?.status.error).map { " (\($0.message))" } ?? ""
        fail(send, ProxyError(.timeout, "it was not sent within its timeout\(cause), and never will be"))
    }

    /// After an attempt without an answer, nothing proves that the send did not arrive.
    func fail(_ send: DurableSend, _ cause: ProxyError, reply: JSONObject = [:]) {
        var error = cause
        if send.isInDoubt, cause.code != .outcomeUnknown {
            let message = "it was on its way to \(send.server.quoted) and no answer came; it may have arrived"
            error = ProxyError(.outcomeUnknown, message, upstream: cause.upstream)
        }
        finish(send, SendState(.failed, error: error, reply: reply))
    }

    func succeed(_ send: DurableSend, reply: JSONObject) {
        let outcome = SendState(.sent, reply: reply)
        guard reply["acknowledged"] == false else { return finish(send, outcome) }
        // Its bytes reach the socket only in the next turn, and the disk must not say `sent` before that.
        unflushedCount += 1
        environment.after(.microseconds(1)) { [self] in
            unflushedCount -= 1
            finish(send, outcome)
        }
    }

    private func finish(_ send: DurableSend, _ outcome: SendState) {
        send.stage = .finishing(outcome)
        send.expiry.take()?.cancel()
        store.save(send)
        onProgress(send)
    }

    /// Puts back a send that was marked as in flight, so that a crash leaves it queued.
    func requeue(_ send: DurableSend) {
        send.stage = .queued
        if !send.isInDoubt { send.attemptedAt = nil }
        store.save(send)
        watchExpiry(of: send)
        onProgress(send)
    }

    private func server(of send: DurableSend) throws(ProxyError) -> Server {
        guard let server = servers[send.server], server.settings.protocolName == send.protocolName else {
            throw Server.removal(of: send.server)
        }
        return server
    }
}
