import Ably
import CoreSupport
import Runtime

@testable import Lightstreamer
@testable import ProxyCore

/// One parser under test. Its seeds and findings are in the folder of the same name under Inputs.
enum FuzzTarget: String, CaseIterable {
    case requests, http, tlcp, ably, socketio, relay, state, upgrade, textdiff, jsonpatch, vcdiff

    private static let outputLimit = 1 << 20

    /// What each vendor's server says before it takes requests.
    private static func greeting(_ vendor: Stage.Vendor) -> String {
        switch vendor {
        case .lightstreamer: "TWSOK\nTCONOK,S1,50000,5000,*"
        case .ably: #"T{"action":4,"connectionId":"C","connectionDetails":{"connectionKey":"K","clientId":"*"}}"#
        case .dataBridges:
            """
            H{"secured":true,"wsip":"server.test","wsport":"443","sessionkey":"k"}
            T0{"sid":"e","upgrades":[],"pingInterval":25000,"pingTimeout":20000}
            T40{"sid":"n"}
            T451-["db",0,"connection:success",null,null,{"_placeholder":true,"num":0}]
            Bsession
            W
            """
        case .relay: #"T{"id":2,"ok":true,"servers":[{"protocol":"ably","state":"connected"}]}"#
        }
    }

    /// Returns the stage, for targets that have one.
    @discardableResult func run(_ input: [UInt8]) -> Stage? {
        // The pure parsers take two arguments, either side of the first newline.
        let cut = input.firstIndex(of: 0x0A) ?? input.count
        let (first, second) = (Array(input[..<cut]), Array(input.dropFirst(cut + 1)))
        let vendor = Stage.Vendor(selectedBy: input.first ?? 0)
        switch self {
        case .tlcp: return Self.perform(input, with: .lightstreamer)
        case .ably: return Self.perform(input, with: .ably)
        case .socketio: return Self.perform(input, with: .dataBridges)
        case .relay: return Self.perform(input, with: .relay)
        case .requests:
            let requests = second.split(separator: 0x0A).flatMap { [UInt8(ascii: "A")] + $0 + [0x0A] }
            return Self.perform("\(Self.greeting(vendor))\n".utf8 + requests + "W\nR".utf8, with: vendor)
        case .http: return Self.perform("\(Self.greeting(.lightstreamer))\n".utf8 + input, with: .lightstreamer)
        case .state: return Self.resume(from: second, with: vendor)
        case .upgrade:
            var reply = UpgradeReply(key: "dGhlIHNhbXBsZSBub25jZQ==")
            let half = input.count / 2
            if reply.consume(Array(input[..<half])) == .incomplete { _ = reply.consume(Array(input[half...])) }
        case .textdiff:
            let previous = Array(String(decoding: first, as: UTF8.self).utf8)
            let result = try? TextDiff.apply(second, to: previous)
            precondition(result?.count ?? 0 <= previous.count + 3 * second.count, "a diff outgrew its parts")
        case .jsonpatch:
            let result = try? JSONPatch.apply(second, to: first, limit: Self.outputLimit)
            precondition(result?.count ?? 0 <= 2 * Self.outputLimit, "a patch passed its limit")
        case .vcdiff:
            let result = try? VCDIFF.apply(second, to: first, limit: Self.outputLimit)
            precondition(result?.count ?? 0 <= Self.outputLimit, "a delta passed its limit")
        }
        return nil
    }

    /// An input for `state`: what a daemon saves at the end of a script. Its digest is not checked, or no mutation would pass.
    static func savedState(after script: [UInt8], with vendor: Stage.Vendor) -> [UInt8] {
        let stage = Stage(vendor)
        stage.begin()
        stage.play(script)
        let content = stage.handOver().state
        return [UInt8(ascii: "0") + UInt8(Stage.Vendor.allCases.firstIndex(of: vendor) ?? 0), 0x0A] + content
    }

    private static func perform(_ script: [UInt8], with vendor: Stage.Vendor) -> Stage {
        let stage = Stage(vendor)
        stage.begin()
        stage.play(script)
        stage.finish()
        return stage
    }

    private static func resume(from content: [UInt8], with vendor: Stage.Vendor) -> Stage? {
        let reader = StateReader(content)
        guard let state = try? StateFile.state(from: StateFile.json(in: reader).bytes) else { return nil }
        let stage = Stage(vendor)
        stage.checksLines = false
        guard (try? stage.daemon.takeOver(state, from: reader, clients: [Stage.app])) != nil else { return nil }
        stage.daemon.start()
        stage.play("\(greeting(vendor))\nTPROG,0\nTU,1,1,a|b\nA{\"op\":\"subscriptions\"}\nWWWW\nX\nWWWW".utf8)
        stage.finish()
        return stage
    }
}
