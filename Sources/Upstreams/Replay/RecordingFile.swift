import Glibc
import ProxyProtocol

/// An open file, as long as it was when the configuration was read. It stays open, so renaming or deleting it
/// changes nothing until a reload. It is read rather than mapped, since a mapped file that shrinks kills its reader.
final class RecordingFile: Equatable {
    private static let sampleSize = 4096
    private static let readAhead = 1 << 20

    let path: String
    let size: Int
    /// The same for two paths of one file.
    let identity: [UInt]
    private let descriptor: Int32
    private let modified: [Int]
    /// The first and last bytes, which tell a file that was written anew from one that has only grown.
    private var sample: [UInt8] = []

    static func == (left: RecordingFile, right: RecordingFile) -> Bool {
        (left.path, left.identity, left.size, left.modified, left.sample)
            == (right.path, right.identity, right.size, right.modified, right.sample)
    }

    /// An error's message completes a sentence about the file.
    init(path: String) throws(ProxyError) {
        var facts = stat()
        guard stat(path, &facts) == 0 else {
            throw ProxyError(.badRequest, "does not exist, or is in a folder that the daemon may not enter")
        }
        guard facts.st_mode & S_IFMT == S_IFREG else { throw ProxyError(.badRequest, "is not a regular file") }
        let descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
        guard descriptor >= 0 else {
            throw errno == EACCES
                ? ProxyError(.badRequest, "cannot be read; let the daemon's user read it") : Self.fault
        }
        fstat(descriptor, &facts)
        (self.path, self.descriptor, size) = (path, descriptor, facts.st_size)
        (identity, modified) = ([facts.st_dev, facts.st_ino], Self.modification(in: facts))
        sample = try takeSample()
    }

    deinit { close(descriptor) }

    var isUTF16: Bool { sample.prefix(4).contains(0) }

    /// At least one byte, from an `offset` below `size`.
    func read(at offset: Int, upTo count: Int) throws(ProxyError) -> [UInt8] {
        // The kernel fetches what comes next meanwhile, so that the loop seldom waits for the disk.
        if offset % Self.readAhead < count {
            posix_fadvise(descriptor, offset, 2 * Self.readAhead, POSIX_FADV_WILLNEED)
        }
        let bytes = try bytes(at: offset, count: min(count, size - offset))
        var facts = stat()
        fstat(descriptor, &facts)
        let isUntouched = facts.st_size == size && Self.modification(in: facts) == modified
        guard !bytes.isEmpty, try isUntouched ? true : takeSample() == sample else {
            throw ProxyError(.badRequest, "has changed since the configuration was read")
        }
        return bytes
    }

    private func takeSample() throws(ProxyError) -> [UInt8] {
        let count = min(size, Self.sampleSize)
        return try bytes(at: 0, count: count) + bytes(at: size - count, count: count)
    }

    private func bytes(at offset: Int, count: Int) throws(ProxyError) -> [UInt8] {
        var result = 0
        let bytes = [UInt8](unsafeUninitializedCapacity: count) { buffer, filled in
            repeat { result = pread(descriptor, buffer.baseAddress, count, offset) } while result < 0 && errno == EINTR
            filled = max(result, 0)
        }
        guard result >= 0 else { throw Self.fault }
        return bytes
    }

    private static func modification(in facts: stat) -> [Int] { [facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec] }

    private static var fault: ProxyError {
        ProxyError(.badRequest, "cannot be read (\(String(cString: strerror(errno))))")
    }
}
