import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// One HTTP request with its whole answer, which comes exactly once unless it is cancelled.
final class HTTPExchange: LinkUser {
    typealias Answer = Result<(status: Int, body: [UInt8]), LinkFailure>

    private let services: FleetServices
    private let limit: Int
    private var completion: ((Answer) -> Void)?
    private var link: LinkID?
    private var timer: Timer?
    private var status = 0
    private var body: [UInt8] = []

    init(
        _ request: HTTPRequest, network: NetworkSettings, within patience: Duration, limit: Int,
        services: FleetServices,
        then completion: @escaping (Answer) -> Void
    ) {
        (self.services, self.limit, self.completion) = (services, limit, completion)
        link = services.open(.http(request), network: network, for: self)
        timer = services.environment.after(patience) { [self] in
            finish(.failure(LinkFailure(.connect, "no answer came")))
        }
    }

    func cancel() {
        completion = nil
        timer.take()?.cancel()
        services.close(link.take())
    }

    func link(_: LinkID, reported event: LinkEvent) {
        if case .opened(let head) = event {
            status = head.status
            return
        }
        link = nil
        if case .failed(let failure) = event { finish(.failure(failure)) } else { finish(.success((status, body))) }
    }

    func link(_: LinkID, received bytes: Span<UInt8>, as _: PayloadKind) {
        guard bytes.count <= limit - body.count else {
            return finish(.failure(LinkFailure(.tooLarge, "the answer is too large")))
        }
        bytes.withUnsafeBufferPointer { body += $0 }
    }

    private func finish(_ answer: Answer) {
        let completion = completion
        cancel()
        completion?(answer)
    }
}
