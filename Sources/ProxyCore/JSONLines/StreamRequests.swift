import CoreSupport
import Journal
import ProxyProtocol
import Sessions
import Subscriptions
import UpstreamAPI

/// The requests about the journal's streams and consumers.
struct StreamRequests {
    private static let sizeOfRequest = 500

    let journal: Journal
    let environment: Environment

    func subscribe(_ request: inout Request) throws(ProxyError) {
        let wish = try StreamRequest(reading: &request.arguments, now: environment.wallTime)
        try whenOpen(request) { app, answer throws(ProxyError) in
            try FeedRequests.checkRoom(for: app, limits: environment.limits)
            let reader = try journal.readers.subscribe(wish, for: app)
            answer(.last(["sub": JSON(reader.sub)], error: nil))
            reader.open()
        }
    }

    func acknowledge(_ request: inout Request) throws(ProxyError) {
        guard let number = try request.arguments.int("sub") else { throw request.arguments.missing("sub") }
        guard let cursor = try StreamRequest.cursor("cursor", in: &request.arguments) else {
            throw request.arguments.missing("cursor")
        }
        try request.arguments.finish()
        try whenOpen(request) { app, answer throws(ProxyError) in
            guard let reader = app.readers[number] as? StreamReader else {
                throw ProxyError(.unknownSub, "this connection has no subscription \(number) to a stream")
            }
            try reader.acknowledge(cursor, then: outcome(answer, for: app))
        }
    }

    func listStreams(_ request: inout Request) throws(ProxyError) {
        try request.arguments.finish()
        try whenOpen(request) { app, answer in answer(.last(JournalReport(of: journal, for: app).streams, error: nil)) }
    }

    func listConsumers(_ request: inout Request) throws(ProxyError) {
        let stream = try request.arguments.string("stream")
        try request.arguments.finish()
        try whenOpen(request) { app, answer throws(ProxyError) in
            answer(.last(try JournalReport(of: journal, for: app).consumers(of: stream), error: nil))
        }
    }

    func resetConsumer(_ request: inout Request) throws(ProxyError) {
        let (stream, name) = try Self.consumer(in: &request.arguments)
        let start = try StreamRequest.readStart(&request.arguments, now: environment.wallTime)
        try request.arguments.finish()
        guard start.since != nil || request.arguments.object["from"] != nil else {
            throw request.arguments.error("from", "or \"since\" is required: the place to which the consumer moves")
        }
        try whenOpen(request) { app, answer throws(ProxyError) in
            try journal.readers.reset(name, of: stream, to: start, for: app, then: outcome(answer, for: app))
        }
    }

    func removeConsumer(_ request: inout Request) throws(ProxyError) {
        let (stream, name) = try Self.consumer(in: &request.arguments)
        try request.arguments.finish()
        try whenOpen(request) { app, answer throws(ProxyError) in
            try journal.readers.remove(name, of: stream, for: app, then: outcome(answer, for: app))
        }
    }

    func purge(_ request: inout Request) throws(ProxyError) {
        let stream = try request.arguments.requiredString("stream")
        try request.arguments.finish()
        try whenOpen(request) { app, answer throws(ProxyError) in
            environment.log(.info, .actions, "\(app.label) asked to purge the stream \(stream.quoted)")
            try journal.readers.purge(stream, for: app, then: outcome(answer, for: app))
        }
    }

    private static func consumer(in keys: inout OptionReader) throws(ProxyError) -> (stream: String, name: String) {
        let stream = try keys.requiredString("stream")
        guard let name = try Consumer.name(in: &keys) else { throw keys.missing("consumer") }
        return (stream, name)
    }

    private func outcome(_ answer: @escaping (OperationAnswer) -> Void, for app: App) -> (ProxyError?) -> Void {
        { answer(.last([:], error: $0.map { journal.readers.wording(of: $0, for: app) })) }
    }

    /// Just after a start the journal is still being opened, for which an app should not have to ask again.
    private func whenOpen(
        _ request: Request, _ act: @escaping (App, @escaping (OperationAnswer) -> Void) throws(ProxyError) -> Void
    ) throws(ProxyError) {
        let (app, charge) = (request.app, Charge(Self.sizeOfRequest + request.size, to: request.app.account))
        if let refusal = app.account.overdraft { throw refusal }
        let answer = journal.openRequests.track(request.responder.awaitAnswers(charge: charge))
        journal.whenOpen { [isSubscribe = request.name == "subscribe"] in
            do throws(ProxyError) {
                if isSubscribe, app.queue.isClosed { throw ProxyError(.notConnected, "the connection has closed") }
                try act(app, answer)
            } catch {
                if error.code == .forbidden {
                    environment.log(.warning, .actions, "\(app.label) was refused: \(error.message)")
                }
                answer(.last([:], error: error))
            }
        }
    }
}
