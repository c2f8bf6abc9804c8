/// The messages of one TLCP session: their order within a sequence, duplicates, and outcomes.
final class LightstreamerMessages {
    private struct Sequence {
        var next = 1
        var waiting: [Int: String] = [:]
    }

    private static let longestWait = 30000

    private unowned let session: LightstreamerSession
    private var sequences: [String: Sequence] = [:]
    private var unorderedSeen: Set<Int> = []

    init(session: LightstreamerSession) { self.session = session }

    /// Returns the code of a refusal.
    func receive(_ request: [String: String]) -> Int? {
        let payload = request["LS_message"] ?? ""
        guard let number = request["LS_msg_prog"].flatMap({ Int($0) }) else {
            session.server.carryOut(payload, in: session.id)
            return nil
        }
        guard let name = request["LS_sequence"] else {
            guard unorderedSeen.insert(number).inserted else { return 33 }
            process(payload, sequence: "*", number: number)
            return nil
        }
        let sequence = sequences[name, default: Sequence()]
        guard number >= sequence.next else { return 32 }
        guard sequence.waiting[number] == nil else { return 33 }
        sequences[name, default: Sequence()].waiting[number] = payload
        advance(name, skippingUpTo: 0)
        guard number > sequence.next else { return nil }
        let wait = min(request["LS_max_wait"].flatMap { Int($0) } ?? .max, Self.longestWait)
        session.world.after(wait) { [self, session] in
            guard !session.isOver, sequences[name]?.waiting[number] != nil else { return }
            if wait == Self.longestWait { session.server.heldForMissingSend.insert(payload) }
            advance(name, skippingUpTo: number)
        }
        return nil
    }

    private func advance(_ name: String, skippingUpTo limit: Int) {
        while let number = sequences[name]?.next {
            if let payload = sequences[name]?.waiting.removeValue(forKey: number) {
                process(payload, sequence: name, number: number)
            } else if number < limit {
                session.emit("MSGFAIL,\(name),\(number),38,Skipped")
            } else {
                return
            }
            sequences[name]?.next += 1
        }
    }

    private func process(_ payload: String, sequence: String, number: Int) {
        guard !payload.hasSuffix("!") else { return session.emit("MSGFAIL,\(sequence),\(number),-5,Market closed") }
        session.server.carryOut(payload, in: session.id)
        session.emit("MSGDONE,\(sequence),\(number),\(payload)")
    }
}
