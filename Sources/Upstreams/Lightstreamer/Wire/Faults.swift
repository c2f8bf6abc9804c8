import ProxyProtocol

/// What each of the server's error codes means, and what the client does about it.
extension ServerFault {
    enum SessionAction: Equatable {
        /// Open a new session, with backoff.
        case retry
        /// Run `credentialsCommand` again; stop if there is none.
        case logInAgain
        /// Retrying cannot help, or would fight another login.
        case stop
    }

    /// For CONERR and END. `isCreating` tells a refused `create_session` from the end of a session that existed.
    /// `LoginPatience` may overrule it.
    func sessionAction(isCreating: Bool) -> SessionAction {
        switch code {
        case ...1: .logInAgain
        case 35: .stop
        case 2, 3, 11, 60, 64, 65, 67, 70, 71: isCreating ? .stop : .retry
        default: .retry
        }
    }

    /// Codes of 0 and below are the metadata adapter's own.
    var isAdapters: Bool { code <= 0 }
    /// Whether waiting cannot help: the password is wrong, or another login has ousted this one.
    var isFinal: Bool { code == 1 || code == 35 }
    /// The server or its adapter failed, rather than said no.
    var isFailure: Bool { code == 66 || code == 68 }
    /// Whether one item of a list can cause this answer to an `add`.
    var mayLieInOneItem: Bool { isAdapters || [21, 22, 24, 26, 27, 66].contains(code) }
    /// A REQERR that says the session is out of reach, and nothing about the request.
    var meansSessionIsGone: Bool { code == 20 || code == 11 }
    /// After these refusals of a bind the session itself lives on.
    var leavesSessionAlive: Bool { [3, 4, 21, 40, 65, 67, 68, 69].contains(code) }
    var meansOverloaded: Bool { code == 5 }
    var refusesVersion: Bool { code == 65 }
    var barsUnfiltered: Bool { (26...28).contains(code) }
    /// A message that was sent again after a cut had arrived the first time.
    var meansDuplicateMessage: Bool { code == 32 || code == 33 }

    func sessionError(server: String, isCreating: Bool) -> ProxyError {
        error("\(server) \(isCreating ? "refused" : "ended") the session", meaning: Self.sessionMeanings[code])
    }

    /// `what` is the thing refused, such as "the subscription".
    func requestError(server: String, what: String) -> ProxyError {
        error("\(server) refused \(what)", meaning: Self.requestMeanings[code])
    }

    var unusableLineError: ProxyError { error("the server sent unusable data", meaning: nil) }

    private func error(_ opening: String, meaning: String?) -> ProxyError {
        let text = String(String.UnicodeScalarView(text.unicodeScalars.prefix(2000)))
        let message =
            if let meaning {
                "\(opening): \(meaning) (error \(code)\(text.isEmpty ? "" : ": " + text))"
            } else {
                "\(opening): \(text.isEmpty ? "error \(code)" : text)"
            }
        return ProxyError(.refused, message, upstream: ["code": JSON(code), "message": .string(text)])
    }

    private static let sessionMeanings: [Int: String] = [
        1: "the user or password is wrong; check them",
        2: "it has no such adapter set; check adapterSet",
        3: "the session belongs to another protocol version",
        4: "it no longer has the updates that a recovery needs",
        5: "it is overloaded",
        6: "it cannot check credentials at the moment",
        7: "its licensed number of sessions is reached",
        8: "its configured number of sessions is reached",
        9: "its configured load is reached",
        10: "it takes no new sessions for now",
        11: "its licence allows no streaming; set forcedTransport to HTTP-POLLING or WS-POLLING",
        20: "it no longer knows the session",
        21: "the request reached the wrong server of a cluster; check the load balancer's stickiness",
        31: "a destroy request closed it",
        32: "the server's administrator closed it",
        33: "it met an internal error",
        34: "it met an internal error",
        35: "the same user logged in elsewhere; stop the other login, then run rtctl connect",
        40: "another connection took the session over",
        41: "it wants a new session",
        45: "a newer session replaced it",
        48: "the session reached its maximum age",
        60: "its licence does not allow this client version",
        64: "it could not carry out a combined request",
        65: "it accepts none of TLCP 2.1.0 to 2.5.0, or not the value of an option",
        66: "its metadata adapter failed",
        67: "it could not read the request",
        68: "it met an internal error",
        69: "the connection already carries a session",
        70: "it does not serve sessions on this port; check the address",
        71: "its licence does not allow this type of client",
    ]

    private static let requestMeanings: [Int: String] = [
        3: "the session belongs to another protocol version",
        11: "the request reached the wrong server of a cluster; check the load balancer's stickiness",
        13: "an unfiltered subscription cannot change its frequency",
        15: "COMMAND mode needs the field \"key\"",
        16: "COMMAND mode needs the field \"command\"",
        17: "it has no such data adapter; check dataAdapter",
        19: "it has no such subscription",
        20: "it no longer knows the session",
        21: "an item or the group is unknown; check the names",
        22: "the items do not go with these fields",
        23: "a field or the schema is unknown; check the names",
        24: "an item does not allow this mode",
        25: "the selector is unknown",
        26: "a frequency limit bars unfiltered updates; leave out maxFrequency",
        27: "a prefilter bars unfiltered updates; leave out maxFrequency",
        28: "its licence bars unfiltered updates; leave out maxFrequency",
        29: "its licence does not allow RAW mode",
        30: "its licence does not allow subscriptions",
        32: "the message's number is too low",
        33: "the message's number was used before",
        34: "its adapter could not process the message",
        35: "its adapter failed while processing the message",
        38: "the message came too late for its sequence and was skipped; raise delayTimeout",
        39: "the message came too late for its sequence and was skipped; raise delayTimeout",
        40: "its push notification module is off",
        41: "its push notification module met an internal error",
        42: "it does not support this platform",
        43: "it does not know this appId",
        44: "the trigger is not valid",
        45: "it does not know the device; register it",
        46: "it has no such push subscription",
        47: "an argument is not valid",
        48: "the device is suspended; register it with a new token",
        49: "a value is too long",
        50: "the subscription has no items or no fields",
        51: "the notification would be too large",
        52: "notificationFormat is not valid JSON",
        53: "notificationFormat is empty",
        56: "the parameters differ from those of the existing subscription",
        65: "a value is not valid",
        66: "its adapter failed",
        67: "it could not read the request",
        68: "it met an internal error",
    ]
}
