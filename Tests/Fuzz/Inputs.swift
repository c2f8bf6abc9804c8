import FoundationEssentials

extension FuzzTarget {
    /// The seeds, and every input that once failed.
    var inputs: [(name: String, bytes: [UInt8])] {
        let folder = URL(filePath: #filePath).deletingLastPathComponent().appending(path: "Inputs/\(rawValue)").path
        let names = (try? FileManager.default.contentsOfDirectory(atPath: folder)) ?? []
        return names.sorted().map { ($0, Array(FileManager.default.contents(atPath: "\(folder)/\($0)") ?? Data())) }
    }

    static var stateSeeds: [[UInt8]] {
        zip([FuzzTarget.tlcp, .ably, .socketio, .relay], Stage.Vendor.allCases).flatMap { target, vendor in
            target.inputs.filter { $0.name.hasPrefix("seed") }.map { savedState(after: $0.bytes, with: vendor) }
        }
    }
}
