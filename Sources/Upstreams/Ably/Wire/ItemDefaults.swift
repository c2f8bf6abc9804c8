import Codecs
import ProxyProtocol

/// What a frame's messages and presence messages inherit from it. It is valid while the frame is being read.
struct ItemDefaults {
    private(set) var connectionID: JSONNode?
    private(set) var timestamp: Int?
    private var frameID: JSONNode?

    /// Returns whether items inherit this member of the frame.
    @inline(__always) mutating func take(_ key: JSONNode.Key, _ value: JSONNode) -> Bool {
        // A long value is ignored, since it would be copied into every item.
        var shortText: JSONNode? { value.utf8?.count ?? .max <= 256 ? value : nil }
        switch key {
        case "id": frameID = shortText
        case "connectionId": connectionID = shortText
        case "timestamp": timestamp = value.int
        default: return false
        }
        return true
    }

    func id(at index: Int) -> String? {
        guard let frameID = frameID?.utf8 else { return nil }
        var id = JSONWriter()
        id.put(frameID)
        id.put(":")
        id.put(index)
        return id.text
    }

    func fill(_ item: JSONObject?, at index: Int) -> JSONObject? {
        guard var item else { return nil }
        if item["id"] == nil { item["id"] = id(at: index).map(JSON.string) }
        if item["connectionId"] == nil { item["connectionId"] = connectionID?.json }
        if item["timestamp"] == nil { item["timestamp"] = timestamp.map { JSON($0) } }
        return item
    }
}
