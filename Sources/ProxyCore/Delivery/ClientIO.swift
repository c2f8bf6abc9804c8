import UpstreamAPI

/// The apps' sockets, real or simulated. No method calls back into the daemon.
public protocol ClientIO: AnyObject {
    /// Writes without blocking. Returns how many bytes were taken (0 if the socket is full), or nil if the app is gone.
    func write(_ pieces: UnsafeBufferPointer<OutputPiece>, to client: ClientID) -> Int?
    /// Called only on a change. A new client is read and not watched for writing. A hang-up is reported regardless.
    func watch(_ client: ClientID, reading: Bool, writing: Bool)
    func close(_ client: ClientID)
    /// Whether the machine at the other end has stopped answering. One that only does not read still answers.
    func hasVanished(_ client: ClientID) -> Bool
}

extension ClientIO {
    public func hasVanished(_ client: ClientID) -> Bool { false }
}

/// Laid out as an `iovec`, so that a list of them (1,024 at most) goes to the kernel as it is.
public struct OutputPiece {
    public var start: UnsafePointer<UInt8>
    public var count: Int

    @inlinable public init(start: UnsafePointer<UInt8>, count: Int) { (self.start, self.count) = (start, count) }
}

/// Tells where the events in some bytes end, so that none is dropped in part.
public protocol EventFraming: AnyObject {
    func endsWithWholeEvent(_ bytes: UnsafeBufferPointer<UInt8>) -> Bool
    /// The length of the rest of the event that `bytes` begin within.
    func lengthOfFirstEvent(in bytes: UnsafeBufferPointer<UInt8>) -> Int
    func countEvents(in bytes: UnsafeBufferPointer<UInt8>) -> Int
}
