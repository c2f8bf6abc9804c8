import ProxyProtocol
import UpstreamAPI

/// Passing what comes from the server to the part that it concerns.
extension LightstreamerUpstream {
    public func link(_ link: LinkID, reported event: LinkEvent) {
        if requests.owns(link) {
            requests.link(link, reported: event)
        } else {
            connection.link(link, reported: event)
        }
        flush()
    }

    public func link(_ link: LinkID, received bytes: Span<UInt8>, as kind: PayloadKind) {
        logsLines = context.logsTraffic
        guard link == connection.socketLink else { return receive(bytes, overHTTP: link) }
        connection.heard()
        LineSplitter.split(message: bytes) { line in
            read(line)
            return link == connection.socketLink
        }
        if needsFlush { flush() }
    }

    private func receive(_ bytes: Span<UInt8>, overHTTP link: LinkID) {
        if let response = connection.response, response.link == link {
            connection.heard()
            let outcome = response.lines.split(bytes, limit: subscriptions.common.maxFrameSize) { line in
                read(line)
                return connection.response === response
            }
            if outcome == .lineTooLong {
                connection.linkFailed(LinkFailure(.tooLarge, "the server sent a line that is larger than maxFrameSize"))
            }
        } else if requests.owns(link) {
            requests.link(link, received: bytes)
        } else {
            connection.link(link, received: bytes)
        }
        flush()
    }

    @inline(__always)
    private func read(_ line: Span<UInt8>) {
        if logsLines { connection.log(line) }
        do throws(ServerFault) {
            if line.count >= 2, line[0] == UInt8(ascii: "U"), line[1] == .comma {
                if connection.progress.admit(), try !subscriptions.update(line) { needsFlush = true }
            } else {
                needsFlush = true
                dispatch(try ServerLine(line))
            }
        } catch {
            // Whatever the line said is lost, and nobody knows whom it concerned.
            connection.replaceSession(error.unusableLineError)
        }
    }

    @inline(never)
    private func dispatch(_ line: ServerLine) {
        guard !line.isCounted || connection.progress.admit() else { return }
        switch line {
        case .subscription(let id, let notice): subscriptions.handle(notice, of: id)
        case .accepted(let id?): requests.answered(id, fault: nil)
        case .refused(let id, let fault): requests.answered(id, fault: fault)
        case .messageDone(let sequence, let number, let response):
            messages.processed(Sequences.Position(sequence: sequence, number: number), response: response)
        case .messageFailed(let sequence, let number, let fault):
            messages.failed(Sequences.Position(sequence: sequence, number: number), connection.redacted(fault))
        case .push(let notice): push.handle(notice)
        case .unparsableRequest:
            requests.repeatLater()
            connection.handle(line)
        default: connection.handle(line)
        }
    }
}

extension LightstreamerUpstream: ConnectionObserver {
    func sessionStarted() {
        subscriptions.sessionStarted()
        bandwidth.sendNext()
    }

    func sessionEnded(_ reason: GapReason) {
        messages.sessionEnded()
        subscriptions.sessionEnded(reason)
        push.sessionEnded()
        bandwidth.abortPings()
        requests.sessionEnded()
    }

    func requestsWereCut() { requests.cut() }
    func factsChanged() { liveOptions.announceChanges() }

    func needsRebind(_ request: Form?) {
        if let request {
            requests.ledger.submit(.forceRebind, request)
        } else {
            requests.ledger.withdraw(.forceRebind)
        }
    }
}

extension LightstreamerUpstream: RequestChannelDelegate {
    func submitMessage(upTo size: Int, overWebSocket: Bool) -> Bool {
        messages.submitNext(upTo: size, overWebSocket: overWebSocket)
    }

    func requestWasWritten(_ purpose: Purpose) {
        if case .message(let operation) = purpose { messages.delivered(operation) }
        if purpose == .forceRebind { connection.rebindWasWritten() }
    }

    func requestWasCut(_ purpose: Purpose) {
        if case .message(let operation) = purpose { messages.wasCut(operation) }
    }

    func request(_ purpose: Purpose, wasAnswered fault: ServerFault?) {
        switch purpose {
        case .add, .delete, .reconfigure: subscriptions.request(purpose, wasAnswered: fault)
        case .message(let operation): messages.request(operation, wasAnswered: fault)
        case .constrain: bandwidth.answered(fault)
        case .push: push.requestWasAnswered(fault)
        case .forceRebind: if fault != nil { connection.bind?.loopDeadline = nil }
        }
    }
}
