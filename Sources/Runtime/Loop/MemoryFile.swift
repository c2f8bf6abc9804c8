import CShims
import Glibc

/// A file that has no name and never reaches a disk, to pass bytes to another process.
final class MemoryFile {
    let descriptor: Int32

    init(adopting descriptor: Int32) { self.descriptor = descriptor }

    convenience init(named name: String, holding bytes: [UInt8] = []) throws(SystemError) {
        let descriptor = rt_memory_file(name)
        guard descriptor >= 0 else { throw SystemError(cannot: "create a file in memory") }
        self.init(adopting: descriptor)
        try replace(with: bytes)
    }

    deinit { close(descriptor) }

    func replace(with bytes: [UInt8]) throws(SystemError) {
        guard pwrite(descriptor, bytes, bytes.count, 0) == bytes.count, ftruncate(descriptor, bytes.count) == 0 else {
            throw SystemError(cannot: "write a file in memory")
        }
    }

    /// Writes at the end of what `append` has written so far. Returns whether all of it went.
    func append(_ bytes: UnsafeRawBufferPointer) -> Bool {
        write(descriptor, bytes.baseAddress, bytes.count) == bytes.count
    }

    var size: Int {
        var status = stat()
        return fstat(descriptor, &status) == 0 ? status.st_size : 0
    }

    /// Returns whether the file had enough to fill `target`.
    func read(at position: Int, into target: UnsafeMutableRawBufferPointer) -> Bool {
        pread(descriptor, target.baseAddress, target.count, position) == target.count
    }

    /// Empty if it cannot be read.
    var content: [UInt8] {
        var bytes = [UInt8](repeating: 0, count: size)
        return bytes.withUnsafeMutableBytes { read(at: 0, into: $0) } ? bytes : []
    }
}
