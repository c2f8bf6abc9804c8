import Codecs
import CoreSupport

/// The bytes of a hand-over: a line with the version, the bulk as bytes, the JSON that points into them, the digest of
/// that JSON, and where it starts.
enum StateFile {
    /// A new version makes one upgrade close every connection, so add optional fields to the JSON instead.
    private static let header = Array("rtproxy state 3\n".utf8)
    private static let digestSize = 20
    private static let positionSize = MemoryLayout<Int64>.size

    /// `save` puts the bulk, and returns the rest.
    static func write(to sink: @escaping StateWriter.Sink, save: (StateWriter) -> some Encodable) {
        let writer = StateWriter(to: sink)
        _ = writer.store(header)
        let json = Saving.bytes(of: save(writer))
        let start = Int64(writer.store(json).lowerBound)
        _ = writer.store(Digest.sha1(json) + withUnsafeBytes(of: start.littleEndian, Array.init))
        writer.flush()
    }

    static func state(in reader: StateReader) throws(UnreadableState) -> HandOver.State {
        let (json, isIntact) = try json(in: reader)
        try UnreadableState.check(isIntact, "it is damaged")
        return try state(from: json)
    }

    static func json(in reader: StateReader) throws(UnreadableState) -> (bytes: [UInt8], isIntact: Bool) {
        try UnreadableState.check(reader.load(0..<header.count) == header, "it is of another version")
        let end = reader.size - digestSize - positionSize
        let trailer = try reader.load(end..<reader.size)
        let start = trailer.suffix(positionSize).reversed().reduce(0) { $0 << 8 | Int($1) }
        try UnreadableState.check(start <= end, "it is cut off")
        let json = try reader.load(start..<end)
        return (json, trailer.starts(with: Digest.sha1(json)))
    }

    static func state(from json: [UInt8]) throws(UnreadableState) -> HandOver.State {
        guard let state = try? Saving.load(HandOver.State.self, from: json) else {
            throw UnreadableState("its layout is not this version's")
        }
        return state
    }
}
