import Codecs
import ProxyProtocol
import UpstreamAPI

/// A piece of work made of requests, one after another. Once it is cancelled, none of its completions runs.
final class Call {
    private(set) var isCancelled = false
    /// Stops the request that is under way or waiting.
    var abort: (() -> Void)?

    func cancel() {
        isCancelled = true
        abort.take()?()
    }
}

/// Makes HTTP requests, each with a time limit and a size limit.
final class Fetcher {
    struct Response {
        var head: HTTPResponseHead
        var body: [UInt8] = []

        var isSuccess: Bool { (200..<300).contains(head.status) }
        var json: JSON? { try? JSONReader.parse(body, maxDepth: Frame.maxDepth, replacingLoneSurrogates: true) }
    }

    typealias Completion = (Result<Response, LinkFailure>) -> Void

    private struct Job {
        var response = Response(head: HTTPResponseHead(status: 0))
        let deadline: Instant
        let limit: Int
        let completion: Completion
    }

    private let context: any UpstreamContext
    private var jobs: [LinkID: Job] = [:]

    init(context: any UpstreamContext) { self.context = context }

    var deadline: Instant? { jobs.values.lazy.map(\.deadline).min() }

    func fetch(_ request: HTTPRequest, for call: Call, timeout: Duration, limit: Int, then: @escaping Completion) {
        guard !call.isCancelled else { return }
        let link = context.open(.http(request))
        call.abort = { [weak self] in
            if self?.jobs.removeValue(forKey: link) != nil { self?.context.close(link) }
        }
        jobs[link] = Job(deadline: context.now + timeout, limit: limit, completion: then)
    }

    func link(_ link: LinkID, reported event: LinkEvent) {
        switch event {
        case .opened(let head): jobs[link]?.response.head = head
        case .failed(let failure): jobs.removeValue(forKey: link)?.completion(.failure(failure))
        case .ended: if let job = jobs.removeValue(forKey: link) { job.completion(.success(job.response)) }
        }
    }

    func link(_ link: LinkID, received bytes: Span<UInt8>) {
        guard let limit = jobs[link]?.limit, let held = jobs[link]?.response.body.count else { return }
        guard held + bytes.count <= limit else {
            return abandon(link, LinkFailure(.tooLarge, "the answer is larger than \(limit) bytes"))
        }
        bytes.withUnsafeBufferPointer { jobs[link]?.response.body += $0 }
    }

    func wake() {
        for link in jobs.filter({ $0.value.deadline <= context.now }).keys.sorted() {
            abandon(link, LinkFailure(.connect, "no answer came in time"))
        }
    }

    private func abandon(_ link: LinkID, _ failure: LinkFailure) {
        guard let job = jobs.removeValue(forKey: link) else { return }
        context.close(link)
        job.completion(.failure(failure))
    }
}

extension HTTPResponseHead {
    /// Whether another host might do better.
    var callsForFallback: Bool {
        (500...504).contains(status) || (status >= 400 && values(of: "Server").contains("CloudFront"))
    }
}
