import CoreSupport
import ProxyProtocol
import UpstreamAPI

/// One durable send, from its request until its outcome is on disk.
final class DurableSend {
    /// A stage that waits for the disk ends when the store has saved it.
    enum Stage {
        /// Being stored, as a row that no later process would send. A write that fails may reach the disk all the
        /// same, so this is what lets a bad disk be answered with an error.
        case offered
        /// That row is being made to count.
        case confirming
        case queued
        /// Being marked on disk as in flight.
        case marking
        case marked
        /// The upstream has it.
        case sending(OperationID)
        /// Its outcome is being stored.
        case finishing(SendState)
        case gone
    }

    /// The connection that asked. Client numbers last for as long as the epoch does, also through a hand-over.
    struct Origin {
        let epoch: String
        let client: ClientID
    }

    let id: SendID
    let server: String
    let protocolName: String
    let peer: Peer
    let origin: Origin
    /// Unix milliseconds.
    let deadline: Int
    /// The upstream's arguments as JSON, without `timeout`.
    var request: [UInt8]
    var stage: Stage
    var access = AccessNeed.administrator
    var durability = Durability()
    /// When the first attempt began that may have reached the server, in Unix milliseconds.
    var attemptedAt: Int?
    /// An attempt has ended without an answer.
    var isInDoubt = false
    /// Why the last attempt has failed.
    var setback: ProxyError?
    var expiry: Timer?
    /// Gets nil once the send is accepted, or why it is not.
    var onAccepted: ((ProxyError?) -> Void)?

    init(
        id: SendID, server: String, protocolName: String, peer: Peer, origin: Origin, deadline: Int, request: [UInt8],
        stage: Stage
    ) {
        (self.id, self.server, self.protocolName, self.peer) = (id, server, protocolName, peer)
        (self.origin, self.deadline, self.request, self.stage) = (origin, deadline, request, stage)
    }

    /// Whether it can still be kept from going out.
    var isWaiting: Bool {
        switch stage {
        case .queued, .marking, .marked: true
        case .offered, .confirming, .sending, .finishing, .gone: false
        }
    }

    var isOver: Bool {
        switch stage {
        case .finishing, .gone: true
        case .offered, .confirming, .queued, .marking, .marked, .sending: false
        }
    }

    var isQueued: Bool { if case .queued = stage { true } else { false } }
    var operation: OperationID? { if case .sending(let id) = stage { id } else { nil } }

    /// An outcome is told only once it is on disk, so that no crash can change it.
    var state: SendState { SendState(attemptedAt == nil ? .queued : .sending) }

    /// The milliseconds for which it may still be written. One in doubt may only while the server would drop a repeat.
    func timeLeft(at wallTime: Int) -> Int {
        guard isInDoubt, let attemptedAt else { return deadline - wallTime }
        guard let window = durability.repeatWindow, wallTime >= attemptedAt else { return 0 }
        return min(deadline, attemptedAt + window.milliseconds) - wallTime
    }
}

/// The `sendId`. Numbers give the order within one journal, and the random part tells journals and processes apart.
struct SendID: Equatable {
    let text: String
    let number: Int

    init(random: UInt64, number: Int) { (text, self.number) = ("s-\(String(random, radix: 36)).\(number)", number) }

    init?(_ text: String) {
        guard let number = text.split(separator: ".").last.flatMap({ Int($0) }) else { return nil }
        (self.text, self.number) = (text, number)
    }
}

/// What apps are told of a send.
struct SendState {
    enum Word: String { case queued, sending, sent, failed }

    let members: JSONObject
    let error: ProxyError?

    /// `reply` is the upstream's.
    init(_ word: Word, error: ProxyError? = nil, reply: JSONObject = [:]) {
        self.error = error
        members = (["state": .string(word.rawValue), "error": error?.json ?? .null] as JSONObject).followed(by: reply)
    }
}
