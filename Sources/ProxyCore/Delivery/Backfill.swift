/// Events that are made only when the app is about to read them, such as a snapshot larger than its buffer.
public final class Backfill {
    /// The memory that the events' source holds meanwhile.
    let weight: Int
    /// The next event, or nil at the end. It must not send anything itself.
    let next: () -> [UInt8]?

    public init(weight: Int = 0, next: @escaping () -> [UInt8]?) {
        self.weight = weight
        self.next = next
    }
}
