/// Something that an app keeps at the daemon under a grant: a function, a presence member or a watch.
/// While a request is open, and after one whose outcome is unknown, the app cannot tell whether it has it.
final class Holding {
    enum State { case absent, unknown, held }

    private final class Request {
        var isOpen = true
        /// Nil if it changed nothing.
        var result: State?
    }

    let name: String
    let need: Need
    private(set) var lastAskedAt = 0
    private var settled = State.absent
    /// In the order of asking, which is the order in which they take effect. Replies may come in another.
    private var requests: [Request] = []

    init(_ name: String, need: Need) {
        self.name = name
        self.need = need
    }

    var state: State { requests.isEmpty ? settled : .unknown }

    /// Call it for each request, and call the result with the state that its reply implies.
    func ask(at time: Int) -> (State?) -> Void {
        let request = Request()
        requests.append(request)
        lastAskedAt = time
        return { [self] result in
            (request.isOpen, request.result) = (false, result)
            while let first = requests.first, !first.isOpen {
                requests.removeFirst()
                if first.result != .unknown || settled != .held { settled = first.result ?? settled }
            }
        }
    }

    /// The daemon says that it has ended. Open requests may bring it back.
    func lose() {
        settled = .absent
        for request in requests where request.result != .absent { request.result = nil }
    }

}
