import CoreSupport
import ProxyProtocol
import Sessions
import UpstreamAPI

/// Apps' requests that wait for the disk. A hand-over does not outwait a stalled disk, and must answer them.
public final class OpenRequests {
    private var answers: [Int: (OperationAnswer) -> Void] = [:]
    private var lastNumber = 0

    /// Use the result, once, in place of `answer`.
    public func track(_ answer: @escaping (OperationAnswer) -> Void) -> (OperationAnswer) -> Void {
        lastNumber += 1
        answers[lastNumber] = answer
        return { [self, lastNumber] in answers.removeValue(forKey: lastNumber)?($0) }
    }

    public func failAll() {
        let error = ProxyError(.disk, "the daemon restarted before the journal's disk had answered; try again")
        for answer in exchange(&answers, with: [:]).sortedValues { answer(.last([:], error: error)) }
    }
}
