import ProxyProtocol

/// A list in a reply whose objects are made only as the app reads them.
public struct LongList {
    public let name: String
    /// The memory that the list keeps alive until it has been read.
    public let size: Int
    public let objects: AnyIterator<JSONObject>

    public init(_ name: String, size: Int, objects: some Sequence<JSONObject>) {
        (self.name, self.size, self.objects) = (name, size, AnyIterator(objects.makeIterator()))
    }
}
