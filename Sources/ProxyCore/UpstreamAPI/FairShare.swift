/// The rule for every pool that the apps of one server share. Past its limit a tenth more is open to apps that hold
/// next to nothing, so that one which floods the pool does not lock the others out.
public enum FairShare {
    /// Whether `added` more fits into a pool that holds `total`, of which `own` is the asking app's.
    public static func admits(_ added: Int = 1, total: Int, own: @autoclosure () -> Int, limit: Int) -> Bool {
        total + added <= limit || (total + added <= limit + max(limit / 10, 1) && own() + added <= max(limit / 100, 1))
    }
}
