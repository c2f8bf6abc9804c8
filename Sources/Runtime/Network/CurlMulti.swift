import CCurl
import CShims
import UpstreamAPI

/// libcurl's multi_socket interface on the loop.
///
/// libcurl may not be called from its own callbacks, so a transfer only collects there, and is told to go on afterwards.
final class CurlMulti {
    let idle: IdleConnections

    private let loop: EventLoop
    private let handle: UnsafeMutableRawPointer
    private var transfers: [UnsafeMutableRawPointer: Transfer] = [:]
    private var due: [() -> Void] = []
    private lazy var timer = Timer(on: loop) { [unowned self] in
        // This is where libcurl starts new transfers.
        idle.retireEnded()
        act(on: CURL_SOCKET_TIMEOUT, events: 0)
    }

    init(loop: EventLoop) throws(SystemError) {
        guard curl_global_init(Int(CURL_GLOBAL_SSL)) == CURLE_OK, let handle = curl_multi_init() else {
            throw SystemError("cannot initialise libcurl")
        }
        self.loop = loop
        self.handle = handle
        idle = IdleConnections(loop: loop)
        rt_curl_multi_set_callbacks(
            handle,
            { _, socket, wanted, multi, _ in
                object(multi, as: CurlMulti.self).watch(socket, for: wanted)
                return 0
            },
            { _, milliseconds, multi in
                let multi = object(multi, as: CurlMulti.self)
                // libcurl asks only once for each deadline, so the timer must not fire before it.
                multi.loop.readClocks()
                let delay = Duration.milliseconds(milliseconds == 0 ? 0 : milliseconds + 1)
                multi.timer.deadline = milliseconds < 0 ? nil : multi.loop.now + delay
                return 0
            }, context(of: self))
    }

    func add(_ transfer: Transfer) {
        transfers[transfer.handle] = transfer
        rt_curl_set_close_callback(
            transfer.handle, { idle, socket in object(idle, as: IdleConnections.self).close(socket) }, context(of: idle)
        )
        curl_multi_add_handle(handle, transfer.handle)
    }

    /// Also closes the connection, unless a finished request left it fit for another.
    func remove(_ transfer: Transfer) {
        guard transfers.removeValue(forKey: transfer.handle) != nil else { return }
        curl_multi_remove_handle(handle, transfer.handle)
        transfer.onCompletion = nil
    }

    /// For use in a callback: runs `work` as soon as libcurl has returned.
    func afterwards(_ work: @escaping () -> Void) { due.append(work) }

    private func watch(_ socket: Int32, for wanted: Int32) {
        guard wanted != CURL_POLL_REMOVE else { return loop.unwatch(socket) }
        var interest: EventLoop.Events = []
        if wanted & CURL_POLL_IN != 0 { interest.insert(.readable) }
        if wanted & CURL_POLL_OUT != 0 { interest.insert(.writable) }
        guard !loop.isWatching(socket) else { return loop.setInterest(of: socket, to: interest) }
        loop.watch(socket, for: interest) { [unowned self] events in
            // A hang-up counts as input, so that what came before it is still read.
            let input = events.isDisjoint(with: [.readable, .broken]) ? 0 : CURL_CSELECT_IN
            act(on: socket, events: input | (events.contains(.writable) ? CURL_CSELECT_OUT : 0))
        }
    }

    private func act(on socket: Int32, events: Int32) {
        var count: Int32 = 0
        curl_multi_socket_action(handle, socket, events, &count)
        while let message = curl_multi_info_read(handle, &count)?.pointee {
            guard message.msg == CURLMSG_DONE, let transfer = transfers[message.easy_handle] else { continue }
            if !transfer.onlyConnects {
                idle.keep(
                    rt_curl_active_socket(transfer.handle), to: transfer.endpoint.authority, for: transfer.idleLimit)
            }
            due.append { transfer.onCompletion?(message.data.result) }
        }
        let work = due
        due = []
        for step in work { step() }
    }
}
