/// A `sub` whose events are made no faster than its app reads them, such as one that reads the journal.
public protocol PacedReader: AnyObject {
    /// No more events will come, though its `sub` is still known.
    var isOver: Bool { get }
    /// The app may have room for more.
    func resume()
    /// It leaves `App.readers`.
    func end()
}
