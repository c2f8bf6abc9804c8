"""Bugs that the simulation must catch. Each replaces one piece of text in one file under Sources."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    needs_fleet: bool = False


BUGS = [
    Bug(
        "a paced cursor forgets the items that are behind",
        "ProxyCore/Subscriptions/Modes/ItemLanes.swift",
        "number: $0.events[0].number - 1)",
        "number: max(lastTaken, $0.events[0].number))",
    ),
    Bug(
        "feeds that share an item are never merged",
        "ProxyCore/Sharing/Feed.swift",
        "if isOverlapping { hub.merger.note(self) }",
        "",
    ),
    Bug(
        "a greedy app's memory is counted against its neighbours",
        "ProxyCore/CoreSupport/Account.swift",
        "if requests > ledger.share {",
        "if ledger.requests > ledger.share / 2 {",
    ),
    Bug(
        "a new session gives no gap",
        "ProxyCore/Sharing/Demand.swift",
        "outage ?? owedGap, !hasAnnouncedOutage",
        "outage ?? owedGap, hasAnnouncedOutage",
    ),
    Bug(
        "subscriptions stay live while the server is away",
        "ProxyCore/Sharing/Demand.swift",
        "== 0 && hub.status.isFlowing ? .live",
        "== 0 ? .live",
    ),
    Bug(
        "a slow app's loss is counted short",
        "ProxyCore/Delivery/Flow.swift",
        "unreportedLoss += count",
        "unreportedLoss = count",
    ),
    Bug(
        "an app that catches up gets no current state",
        "ProxyCore/Subscriptions/Subscription.swift",
        "where item.isAttached { item.catchUp() }",
        "where !item.isAttached { item.catchUp() }",
    ),
    Bug(
        "a new session's DISTINCT snapshot reaches old subscribers",
        "ProxyCore/Subscriptions/Modes/StreamDelivery.swift",
        "options.wantsSnapshot && start != .resumed && options.since == nil",
        "options.wantsSnapshot && options.since == nil",
    ),
    Bug(
        "since repeats the cursor's event",
        "ProxyCore/Subscriptions/Modes/Resumption.swift",
        "if event.number > position,",
        "if event.number >= position,",
    ),
    Bug(
        "a late joiner is subscribed upstream again",
        "ProxyCore/Sharing/FeedDirectory.swift",
        "guard feed.scope.secondLevel == nil || feed.quota == demand.quota?.ifLimited,",
        "guard wanted.mode != .raw,",
    ),
    Bug(
        "a deleted row keeps its second level",
        "ProxyCore/Sharing/TwoLevelJoin.swift",
        "details[item.rank]?.rows[change.row.key].take()?.end()",
        "details[item.rank]?.rows[change.row.key] = nil",
    ),
    Bug(
        "the session limit lets one more through",
        "ProxyCore/Sessions/SessionSlots.swift",
        "rivals(of: claim).count < limit.maximum",
        "rivals(of: claim).count <= limit.maximum",
    ),
    Bug(
        "a hand-over drops what apps had yet to read",
        "ProxyCore/Subscriptions/App.swift",
        "try queue.restore(from: reader, chunks: chunks) { subscriptions[$0]?.flow }",
        "",
    ),
    Bug(
        "a Lightstreamer recovery repeats lines",
        "Upstreams/Lightstreamer/Session/Progress.swift",
        "repeatsToSkip = received - count",
        "received = count",
    ),
    Bug(
        "an unanswered Ably send is called unsent",
        "Upstreams/Ably/Sending/PublishQueue.swift",
        'ProxyError(.outcomeUnknown, "it was sent to',
        'ProxyError(.notConnected, "it was sent to',
    ),
    Bug(
        "an Ably hole that history cannot fill is not told",
        "Upstreams/Ably/Channels/FeedStream.swift",
        "if !repair.isProven || repair.lostEarlier > 0",
        "if repair.lostEarlier > 0",
    ),
    Bug(
        "dataBridges members who left during an outage stay",
        "Upstreams/DataBridges/Channels/Roster.swift",
        "return gone + fresh",
        "return Array(gone.prefix(0)) + fresh",
    ),
    Bug(
        "a bind follows force_rebind on the same WebSocket",
        "Upstreams/Lightstreamer/Session/Binder.swift",
        "if bind.isRebindRequested || !bind.transport.isPolling || granted > pollingInterval { unbind() }",
        "",
    ),
    Bug(
        "a Lightstreamer hand-over relies on recovery",
        "Upstreams/Lightstreamer/LightstreamerUpstream.swift",
        "var isReadyForHandOver: Bool { !connection.binder.isBinding }",
        "var isReadyForHandOver: Bool { true }",
    ),
    Bug(
        "our own orphan counts as a refusal of the user",
        "Upstreams/Lightstreamer/Session/LoginPatience.swift",
        "isAdapters: Bool, hasWorked: Bool, retryDelay: Duration, chance: Double) -> Verdict {",
        "isAdapters: Bool, hasWorked: Bool, retryDelay: Duration, chance: Double) -> Verdict {\n"
        "if isAdapters, !hasWorked { return .stands }",
    ),
    Bug(
        "a login that has worked is given up",
        "Upstreams/UpstreamSupport/Reconnector.swift",
        "if isRefusal, !gate.hasCommand, !gate.hasWorked {",
        "if isRefusal, !gate.hasCommand {",
    ),
    Bug(
        "nothing is asked again after ERROR,68",
        "Upstreams/Lightstreamer/Requests/RequestChannel.swift",
        "ledger.repeatUnanswered()",
        "",
    ),
    Bug(
        "a first MERGE update is taken for a snapshot that the app declined",
        "ProxyCore/JSONLines/SubscriptionReader.swift",
        "(scope.options, options.wantsSnapshot || isGet)",
        "(scope.options, true)",
    ),
    Bug(
        "a send waits for one that was given up",
        "Upstreams/Lightstreamer/Messages/MessageSender.swift",
        "sequences.gaveUp(position)",
        "",
    ),
    Bug(
        'the buffer size "unlimited" is sent as a word',
        "Upstreams/Lightstreamer/Wire/Form.swift",
        'bufferSize == "unlimited" ? "0" : bufferSize',
        "bufferSize",
    ),
    Bug(
        "a late DISTINCT joiner gets all that was kept",
        "Upstreams/Lightstreamer/LightstreamerUpstream.swift",
        "scope.snapshotLength = settings.distinctSnapshotLength",
        "scope.snapshotLength = nil",
    ),
    Bug(
        "a capped item makes its neighbour filtered",
        "ProxyCore/Sharing/Feed.swift",
        "if isFilteredStream { dismiss { !$0.needsAllItems } }",
        "",
    ),
    Bug(
        "a subscription that has worked fails at its first refusal",
        "ProxyCore/Sharing/FeedRetry.swift",
        "refusal != .passing && !use.demand.hasWorked",
        "refusal != .passing",
    ),
    Bug(
        "the bytes of a written reply are never given back",
        "Upstreams/UpstreamSupport/SendQueue.swift",
        "lone = nil\n            size -= entry.size",
        "lone = nil\n            size -= entry.deadline == nil ? 0 : entry.size",
    ),
    Bug(
        "mpn.watch outlasts its grant",
        "Upstreams/Lightstreamer/LightstreamerUpstream.swift",
        "grants(of: client).map { .grant($0, .unbounded) }",
        "grants(of: client).filter { $0 == .send }.map { .grant($0, .unbounded) }",
    ),
    Bug(
        "enqueueWhileDisconnected is an unknown key to a waking server",
        "Upstreams/Lightstreamer/LightstreamerUpstream.swift",
        "{ [messages] in\n                messages.send(message, isServerWaking: $0)",
        "{ [messages] isWaking throws(ProxyError) in\n"
        'if isWaking, operation.arguments.object["enqueueWhileDisconnected"] != nil {\n'
        'throw ProxyError(.badRequest, "unknown key") }\n'
        "messages.send(message, isServerWaking: isWaking)",
    ),
    Bug(
        "a member that has left still costs its app the connection",
        "Upstreams/Ably/Channels/ChannelSet.swift",
        "!$0.value.presence.state.local.names(ownedBy: client).isEmpty",
        "$0.value.isNeeded",
    ),
    Bug(
        "a send does not wait for the server that it wakes",
        "Upstreams/Lightstreamer/Messages/MessageSender.swift",
        "message.waitsForConnection ?? isServerWaking",
        "message.waitsForConnection ?? false",
    ),
    Bug(
        "a subscription outlasts its grant",
        "ProxyCore/Apps/AppRegistry.swift",
        "in subscriptions + app.gets",
        "in subscriptions.prefix(0) + app.gets",
    ),
    Bug(
        "a rule's patterns are ignored",
        "ProxyCore/Sessions/ServerAccess.swift",
        "{ $0.covers(name) }",
        "{ $0.covers(name) || name != nil }",
    ),
    Bug(
        "a function outlasts its grant",
        "Upstreams/DataBridges/DataBridgesUpstream.swift",
        "functions.registrations.filter { $0.client == client }",
        "functions.registrations.filter { _ in false }",
    ),
    Bug(
        "a call that its session cut off is called unsent",
        "Upstreams/DataBridges/Calls/Calls.swift",
        'disconnected("DBNET_RPC_CALL").error(.outcomeUnknown',
        'disconnected("DBNET_RPC_CALL").error(.notConnected',
    ),
    Bug(
        "the open calls of an app that leaves get no exception",
        "Upstreams/DataBridges/DataBridgesUpstream.swift",
        "in functions.clientLeft(client) {",
        "in functions.clientLeft(client).prefix(0) {",
    ),
    Bug(
        "the members of an app that leaves stay",
        "Upstreams/Ably/AblyUpstream.swift",
        "channels.changeAll { $0.presence.clientLeft(client) }",
        "",
    ),
    Bug(
        "members are not entered again",
        "Upstreams/Ably/Presence/ChannelPresence.swift",
        "reenter(state.local.entered)",
        "",
    ),
    Bug(
        "a new session does not register devices again",
        "Upstreams/Lightstreamer/Push/PushService.swift",
        "(device.adapter, device.listError) = (nil, nil)",
        "",
    ),
    Bug(
        "a refused push report is not asked for again",
        "Upstreams/Lightstreamer/Subscriptions/SubscriptionTable.swift",
        "} else if case .push = subscription.state.owner {",
        "} else if case .push = subscription.state.owner, !fault.isFailure {",
    ),
    Bug(
        "a restart with other settings forgets what apps hold",
        "ProxyCore/Sessions/Server.swift",
        "if let saved { try? session.network?.takeOverHoldings(saved) }",
        "",
    ),
    Bug(
        "an app that has left still counts as using its server",
        "ProxyCore/Sessions/UpstreamSession.swift",
        "guard operators.remove(client) != nil else",
        "guard operators.contains(client) else",
    ),
    Bug(
        "a leader acts for longer than its lease",
        "ProxyCore/Fleet/Membership.swift",
        "timeToAct = Duration.seconds(4.5)",
        "timeToAct = Duration.seconds(6)",
        needs_fleet=True,
    ),
    Bug(
        "a lease counts from the answer to its renewal",
        "ProxyCore/Fleet/Membership.swift",
        "confirm(until: sentAt + Self.timeToAct)",
        "confirm(until: max(sentAt, services.now) + Self.timeToAct)",
        needs_fleet=True,
    ),
    Bug(
        "a leader that wakes does not look at its lease",
        "ProxyCore/Fleet/Leading/InnerPlatform.swift",
        "if !isFenced, !membership.isValid { fence() }",
        "",
        needs_fleet=True,
    ),
    Bug(
        "a member's stream goes on although bytes are missing",
        "ProxyCore/Fleet/Leading/MemberStreams.swift",
        "old.state.bytesWritten == resuming?.bytesReceived, ",
        "",
        needs_fleet=True,
    ),
    Bug(
        "a member repeats requests that the leader has taken",
        "ProxyCore/Fleet/Leading/MemberStream.swift",
        "(state.linesRead, lastActive) = (state.linesRead + 1, now)",
        "lastActive = now",
        needs_fleet=True,
    ),
    Bug(
        "a new leader ignores the pause after refused logins",
        "ProxyCore/Fleet/Leading/Leadership.swift",
        "loginsPausedFor: loginPause(in: records))",
        "loginsPausedFor: nil)",
        needs_fleet=True,
    ),
]
