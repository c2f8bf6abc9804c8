/// A snapshot or the like, whose lines are made as the app reads them.
protocol PastEvents: AnyObject {
    /// Nil at the end.
    func next() -> [UInt8]?
    /// Lets go of the events that are left, and returns how many they were.
    func abandon() -> Int
}
