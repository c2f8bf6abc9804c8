import Codecs
import ProxyProtocol
import UpstreamAPI
import UpstreamSupport

/// Gets the token for one join in one session: signs it, or asks `tokenCommand` or `tokenUrl`.
final class Tokens {
    struct Answer {
        let destination: Destination
        let result: Result<String, Refusal>
    }

    private struct Question {
        let destination: Destination
        let mode: Membership.Mode
        let provider: DataBridgesSettings.TokenProvider
    }

    private struct Run {
        let question: Question
        let deadline: Instant
        let answer: PendingAnswer
    }

    /// A new session may need thousands of tokens, and each can be a process.
    private static let mostRuns = 8

    private let connection: Connection
    private var context: any UpstreamContext { connection.context }
    private var runs: [Run] = []
    private var waiting: [Destination: Question] = [:]
    /// May still name destinations whose question was cancelled.
    private var line = Deque<Destination>()

    init(connection: Connection) { self.connection = connection }

    var deadline: Instant? { runs.first?.deadline }

    /// Nil if the answer comes later.
    func fetch(for destination: Destination, _ mode: Membership.Mode) -> Answer? {
        if let secret = connection.login.appSecret {
            return Answer(destination: destination, result: .success(sign(destination, secret)))
        }
        guard let provider = connection.settings.tokenProvider else {
            return failure(destination, mode, "set \"appSecret\", \"tokenCommand\" or \"tokenUrl\" for this server")
        }
        waiting[destination] = Question(destination: destination, mode: mode, provider: provider)
        line.append(destination)
        startWaiting()
        return nil
    }

    func cancel(_ destination: Destination) {
        waiting[destination] = nil
        guard let index = runs.firstIndex(where: { $0.question.destination == destination }) else { return }
        context.close(runs.remove(at: index).answer.link)
        startWaiting()
    }

    func cancelAll() {
        for run in runs { context.close(run.answer.link) }
        (runs, waiting, line) = ([], [:], Deque())
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>) {
        runs.first { $0.answer.link == link }?.answer.received(bytes)
    }

    func link(_ link: LinkID, reported event: LinkEvent) -> Answer? {
        guard let index = runs.firstIndex(where: { $0.answer.link == link }),
            let outcome = runs[index].answer.reported(event)
        else { return nil }
        let question = runs.remove(at: index).question
        startWaiting()
        switch outcome {
        case .failed(let cause):
            let isPassing = cause.exitStatus != LoginGate.refusalExitStatus
            return failure(
                question.destination, question.mode, "its provider failed: \(cause.message)", isPassing: isPassing)
        case .rejected(let head):
            let cause = "tokenUrl answered with HTTP \(head.status)"
            return failure(question.destination, question.mode, cause, isPassing: head.isPassingFailure)
        case .answered(nil):
            return failure(question.destination, question.mode, "its provider must answer with one JSON object")
        case .answered(let answer?):
            guard (answer["statuscode"] ?? 0).int == 0 else {
                let reason = answer["error_message"]?.string ?? ""
                return failure(
                    question.destination, question.mode, "its provider refused: \(reason.quoted)", reason: reason)
            }
            guard let token = answer["accesskey"]?.string, !token.isEmpty else {
                return failure(question.destination, question.mode, "its provider's answer has no \"accesskey\"")
            }
            return Answer(destination: question.destination, result: .success(token))
        }
    }

    /// One run that has taken too long, if any.
    func nextOverdue() -> Answer? {
        guard let run = runs.first, run.deadline <= context.now else { return nil }
        context.close(runs.removeFirst().answer.link)
        startWaiting()
        let cause = "its provider did not answer within connectionTimeout"
        return failure(run.question.destination, run.question.mode, cause, isPassing: true)
    }

    private func sign(_ destination: Destination, _ secret: String) -> String {
        let settings = connection.settings
        let member: JSON = ["sysid": .string(settings.sysid ?? context.hostName), "sysinfo": settings.sysinfo]
        let claims: JSONObject = [
            "sid": JSON(connection.sessionID), "cname": .string(destination.name), "pub": true,
            "conn_info": destination.hasPresence ? member : [:],
        ]
        return JWT.signHS256(header: [:], claims: claims, secret: secret)
    }

    private func startWaiting() {
        let timeout = connection.settings.connectionTimeout
        while runs.count < Self.mostRuns, let destination = line.popFirst() {
            guard let question = waiting.removeValue(forKey: destination) else { continue }
            let action =
                switch question.mode {
                case .subscribe: question.destination.isSystem ? "system_channel.subscribe" : "channel.subscribe"
                case .connect: "channel.connect"
                case .rpc: "rpc.connect"
                }
            let body: JSON = [
                "name": .string(question.destination.name), "sessionid": JSON(connection.sessionID),
                "action": .string(action),
            ]
            let request: LinkRequest =
                switch question.provider {
                case .url(let url): .post(body, to: url)
                case .command(let arguments):
                    .command(Command(arguments: arguments, input: body.bytes + [0x0A], timeout: timeout))
                }
            let answer = PendingAnswer(request, context: context)
            runs.append(Run(question: question, deadline: context.now + timeout, answer: answer))
        }
    }

    private func failure(
        _ destination: Destination, _ mode: Membership.Mode, _ cause: String, reason: String = "",
        isPassing: Bool = false
    ) -> Answer {
        let code = mode == .rpc ? "ACCESS_DENIED" : "ACCESS_TOKEN"
        let error = VendorError("DBLIB_" + mode.errorSource, code, reason)
            .error(.refused, "no access token for \(destination.label): \(cause)")
        return Answer(destination: destination, result: .failure(Refusal(error: error, isPassing: isPassing)))
    }
}
