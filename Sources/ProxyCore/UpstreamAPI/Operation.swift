import ProxyProtocol

/// One of the values of `op` that an upstream takes.
public struct OperationKind: Sendable, ExpressibleByStringLiteral {
    public let name: String
    /// The answer if the request names no server and no upstream `owns` it; nil asks for the server's name.
    public let errorWithoutOwner: ProxyError?

    public init(_ name: String, errorWithoutOwner: ProxyError? = nil) {
        self.name = name
        self.errorWithoutOwner = errorWithoutOwner
    }

    public init(stringLiteral name: String) { self.init(name) }
}

/// A request that the core passes to an upstream unread, such as `send`.
public struct Operation {
    public let id: OperationID
    public let client: ClientID
    public let name: String
    /// The request, with `id`, `op` and `server` already read. Call `finish` on a copy before acting.
    public let arguments: OptionReader
    /// The core keeps this send on disk and tries it again. Until it is written, it may fail as `not_connected` for any
    /// cause that time cures. Not even a copy may be written after its `timeout`.
    public var isDurable = false

    public init(id: OperationID, client: ClientID, name: String, arguments: OptionReader) {
        self.id = id
        self.client = client
        self.name = name
        self.arguments = arguments
    }
}

/// What the core needs to know of a send in order to keep it on disk.
public struct Durability {
    /// Arguments to store with the request, so that each attempt is the same message. They hold no secret.
    public let fixedArguments: JSONObject
    /// For how long after the first attempt the server drops a repeat, if it does.
    public let repeatWindow: Duration?
    /// If a send can fail as not sent while a later one goes out, they must differ in this.
    public let route: String?

    public init(fixedArguments: JSONObject = [:], repeatWindow: Duration? = nil, route: String? = nil) {
        (self.fixedArguments, self.repeatWindow, self.route) = (fixedArguments, repeatWindow, route)
    }
}

/// An operation that its upstream has read: all that the core needs to know of it, and the way to run it.
public struct PreparedOperation {
    /// `isServerWaking` says that an on-demand server is making its first attempt to connect. Whoever woke it expects
    /// a send to wait for that, unless the request says otherwise.
    public typealias Run = (_ isServerWaking: Bool) throws(ProxyError) -> Void

    /// What it does to the app's holdings.
    public enum Effect {
        /// It makes a `Holding`, so the user needs a free place under the rules' `maxSubscriptions`.
        case takesPlace
        /// It gives something up, so it is allowed however much the app holds.
        case releases
    }

    public let access: AccessNeed
    public let effect: Effect?
    /// The memory of what it keeps as parsed JSON while it waits, besides the size of its request.
    public var parsedSize = 0
    /// For a send that `isDurable`.
    public var durability: Durability?
    /// Whether it counts toward `maxWaitingSends` and `maxWaitingSendSize`.
    public let isSend: Bool
    /// Whether an on-demand server connects for it.
    public let wakesServer: Bool
    private let body: Run
    private var lastStep: (() -> Void)?

    public init(
        _ access: AccessNeed, isSend: Bool = false, wakesServer: Bool = true, effect: Effect? = nil, run: @escaping Run
    ) {
        self.access = access
        self.effect = effect
        self.isSend = isSend
        self.wakesServer = wakesServer
        body = run
    }

    /// Answers exactly once, by throwing or through `UpstreamEvent.reply`, even if the app has left by then.
    public func run(_ isServerWaking: Bool) throws(ProxyError) {
        defer { lastStep?() }
        try body(isServerWaking)
    }

    /// The same operation, with `step` after it has run or failed.
    public func followed(by step: @escaping () -> Void) -> PreparedOperation {
        var extended = self
        extended.lastStep =
            lastStep.map { earlier in
                {
                    earlier()
                    step()
                }
            } ?? step
        return extended
    }
}
