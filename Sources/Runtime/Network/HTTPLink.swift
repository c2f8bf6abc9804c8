import CCurl
import CShims
import UpstreamAPI

/// One streamed HTTP request, or a probe that only connects.
final class HTTPLink: Link {
    private let id: LinkID
    private unowned let links: Links
    private let transfer: Transfer
    private let inflow: Inflow
    private var isOver = false

    private var head: HTTPResponseHead?
    private var headSize = 0
    private var hasSent = false
    private var hasOpened = false
    private var body: [UInt8] = []
    private var lastHeard: Instant?

    init(_ id: LinkID, _ request: HTTPRequest, network: NetworkSettings, links: Links) throws(LinkFailure) {
        self.id = id
        self.links = links
        inflow = Inflow(id, cutMark: request.cutMark, links: links)
        transfer = try Transfer(request, network: network)
        transfer.sendHeaders()
        transfer.set(CURLOPT_BUFFERSIZE, 2 * ReadBudget.smallest)
        if let body = request.body {
            transfer.set(CURLOPT_POSTFIELDSIZE, body.count)
            rt_curl_set_pointer(transfer.handle, CURLOPT_COPYPOSTFIELDS, body + [0])
        }
        let ask: curl_prereq_callback = { link, _, _, _, _ in
            object(link, as: HTTPLink.self).maySend() ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT
        }
        rt_curl_set_request_callback(transfer.handle, ask, context(of: self))
        rt_curl_set_pointer(transfer.handle, CURLOPT_HEADERDATA, context(of: self))
        rt_curl_set_data_callback(transfer.handle, CURLOPT_HEADERFUNCTION) { bytes, _, count, link in
            object(link, as: HTTPLink.self).collect(headerLine: UnsafeRawBufferPointer(start: bytes, count: count))
        }
        rt_curl_set_pointer(transfer.handle, CURLOPT_WRITEDATA, context(of: self))
        rt_curl_set_data_callback(transfer.handle, CURLOPT_WRITEFUNCTION) { bytes, _, count, link in
            object(link, as: HTTPLink.self).collect(body: UnsafeRawBufferPointer(start: bytes, count: count))
        }
        transfer.onCompletion = { [self] in completed(with: $0) }
        links.curl.add(transfer)
    }

    init(_ id: LinkID, probing url: String, network: NetworkSettings, links: Links) throws(LinkFailure) {
        self.id = id
        self.links = links
        inflow = Inflow(id, cutMark: nil, links: links)
        transfer = try Transfer(HTTPRequest(url: url), network: network)
        transfer.connectOnly()
        transfer.onCompletion = { [self] in end($0 == CURLE_OK ? .ended(closeCode: nil) : .failed(transfer.failure($0)))
        }
        links.curl.add(transfer)
    }

    func abandon() {
        inflow.close()
        // An owner that gives up in silence has timed out.
        release(distrustingServer: lastHeard.map { links.loop.now - $0 > .milliseconds(100) } ?? true)
    }

    private func release(distrustingServer: Bool) {
        if distrustingServer { links.curl.idle.retire(to: transfer.endpoint.authority) }
        isOver = true
        links.curl.remove(transfer)
        links.forget(id)
    }

    /// When a connection that it had kept closes without an answer, libcurl sends the request again, though the server
    /// may have acted on it, or sent events in an answer that was lost.
    /// Only a proxy's demand for a login shows that it has not.
    private func maySend() -> Bool {
        defer { (hasSent, head) = (true, nil) }
        return !hasSent || head?.status == 407
    }

    /// Returns what libcurl expects: the count, or anything else to fail the transfer.
    private func collect(headerLine line: UnsafeRawBufferPointer) -> Int {
        headSize += line.count
        guard headSize <= UpgradeReply.maxHeadSize else { return 0 }
        guard !hasOpened else { return line.count }
        if let next = HTTPResponseHead(statusLine: line) {
            head = next
        } else if let header = HTTPHeader(line: line) {
            head?.headers.append(header)
        } else if line.count <= 2, let head, head.status >= 200, head.status != 407 {
            // After a proxy's 407, libcurl tries again with the password.
            (hasOpened, lastHeard, transfer.idleLimit) = (true, links.loop.now, head.idleLimit)
            links.curl.afterwards { [self] in if !isOver { inflow.report(.opened(head)) } }
        }
        return line.count
    }

    private func collect(body piece: UnsafeRawBufferPointer) -> Int {
        guard hasOpened, !piece.isEmpty else { return piece.count }
        if body.isEmpty { links.curl.afterwards { [self] in deliverBody() } }
        body.append(contentsOf: piece)
        return piece.count
    }

    private func deliverBody() {
        var piece: [UInt8] = []
        swap(&piece, &body)
        lastHeard = links.loop.now
        if !isOver { piece.withUnsafeBufferPointer { inflow.received($0, as: .binary) } }
        piece.removeAll(keepingCapacity: true)
        body = piece
    }

    private func completed(with code: CURLcode) {
        if headSize > UpgradeReply.maxHeadSize {
            end(.failed(LinkFailure(.tooLarge, "the headers from \(transfer.endpoint.authority) exceed 64 KiB")))
        } else if head?.status == 407 {
            end(.failed(Transfer.proxyRefusal(status: 407)))
        } else if code == CURLE_OK, hasOpened {
            end(.ended(closeCode: nil))
        } else {
            end(.failed(transfer.failure(code == CURLE_OK ? CURLE_WEIRD_SERVER_REPLY : code)))
        }
    }

    private func end(_ event: LinkEvent) {
        release(distrustingServer: event != .ended(closeCode: nil))
        inflow.report(event)
    }
}
