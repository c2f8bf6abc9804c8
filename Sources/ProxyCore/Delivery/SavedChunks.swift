import CoreSupport

/// The chunks of all queues in a hand-over, so that bytes which many apps have yet to read are saved once.
public final class SavedChunks {
    /// Each with the end of the last line in it that some app needs.
    private var chunks: [(chunk: Chunk, end: Int)] = []
    private var numbers: [ObjectIdentifier: Int] = [:]

    public init() {}

    public init(from reader: StateReader, ledger: MemoryLedger) throws(UnreadableState) {
        chunks = try reader.list { () throws(UnreadableState) in
            let (isPrivate, size) = (try reader.flag(), try reader.count())
            let chunk = Chunk(capacity: size, isPrivate: isPrivate, ledger: ledger)
            let isWhole = reader.fill(UnsafeMutableRawBufferPointer(start: chunk.bytes, count: size))
            try UnreadableState.check(isWhole, "a chunk is cut off")
            return (chunk, size)
        }
    }

    /// Call it after all queues have been saved.
    public func save(to writer: StateWriter) {
        writer.put(all: chunks) { chunk, end in
            writer.put(chunk.isPrivate)
            writer.put(end)
            writer.put(raw: UnsafeRawBufferPointer(start: chunk.bytes, count: end))
        }
    }

    func save(_ line: Line, to writer: StateWriter) {
        let number = numbers[ObjectIdentifier(line.chunk)] ?? chunks.count
        if number == chunks.count {
            numbers[ObjectIdentifier(line.chunk)] = number
            chunks.append((line.chunk, 0))
        }
        let offset = line.start - UnsafePointer(line.chunk.bytes)
        chunks[number].end = max(chunks[number].end, offset + line.count)
        writer.put(number)
        writer.put(offset)
        writer.put(line.count)
    }

    func line(from reader: StateReader) throws(UnreadableState) -> Line {
        let (number, offset, count) = (try reader.number(), try reader.number(), try reader.number())
        try UnreadableState.check(
            chunks.indices.contains(number) && offset >= 0 && count > 0 && count <= chunks[number].end - offset,
            "a line is not in its chunk")
        return Line(chunk: chunks[number].chunk, start: chunks[number].chunk.bytes + offset, count: count)
    }
}
