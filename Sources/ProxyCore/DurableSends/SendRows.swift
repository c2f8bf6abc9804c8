import Codecs
import CoreSupport
import Journal
import JournalStore
import ProxyProtocol
import UpstreamAPI

/// Sends as rows of the journal. A request has a table of its own, so that a change of stage does not rewrite it.
enum SendRows {
    struct Outcome {
        let user: Principal
        let server: String
        let members: JSONObject
    }

    private static let pageSize = 256 << 10

    // MARK: Writing

    static func saveRequest(of send: DurableSend) -> Statement {
        Statement(
            "INSERT OR REPLACE INTO send_requests VALUES (?, ?, ?)",
            [.int(send.id.number), .blob(Digest.sha1(send.request)), .blob(send.request)])
    }

    static func saveStage(of send: DurableSend, at wallTime: Int) -> [Statement] {
        var (isAccepted, outcome) = (true, String?.none)
        if case .offered = send.stage { isAccepted = false }
        if case .finishing(let state) = send.stage { outcome = JSON.object(state.members).text }
        let row = Statement(
            "INSERT OR REPLACE INTO sends VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                .int(send.id.number), .text(send.id.text), .text(send.server), .text(send.protocolName),
                send.peer.user.stored, .text(send.peer.groups.map(String.init).joined(separator: " ")),
                .text(send.origin.epoch), .int(send.origin.client.number), .int(send.deadline),
                .int(isAccepted ? 1 : 0), SQLValue(send.attemptedAt), SQLValue(outcome == nil ? nil : wallTime),
                SQLValue(outcome),
            ])
        return outcome == nil ? [row] : [row, deleteRequest(send.id.number)]
    }

    static func delete(_ number: Int) -> [Statement] {
        [Statement("DELETE FROM sends WHERE number = ?", [.int(number)]), deleteRequest(number)]
    }

    private static func deleteRequest(_ number: Int) -> Statement {
        Statement("DELETE FROM send_requests WHERE number = ?", [.int(number)])
    }

    // MARK: Reading

    static var lastNumber: Statement { Statement("SELECT max(number) FROM sends") }

    static func acceptedNumbers(from first: Int) -> Statement {
        Statement("SELECT number FROM sends WHERE number >= ? AND accepted", [.int(first)])
    }

    /// Some of the sends that have no outcome. Each row begins with the number.
    static func open(after number: Int) -> Statement {
        var page = Statement(
            """
            SELECT number, id, server, protocol, uid, gids, epoch, client, deadline, accepted, attempted, digest, request
            FROM send_requests JOIN sends USING (number) WHERE number > ? ORDER BY number
            """, [.int(number)])
        page.byteLimit = pageSize
        return page
    }

    /// Nil if it was never accepted. A request that is damaged comes back empty.
    static func send(fromOpen row: [SQLValue]) -> DurableSend? {
        guard let id = row[1].text.flatMap(SendID.init), id.number == row[0].int, let server = row[2].text,
            let protocolName = row[3].text, let user = Principal(stored: row[4]),
            let deadline = row[8].int, row[9].int == 1
        else { return nil }
        let groups = (row[5].text ?? "").split(separator: " ").compactMap { UInt32($0) }
        let request = row[12].blob ?? []
        let send = DurableSend(
            id: id, server: server, protocolName: protocolName, peer: Peer(user, groups: groups),
            origin: DurableSend.Origin(epoch: row[6].text ?? "", client: ClientID(row[7].int ?? 0)), deadline: deadline,
            request: Digest.sha1(request) == row[11].blob ? request : [], stage: .queued)
        (send.attemptedAt, send.isInDoubt) = (row[10].int, row[10].int != nil)
        return send
    }

    static func outcome(of id: SendID) -> Statement {
        Statement(
            "SELECT uid, server, outcome FROM sends WHERE number = ? AND id = ?", [.int(id.number), .text(id.text)])
    }

    static func outcome(from row: [SQLValue]) -> Outcome? {
        guard let user = Principal(stored: row[0]), let server = row[1].text,
            let members = row[2].text.flatMap({ try? JSONReader.parse($0).object })
        else { return nil }
        return Outcome(user: user, server: server, members: members)
    }

    /// Some of the sends whose outcome came before that time, and some of those below that number.
    static func outcomes(before wallTime: Int, orBelow number: Int) -> [Statement] {
        [
            Statement("SELECT number FROM sends WHERE finished < ? LIMIT 1000", [.int(wallTime)]),
            Statement("SELECT number FROM sends WHERE number < ? AND outcome NOT NULL LIMIT 1000", [.int(number)]),
        ]
    }
}
