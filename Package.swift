// swift-tools-version: 6.2
import PackageDescription

// The daemon has one thread, so its release build needs neither atomic reference counts nor exclusivity checks.
// Without optimisation across modules, generic code such as `SendTracker` runs unspecialised, several times as slowly.
let releaseFlags = [
    "-Xfrontend", "-assume-single-threaded", "-enforce-exclusivity=unchecked", "-cross-module-optimization",
]

func named(_ names: [String]) -> [Target.Dependency] { names.map { .target(name: $0) } }

func daemonModule(_ name: String, in folder: String = "Sources", _ dependencies: [String]) -> Target {
    .target(
        name: name, dependencies: named(["ProxyProtocol"] + dependencies), path: "\(folder)/\(name)",
        swiftSettings: [.unsafeFlags(releaseFlags, .when(configuration: .release))])
}

// Each module may import only those that it names here, which all come before it. docs/architecture.md draws this.
let lowest = ["UpstreamAPI", "CoreSupport"]
let upToApps = lowest + ["Sharing", "Sessions", "Delivery", "Subscriptions", "Apps"]
let core = [
    ("UpstreamAPI", []),
    ("CoreSupport", ["UpstreamAPI"]),
    ("Sharing", lowest),
    ("Sessions", lowest + ["Sharing", "Codecs"]),
    ("Delivery", lowest),
    ("Subscriptions", lowest + ["Sharing", "Delivery"]),
    ("Apps", lowest + ["Sharing", "Sessions", "Delivery", "Subscriptions"]),
    ("Journal", upToApps + ["JournalStore", "Codecs", "CXXHash"]),
    ("DurableSends", upToApps + ["Journal", "JournalStore", "Codecs"]),
    ("JSONLines", upToApps + ["Journal", "DurableSends", "Codecs"]),
    ("FrontDoor", upToApps + ["JSONLines", "Codecs", "CWslay", "CStatusPage"]),
    ("Fleet", upToApps + ["JSONLines", "FrontDoor", "Codecs", "UpstreamSupport", "Relay"]),
    ("ProxyCore", upToApps + ["Journal", "JournalStore", "DurableSends", "JSONLines", "FrontDoor", "Fleet", "Codecs"]),
]
let wholeCore = core.map(\.0)

let upstreams = ["Lightstreamer", "Ably", "DataBridges", "Replay", "Relay"]
let upstreamBase = ["UpstreamAPI", "UpstreamSupport", "Codecs"]

let libraries: [Target] = [
    .systemLibrary(name: "CSystemd"),
    .systemLibrary(name: "CCurl"),
    .systemLibrary(name: "CWslay"),
    .systemLibrary(name: "CCrypto"),
    .systemLibrary(name: "CNcurses"),
    .systemLibrary(name: "CSQLite"),
    .systemLibrary(name: "CXXHash"),
    .target(name: "CShims", linkerSettings: [.linkedLibrary("curl"), .linkedLibrary("systemd")]),
    .target(name: "CSimdjson", linkerSettings: [.linkedLibrary("simdjson")]),
    .target(name: "CToml"),
    .target(name: "CHTTP", linkerSettings: [.linkedLibrary("microhttpd"), .linkedLibrary("gnutls")]),
    .target(name: "CStatusPage", exclude: ["page"]),
]

let modules: [Target] =
    [
        .target(name: "ProxyProtocol"),
        // It has a thread of its own, so it is built without `releaseFlags`.
        .target(name: "JournalStore", dependencies: ["CSQLite"]),
        .target(name: "TextFiles", dependencies: ["ProxyProtocol"]),
        daemonModule("Codecs", ["CSimdjson", "CCrypto"]),
        daemonModule("UpstreamSupport", in: "Sources/Upstreams", ["UpstreamAPI", "Codecs"]),
        daemonModule("Configuration", lowest + ["Sessions", "TextFiles", "CToml"]),
        daemonModule(
            "Runtime", wholeCore + ["JournalStore", "Codecs", "CSystemd", "CCurl", "CWslay", "CHTTP", "CShims"]),
        .target(name: "RTProxyClient", dependencies: ["ProxyProtocol"]),
        .executableTarget(
            name: "rtproxyd",
            dependencies: named(wholeCore + upstreams + ["Configuration", "Runtime", "CShims"]),
            // A static Swift runtime asks for all symbols to be exported, which only adds to resident memory.
            linkerSettings: [.unsafeFlags(["-Xlinker", "--no-export-dynamic"], .when(configuration: .release))]),
        .executableTarget(
            name: "rtctl", dependencies: ["ProxyProtocol", "RTProxyClient", "Codecs", "TextFiles", "CNcurses"]),
    ] + core.map { daemonModule($0, in: "Sources/ProxyCore", $1) }
    + upstreams.map { daemonModule($0, in: "Sources/Upstreams", upstreamBase) }

// The same code is libFuzzer's program under `make fuzz`, and otherwise a test that replays the kept inputs.
let fuzzed = named(upstreams + ["Runtime", "TestSupport"])
let fuzz: Target =
    Context.environment["RTPROXY_FUZZ"] == nil
    ? .testTarget(name: "FuzzTests", dependencies: fuzzed, path: "Tests/Fuzz", exclude: ["Entry.swift", "Inputs"])
    : .executableTarget(
        name: "fuzz", dependencies: fuzzed, path: "Tests/Fuzz",
        exclude: ["KeptInputTests.swift", "SavedStateTests.swift", "Inputs"])

let testTools: [Target] = [
    .target(name: "TestSupport", dependencies: named(upstreamBase), path: "Tests/TestSupport"),
    .executableTarget(
        name: "simulate", dependencies: named(wholeCore + upstreams + ["JournalStore"]), path: "Tests/Simulation"),
    .target(name: "CoreTestSupport", dependencies: named(wholeCore), path: "Tests/CoreTestSupport"),
    .executableTarget(name: "bench-client", dependencies: ["RTProxyClient"], path: "Benchmarks/clients/swift"),
    fuzz,
]

let tests: [Target] =
    (upstreams + ["ProxyProtocol", "Codecs", "UpstreamSupport", "Configuration", "Runtime"]).map {
        .testTarget(name: "\($0)Tests", dependencies: named([$0, "TestSupport"]))
    } + wholeCore.map { .testTarget(name: "\($0)Tests", dependencies: named([$0, "CoreTestSupport", "TestSupport"])) }
    + ["RTProxyClient", "rtctl"].map { .testTarget(name: "\($0)Tests", dependencies: named([$0])) }

let package = Package(
    name: "rtproxy",
    products: [
        .executable(name: "rtproxyd", targets: ["rtproxyd"]),
        .executable(name: "rtctl", targets: ["rtctl"]),
        .library(name: "RTProxyClient", targets: ["RTProxyClient"]),
    ],
    targets: libraries + modules + testTools + tests,
    cxxLanguageStandard: .cxx17
)
