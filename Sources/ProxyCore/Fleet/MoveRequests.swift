import Codecs
import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Operators' requests to move a server. The wish goes into etcd, where the leader finds it.
final class MoveRequests {
    private struct Request {
        let number: Int
        let server: String
        let member: String
        let answer: (OperationAnswer) -> Void
        let timer: Timer
        var isWritten = false
    }

    private static let patience = Duration.seconds(10)

    private let membership: Membership
    private let services: FleetServices
    private var open: [Request] = []

    init(membership: Membership, services: FleetServices) { (self.membership, self.services) = (membership, services) }

    func add(_ server: String, to typed: String, answer: @escaping (OperationAnswer) -> Void) throws(ProxyError) {
        guard let records = membership.records else {
            throw membership.error ?? ProxyError(.notConnected, "this member has yet to reach a quorum of etcd")
        }
        let member = try Self.find(typed, among: records.members)
        guard member.ready.contains(server) else {
            throw ProxyError(.badRequest, "\(member.name) does not share \(server.quoted), or has disconnected it")
        }
        guard !records.hasFitter(than: member.name, for: server) else {
            let others = records.complainers(of: member.name).joined(separator: ", ")
            throw ProxyError(.refused, "\(member.name) cannot be reached from \(others); 'rtctl doctor' there says why")
        }
        let number = services.environment.nextNumber()
        let timer = services.environment.after(Self.patience) { [self] in
            finish(number, ProxyError(.timeout, "\(member.name) has not taken over; the logs of both members say why"))
        }
        open.append(Request(number: number, server: server, member: member.name, answer: answer, timer: timer))
        review()
    }

    func review() {
        guard let records = membership.records else { return }
        for (index, request) in open.enumerated().reversed() {
            let (key, leaderKey) = (Records.Key.move(request.server), Records.Key.leader(request.server))
            let leader = records.leader(of: request.server)?.member
            if let wish = records[key] {
                if wish.value.string == request.member { open[index].isWritten = true }
            } else if leader == request.member {
                finish(request.number, nil)
            } else if request.isWritten {
                finish(
                    request.number,
                    ProxyError(.refused, "\(request.member) has not taken over; the logs of both members say why"))
            } else if leader != nil {
                let wish = Transaction.Change.put(key, .string(request.member), lease: membership.lease)
                membership.write(about: key, Transaction(if: key, leaderKey, then: [wish]))
            }
        }
    }

    func abandon() {
        let error = ProxyError(.outcomeUnknown, "this daemon is ending or restarting; \"fleet\" shows who leads")
        for request in open { finish(request.number, error) }
    }

    private func finish(_ number: Int, _ error: ProxyError?) {
        guard let index = open.firstIndex(where: { $0.number == number }) else { return }
        let request = open.remove(at: index)
        request.timer.cancel()
        request.answer(.last(error == nil ? ["leader": .string(request.member)] : [:], error: error))
    }

    private static func find(_ typed: String, among members: [MemberRecord]) throws(ProxyError) -> MemberRecord {
        let text = typed.trimmed.lowercased()
        let matches = members.filter { member in
            guard let address = try? WebAddress(parsing: member.name) else { return false }
            return [address.hostAndPort, address.host].contains(text) || (try? WebAddress(parsing: text)) == address
        }
        guard matches.count != 1 else { return matches[0] }
        let names = (matches.isEmpty ? members : matches).map(\.name).joined(separator: ", ")
        let problem =
            matches.isEmpty ? "there is no member \(typed.quoted); there are" : "\(typed.quoted) could be any of"
        throw ProxyError(.badRequest, "\(problem) \(names)")
    }
}
