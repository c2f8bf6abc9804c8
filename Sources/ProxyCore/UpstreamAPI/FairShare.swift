/// The rule for every pool that the apps of one server share. Past its limit a tenth more is open to apps that hold
/// little, so that those which flood the pool do not lock the others out.
public enum FairShare {
    /// Whether `added` more fits into a pool that holds `total`, of which `own` is the asking app's.
    public static func admits(_ added: Int = 1, total: Int, own: @autoclosure () -> Int, limit: Int) -> Bool {
        let left = limit + max(limit / 10, 1) - total
        return total + added <= limit || (added <= left && own() + added <= max(left / 4, 1))
    }
}
