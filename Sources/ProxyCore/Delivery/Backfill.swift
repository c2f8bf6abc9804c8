import CoreSupport

/// Bytes that are made only when the app is about to read them, such as a snapshot larger than its buffer.
public final class Backfill {
    /// Why the rest cannot be made.
    public enum Cause { case memory, handOver }

    /// The next piece, or nil at the end. It must not send anything itself.
    let next: () -> [UInt8]?
    let isReply: Bool
    /// The memory that the source keeps alive meanwhile.
    private let charge: Charge?
    private var onCut: ((Cause) -> Flow?)?

    /// After `onCut` the source must hold next to nothing, and `next` gives only what tells the app of it.
    /// It returns the flow, if any, whose later events make no sense without the rest.
    public init(
        charge: Charge? = nil, isReply: Bool = false, next: @escaping () -> [UInt8]?, onCut: ((Cause) -> Flow?)? = nil
    ) {
        (self.charge, self.isReply, self.next, self.onCut) = (charge, isReply, next, onCut)
    }

    deinit { charge?.close() }

    func cutShort(because cause: Cause) -> Flow? {
        guard cause == .handOver || charge?.bytes ?? 0 > 0 else { return nil }
        defer { charge?.close() }
        return onCut.take()?(cause)
    }
}
