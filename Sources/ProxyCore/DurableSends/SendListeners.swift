import Apps
import CoreSupport
import ProxyProtocol
import Subscriptions
import UpstreamAPI

/// The apps that hear of outcomes: the one that made a send, and those that wait for it.
final class SendListeners {
    private let apps: AppRegistry
    private let environment: Environment
    /// By the send's number.
    private var waiting: [Int: [ClientID: [DurableSends.Answer]]] = [:]
    private var awaitedNumbers: [ClientID: Set<Int>] = [:]

    init(apps: AppRegistry, environment: Environment) { (self.apps, self.environment) = (apps, environment) }

    /// Keeps the sender's connection open for the outcome, even if it has sent all its requests.
    func opened(_ send: DurableSend) { sender(of: send)?.openOperations += 1 }

    /// `outcome` is nil if the send was not accepted.
    func closed(_ send: DurableSend, outcome: JSONObject?) {
        defer { sender(of: send)?.openOperations -= 1 }
        guard let outcome else { return }
        sender(of: send)?.notify(["event": "send"] + outcome)
        answerAll(of: send.id.number, with: .success(outcome))
    }

    func wait(for send: DurableSend, as client: ClientID, _ answer: @escaping DurableSends.Answer) {
        waiting[send.id.number, default: [:]][client, default: []].append(answer)
        awaitedNumbers[client, default: []].insert(send.id.number)
    }

    func clientLeft(_ client: ClientID) {
        for number in awaitedNumbers.removeValue(forKey: client) ?? [] {
            waiting[number]?[client] = nil
            if waiting[number]?.isEmpty == true { waiting[number] = nil }
        }
    }

    func failAll(_ error: ProxyError) {
        for number in waiting.keys.sorted() { answerAll(of: number, with: .failure(error)) }
    }

    private func answerAll(of number: Int, with result: Result<JSONObject, ProxyError>) {
        guard let byClient = waiting.removeValue(forKey: number) else { return }
        for client in byClient.keys { awaitedNumbers[client]?.remove(number) }
        for answer in byClient.sortedValues.joined() { answer(result) }
    }

    private func sender(of send: DurableSend) -> App? {
        send.origin.epoch == environment.state.epoch ? apps.all[send.origin.client] : nil
    }
}
