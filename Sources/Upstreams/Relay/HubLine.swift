import ProxyProtocol
import UpstreamAPI

/// Carries the bytes of the socket protocol between a relay and its hub, and connects again by itself.
public protocol HubLine: AnyObject {
    var listener: (any HubLineListener)? { get set }
    /// Keeps trying until `close`. While waiting to retry, tries at once.
    func connect()
    /// Reports nothing more.
    func close()
    /// Gives up the present connection, reports `closed`, and makes another.
    func drop(because error: ProxyError)
    /// Only between `opened` and `closed`.
    func send(_ line: [UInt8])

    /// What apps are told when the hub falls silent.
    var silence: ProxyError { get }
    var deadline: Instant? { get }
    func wake()
    func link(_ link: LinkID, reported event: LinkEvent)
    func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind)
    func networkChanged()

    /// As those of `NetworkUpstream`.
    func prepareHandOver()
    var isReadyForHandOver: Bool { get }
    /// Nil if the connection ends with this process.
    func handOver() -> [UInt8]?
    /// Leaves the line `interrupted`.
    func takeOver(_ saved: [UInt8]) throws
}

extension HubLine {
    public func prepareHandOver() {}
    public var isReadyForHandOver: Bool { true }
    public func handOver() -> [UInt8]? { nil }
    public func takeOver(_ saved: [UInt8]) throws { throw ProxyError(.unsupported, "this line cannot be resumed") }
}

public protocol HubLineListener: AnyObject {
    func line(reported event: HubLineEvent)
    func line(received bytes: Span<UInt8>)
}

public enum HubLineEvent {
    /// A new connection, on which the hub knows nothing of the relay.
    case opened
    /// Nothing moves for now, but no byte is lost if `resumed` follows. It has a cause unless it was planned.
    case interrupted(ProxyError?)
    case resumed
    /// There is no connection, for that reason. It may be repeated.
    case closed(UpstreamStatus)
    /// Comes before `closed` if the hub has sent more at once than the line takes, as it would again from a cursor.
    case overflowed
}
