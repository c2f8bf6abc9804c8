import Glibc

/// Runs the journal's jobs on a thread of its own.
///
/// The daemon's other modules count references without atomics, so the two threads never share an object: each job
/// and answer is a parcel that only the receiver holds, and its address goes through a pipe.
public final class DiskThread: DiskIO {
    public enum Failure: Error {
        case folderInUse
        case system(Int32)
    }

    private final class Parcel<Content> {
        let content: Content

        init(_ content: Content) { self.content = content }
    }

    private typealias Equipment = (folder: JournalFolder, jobs: Int32, answers: Int32)

    public let folder: String
    /// Call `deliverAnswer` when this is readable.
    public let descriptor: Int32
    private let jobs: Int32
    private var onAnswer: ((DiskAnswer) -> Void)?

    public init(folder: String, creating: Bool) throws(Failure) {
        var (jobs, answers): ([Int32], [Int32]) = ([-1, -1], [-1, -1])
        guard pipe(&jobs) == 0, pipe(&answers) == 0 else { throw .system(errno) }
        for end in jobs + answers { _ = fcntl(end, F_SETFD, FD_CLOEXEC) }
        (self.folder, self.jobs, descriptor) = (folder, jobs[1], answers[0])
        guard let equipment = Self.equip(folder, creating: creating, jobs: jobs[0], answers: answers[1]) else {
            for end in jobs + answers { close(end) }
            throw .folderInUse
        }
        var thread = pthread_t()
        let code = pthread_create(&thread, nil, { DiskThread.work($0) }, equipment)
        guard code == 0 else { throw .system(code) }
    }

    public func run(_ job: DiskJob, answer: @escaping (DiskAnswer) -> Void) {
        onAnswer = answer
        Self.send(Self.parcel(copying: job), to: jobs)
    }

    public func deliverAnswer() {
        if let answer: DiskAnswer = Self.receive(from: descriptor) { onAnswer.take()?(answer) }
    }

    private static func work(_ address: UnsafeMutableRawPointer?) -> UnsafeMutableRawPointer? {
        guard let equipment: Equipment = address.map(unpack) else { return nil }
        while let answer = answerNextJob(with: equipment) { send(answer, to: equipment.answers) }
        return nil
    }

    // These three are never inlined, so that the sender has released everything before the address is sent.

    @inline(never) private static func equip(_ path: String, creating: Bool, jobs: Int32, answers: Int32)
        -> UnsafeMutableRawPointer?
    {
        let folder = JournalFolder(path: String(decoding: Array(path.utf8), as: UTF8.self))
        return folder.claim(creating: creating) ? pack((folder, jobs, answers) as Equipment) : nil
    }

    @inline(never) private static func answerNextJob(with equipment: Equipment) -> UnsafeMutableRawPointer? {
        receive(from: equipment.jobs).map { pack(equipment.folder.run($0)) }
    }

    @inline(never) private static func parcel(copying job: DiskJob) -> UnsafeMutableRawPointer {
        let statements = job.statements.map { original in
            var statement = original
            statement.values = original.values.map { value in
                switch value {
                case .text(let text): .text(String(decoding: Array(text.utf8), as: UTF8.self))
                case .blob(let bytes): .blob(bytes.withUnsafeBufferPointer { Array($0) })
                case .null, .int: value
                }
            }
            return statement
        }
        return pack(DiskJob(job.kind, statements))
    }

    private static func pack<Content>(_ content: Content) -> UnsafeMutableRawPointer {
        Unmanaged.passRetained(Parcel(content)).toOpaque()
    }

    private static func unpack<Content>(_ address: UnsafeMutableRawPointer) -> Content {
        Unmanaged<Parcel<Content>>.fromOpaque(address).takeRetainedValue().content
    }

    /// The pipe holds one address at most, so this never waits.
    private static func send(_ address: UnsafeMutableRawPointer, to pipe: Int32) {
        withUnsafeBytes(of: address) { _ = write(pipe, $0.baseAddress, $0.count) }
    }

    private static func receive<Content>(from pipe: Int32) -> Content? {
        var address: UnsafeMutableRawPointer?
        while read(pipe, &address, MemoryLayout.size(ofValue: address)) < 0, errno == EINTR {}
        return address.map(unpack)
    }
}
