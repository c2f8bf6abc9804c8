// A client for the WebSocket of rtproxyd. It is one file, so that it can be copied or served as it is.
// Events and options are those of docs/protocol.md, and docs/clients.md says what happens when a connection is lost.

/**
 * @typedef {Record<string, any>} Line A request, a reply or an event, with the protocol's own keys.
 * @typedef {{code: string, message: string, upstream?: Line}} Failure
 * @typedef {Record<string, string | null>} Fields
 *
 * @typedef {{event: "subscription", state: "pending" | "live" | "stale", reason?: "quiet", error?: Failure,
 *   frequency?: number | "unlimited", warning?: string, time?: number, cursor?: string}} SubscriptionState
 * @typedef {{event: "update", item: string, snapshot: boolean, time: number, fields: Fields, changed: string[],
 *   key?: string, command?: "ADD" | "UPDATE" | "DELETE", cursor?: string}} Update
 * @typedef {{event: "snapshot-end", item: string}} SnapshotEnd
 * @typedef {{event: "snapshot-clear", item?: string, channel?: string}} SnapshotClear
 * @typedef {{event: "message", channel: string, name: string | null, data: any, raw: string, time: number,
 *   messageId?: string | null, rewind?: boolean, cursor: string}} Message
 *   `data` is text, a JSON value or a Uint8Array. `raw` is the line's text, for numbers too long for JavaScript.
 * @typedef {{event: "presence", channel: string, action: "present" | "enter" | "update" | "leave", member: string,
 *   data?: any, connectionId?: string, sessionId?: string}} Presence
 * @typedef {{event: "gap", lost: number | null, item?: string, key?: string, time?: number, cursor?: string,
 *   reason: "slow" | "reconnect" | "upstream" | "expired" | "restart" | "disk"}} Gap
 * @typedef {{event: "row-error", item: string, key: string, error: Failure}} RowError
 * @typedef {{event: "end", cursor: string}} End
 * @typedef {{event: "membership", server: string, channel: string, member: string,
 *   state: "live" | "stale" | "failed", error?: Failure}} Membership
 * @typedef {{event: "registration", server: string, function: string, state: "live" | "stale",
 *   error?: Failure}} Registration
 * @typedef {{event: "state", server: string, state: string, previous?: string | null, detail?: string | null,
 *   error?: Failure | null, retryIn?: number | null}} ServerState
 * @typedef {{event: "property", server: string, name: string, value: any}} Property
 * @typedef {{event: "call", call: number, function: string, data: any}} Call
 * @typedef {SubscriptionState | Update | SnapshotEnd | SnapshotClear | Message | Presence | Gap | RowError | End
 *   | Membership | Registration | ServerState | Property | Call} FeedEvent Ignore the events that you do not know.
 *
 * @typedef {{items?: string[], fields?: string[], mode?: string, channel?: string, snapshot?: boolean | number,
 *   maxFrequency?: number | string, since?: string, staleAfter?: number | string, [key: string]: any}} SubscribeOptions
 * @typedef {string | number | Date} When `"start"`, `"now"`, an age such as `"2h"`, or a time.
 * @typedef {{from?: When, until?: When, since?: string, [key: string]: any}} ReadOptions
 *
 * @typedef {object} ClientOptions
 * @property {string | (() => string | Promise<string>)} [token] A token, or a function that fetches a ticket.
 *   The function is called for each new connection.
 * @property {string} [name] Shown to operators.
 * @property {number} [heartbeat] Seconds, 10 by default. A connection that has been silent for that long is pinged,
 *   and given up after as long again.
 */

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 2000;
/** A browser cannot make a WebSocket wait, so past this much unread text a stream lets go and resumes later. */
const MOST_UNREAD_CHARACTERS = 8 << 20;
/** How long a consumer's name may be `in_use` at first, and how long its last ack may take. */
const PATIENCE_MS = 10_000;
/** An ack's reply waits behind unread events. The next ack goes out without it, lest a crash repeat much work. */
const LONGEST_ACK_WAIT_MS = 50;
/** With this many events unconfirmed the disk has stopped, and handling stops too, or cursors would fill memory. */
const MOST_UNCONFIRMED = 500_000;

/** A request or a subscription failed. `not_connected` means never sent; `outcome_unknown`, sent but not answered. */
export class ProxyError extends Error {
  /** @param {Failure} failure @param {Line} [reply] */
  constructor({ code, message, upstream }, reply = {}) {
    super(message);
    this.name = "ProxyError";
    this.code = code;
    this.upstream = upstream;
    this.reply = reply;
  }
}

/** Talks to one daemon. It connects when first needed. */
export class Client {
  #url;
  #options;
  /** @type {Connection | undefined} */
  #forRequests;
  /** @type {Set<{close(): void}>} */
  #readers = new Set();

  /** @param {string | URL} address Where the daemon's status page is. @param {ClientOptions} [options] */
  constructor(address, options = {}) {
    this.#url = socketURL(String(address).trim());
    this.#options = options;
  }

  /**
   * Any operation. It is never sent twice.
   * @param {string} op @param {Line} [options]
   * @returns {Promise<Line>} The reply, with the data of any parts in `parts`.
   */
  async request(op, options = {}) {
    if (!this.#forRequests || this.#forRequests.hasEnded) {
      this.#forRequests = this.#connect();
      this.#forRequests.keepsEvents = false; // Nobody would take the outcomes of durable sends.
    }
    return this.#forRequests.request({ ...options, op });
  }

  status() {
    return this.request("status");
  }

  /**
   * The current values once, as `updates`, or a channel's latest `messages`.
   * @param {string} server @param {SubscribeOptions} options
   */
  async get(server, options) {
    const reply = await this.request("get", { ...options, server });
    reply.messages?.forEach(decodeData);
    return reply;
  }

  /**
   * Resolves once the upstream has accepted `data`: text, a JSON value or a Uint8Array.
   * @param {string} server @param {any} data @param {Line} [options]
   */
  send(server, data, options = {}) {
    return this.request("send", { ...options, server, data });
  }

  /** @param {string} server @param {SubscribeOptions} options */
  subscribe(server, options) {
    return this.#stream({ ...options, op: "subscribe", server });
  }

  /**
   * Reads a stream of the journal.
   * @param {string} stream @param {ReadOptions} [options]
   */
  read(stream, options = {}) {
    return this.#stream({ ...options, op: "subscribe", stream });
  }

  /**
   * The states of one server or all, the current ones first.
   * @param {string} [server]
   */
  watch(server) {
    return this.#stream({ op: "watch", server });
  }

  /**
   * Owns a client function, and gives its calls.
   * @param {string} server @param {string} name
   */
  register(server, name) {
    return this.#stream({ op: "register", server, function: name });
  }

  /**
   * Gives each event of a stream of the journal to `handler`, and acknowledges it once that has finished.
   * It ends at `until`, with `signal` or with an error, and first waits until the last ack is on disk.
   * @param {string} stream @param {string} consumer @param {(event: FeedEvent) => unknown} handler
   * @param {ReadOptions & {signal?: AbortSignal}} options
   */
  async consume(stream, consumer, handler, { signal, ...options } = {}) {
    if (signal?.aborted) return;
    const run = new Consumer(new Dialer(() => this.#connect()), { ...options, op: "subscribe", stream, consumer });
    const stop = () => run.close();
    this.#readers.add(run);
    signal?.addEventListener("abort", stop);
    try {
      await run.feed(handler);
    } finally {
      signal?.removeEventListener("abort", stop);
      this.#readers.delete(run);
    }
  }

  /** Ends all of this client's streams, consumers and open requests. */
  close() {
    this.#forRequests?.close();
    this.#readers.forEach((reader) => reader.close());
  }

  #connect() {
    return new Connection(this.#url, this.#options);
  }

  /** @param {Line} request */
  #stream(request) {
    /** @type {Stream} */
    const stream = new Stream(new Dialer(() => this.#connect()), request, () => this.#readers.delete(stream));
    this.#readers.add(stream);
    return stream;
  }
}

/** The events of one subscription, on a connection of its own, for `for await`. Leaving the loop unsubscribes. */
export class Stream {
  #dialer;
  #resume;
  #onClose;
  #events = this.#read();

  /**
   * Streams come from a `Client`.
   * @param {Dialer} dialer @param {Line} request @param {() => void} onClose
   */
  constructor(dialer, request, onClose) {
    this.#dialer = dialer;
    this.#resume = new Resume(request);
    this.#onClose = onClose;
    /** The daemon's reply. If it is an error, reading throws that too. */
    this.opened = dialer.open(request);
    this.opened.catch(onClose);
  }

  /** The last cursor handed out, also with `live` or a gap. Give it as `since` to carry on in another page. */
  get cursor() {
    return this.#resume.cursor;
  }

  /**
   * A request on this stream's own connection, such as `respond`, or a `send` that `echo: false` should leave out.
   * @param {string} op @param {Line} [options]
   */
  async request(op, options = {}) {
    await this.opened;
    return this.#dialer.connection.request({ ...options, op });
  }

  close() {
    this.#dialer.close();
    this.#onClose();
  }

  [Symbol.asyncIterator]() {
    return this.#events;
  }

  /** @returns {AsyncGenerator<FeedEvent, void>} */
  async *#read() {
    try {
      await this.opened;
      for await (const lines of this.#batches()) {
        for (const line of lines) {
          if (this.#dialer.isClosed) return;
          if (isFailure(line)) throw new ProxyError(line.error, line);
          this.#resume.handedOut(line);
          yield /** @type {FeedEvent} */ (line);
          if (line.event === "end") return;
        }
      }
    } catch (error) {
      if (!this.#dialer.isClosed) throw error;
    } finally {
      this.close();
    }
  }

  /** The daemon's lines across connections, with our own notices between them. */
  async *#batches() {
    for (;;) {
      const { connection } = this.#dialer;
      yield* connection.batches();
      yield [this.#resume.lossNotice()];
      await this.#dialer.reopen(this.#resume.request(), isWorthRetrying);
      this.#dialer.backoff.reset();
      yield this.#resume.returnNotices(connection.isFull ? "slow" : "restart");
    }
  }
}

/** What a stream must remember to carry on over a new connection. */
class Resume {
  #request;
  #hasState;
  /** @type {Set<string>} */
  #itemsWithRows = new Set();
  /** @type {string | undefined} */
  #channelWithMembers;

  /** @param {Line} request */
  constructor(request) {
    /** @type {string | undefined} */
    this.cursor = request.since ?? undefined;
    this.#request = pinned(request);
    this.#hasState = !request.channel && !request.stream && /^(MERGE|COMMAND)$/i.test(request.mode ?? "MERGE");
    if (request.presence) this.#channelWithMembers = request.channel;
  }

  /**
   * Only what the application has been handed moves the cursor.
   * @param {Line} line
   */
  handedOut(line) {
    this.cursor = line.cursor ?? this.cursor;
    if (line.event === "update" && line.command) this.#itemsWithRows.add(line.item);
    if (line.event === "presence") this.#channelWithMembers = line.channel;
  }

  /** @returns {Line} */
  lossNotice() {
    if (this.#request.op === "subscribe") return { event: "subscription", state: "stale" };
    return { event: "gap", lost: null, reason: "restart" };
  }

  /**
   * The request for a new connection. It asks for nothing that would bring an old event again.
   * @returns {Line}
   */
  request() {
    if (this.#request.op !== "subscribe" || this.#hasState) return this.#request;
    return { ...this.#request, rewind: undefined, snapshot: undefined, since: this.cursor };
  }

  /** @param {string} reason Of the gap, if there is one. */
  returnNotices(reason) {
    /** @type {Line[]} */
    const notices = [];
    const { op, since, stream } = this.request();
    // With a cursor, the daemon knows whether anything is missing and says so itself.
    if (op === "subscribe" && !since && !stream) notices.push({ event: "gap", lost: null, reason });
    for (const item of this.#itemsWithRows) notices.push({ event: "snapshot-clear", item });
    this.#itemsWithRows.clear();
    if (this.#channelWithMembers) notices.push({ event: "snapshot-clear", channel: this.#channelWithMembers });
    return notices;
  }
}

/** One run of `consume`: keeps a subscription, hands out new events and acknowledges the handled ones. */
class Consumer {
  #dialer;
  #firstRequest;
  #laterRequest;
  #place = new Place();
  /**
   * The subscription that takes acks, while there is one.
   * @type {number | undefined}
   */
  #sub;
  #acksInFlight = 0;
  #ackedAt = 0;
  #isHandling = false;
  #isEnding = false;
  /** @type {number | undefined} */
  #lastAckTimer;

  /** @param {Dialer} dialer @param {Line} request */
  constructor(dialer, request) {
    this.#dialer = dialer;
    this.#firstRequest = request;
    this.#laterRequest = pinned(request);
  }

  /** @param {(event: FeedEvent) => unknown} handler */
  async feed(handler) {
    const errors = [];
    try {
      for await (const line of this.#lines()) {
        if (this.#isEnding || !this.#place.isNew(line)) continue;
        this.#isHandling = true;
        try {
          await handler(/** @type {FeedEvent} */ ({ ...line }));
          this.#place.wasHandled(line);
        } catch (error) {
          errors.push(error);
        }
        this.#isHandling = false;
        this.#isEnding ||= errors.length > 0 || line.event === "end";
        this.#acknowledge();
      }
    } catch (error) {
      if (!this.#dialer.isClosed) errors.push(error);
    }
    clearTimeout(this.#lastAckTimer);
    this.#dialer.close();
    if (errors.length > 0) throw errors[0];
    if (!this.#place.isConfirmed) throw outcomeUnknown("the last ack was not answered, so its events may come again");
  }

  /** Hands out nothing more, and ends once all that was handled is acknowledged. */
  close() {
    this.#isEnding = true;
    this.#acknowledge();
  }

  /** @returns {AsyncGenerator<Line, void>} */
  async *#lines() {
    let inUseUntil = performance.now() + PATIENCE_MS;
    /** @param {ProxyError} error */
    const mayRetry = (error) => (error.code === "in_use" ? performance.now() < inUseUntil : isWorthRetrying(error));
    const reopen = () => this.#dialer.reopen(this.#laterRequest, mayRetry);
    let reply = await this.#dialer.open(this.#firstRequest).catch((error) => {
      if (error.code === "not_connected" || !mayRetry(error)) throw error;
      return reopen();
    });
    inUseUntil = Infinity; // After a network's failure, the daemon may take long to miss our own last connection.
    for (; ; reply = await reopen()) {
      const { connection } = this.#dialer;
      this.#sub = reply.sub;
      this.#place.connected();
      connection.onFull = () => this.#stopFlow(connection);
      this.#acknowledge();
      yield* this.#linesOf(connection);
      this.#sub = undefined;
      yield { event: "subscription", state: "stale" };
    }
  }

  /** @param {Connection} connection */
  async *#linesOf(connection) {
    for await (const lines of connection.batches()) {
      for (const line of lines) {
        if (isFailure(line)) {
          if (isWorthRetrying(line.error)) return;
          throw new ProxyError(line.error, line);
        }
        yield line;
        while (this.#place.unconfirmedCount > MOST_UNCONFIRMED && !connection.hasEnded) await this.#dialer.pause();
      }
    }
  }

  /**
   * Stops the flow of events while the handler works off its backlog. A subscription whose `until` has long passed
   * brings none, but keeps the name and takes acks.
   * @param {Connection} connection
   */
  async #stopFlow(connection) {
    const sub = this.#sub;
    this.#sub = undefined;
    try {
      await connection.request({ op: "unsubscribe", sub });
      const reply = await connection.request({ ...this.#laterRequest, from: "start", until: new Date(0) });
      this.#sub = reply.sub;
      this.#acknowledge();
    } catch {
      connection.close(); // The next connection sends the acks.
    }
  }

  #acknowledge() {
    const cursor = this.#place.unsent;
    const isDue = this.#acksInFlight === 0 || this.#isEnding || performance.now() > this.#ackedAt + LONGEST_ACK_WAIT_MS;
    if (cursor !== undefined && this.#sub !== undefined && isDue) this.#sendAck(cursor);
    if (!this.#isEnding || this.#isHandling || this.#dialer.isClosed) return;
    if (this.#place.isConfirmed) this.#dialer.close();
    else this.#lastAckTimer ??= setTimeout(() => this.#dialer.close(), PATIENCE_MS);
  }

  /** @param {string} cursor */
  async #sendAck(cursor) {
    this.#place.unsent = undefined;
    this.#ackedAt = performance.now();
    this.#acksInFlight++;
    try {
      await this.#dialer.connection.request({ op: "ack", sub: this.#sub, cursor });
      this.#dialer.backoff.reset();
      this.#place.wasConfirmed(cursor);
    } catch (error) {
      const { code } = /** @type {ProxyError} */ (error);
      if (code === "bad_request") {
        this.#place.wasConfirmed(cursor); // The stream has started anew, and will not give that event again.
      } else {
        await this.#dialer.pause();
        this.#place.sendAgain();
      }
    }
    this.#acksInFlight--;
    if (!this.#dialer.isClosed) this.#acknowledge();
  }
}

/**
 * What a consumer's handler has had, and how much of it the daemon has on disk. A new connection starts after the
 * last ack, and so may repeat events. Cursors cannot be compared, so those that could come again are kept.
 */
class Place {
  /**
   * The cursor for the next ack.
   * @type {string | undefined}
   */
  unsent;
  /**
   * In order, from the last one that the daemon has confirmed.
   * @type {string[]}
   */
  #handled = [];
  /** @type {string | undefined} */
  #toConfirm;
  /** @type {string | undefined} */
  #confirmed;
  /** @type {Set<string>} */
  #repeatable = new Set();
  #isAtStart = true;
  /**
   * The snapshot at a starting place is many lines with one cursor, told apart by what they are about.
   * @type {Set<string> | undefined}
   */
  #subjectsAtStart;

  get isConfirmed() {
    return this.#toConfirm === this.#confirmed;
  }

  get unconfirmedCount() {
    return this.#handled.length;
  }

  connected() {
    this.#repeatable = new Set(this.#handled);
    this.#isAtStart = true;
    this.sendAgain();
  }

  sendAgain() {
    this.unsent = this.isConfirmed ? undefined : this.#toConfirm;
  }

  /**
   * False for a line that the handler has had. States are told again, since it heard `stale`.
   * @param {Line} line
   */
  isNew(line) {
    if (this.#repeatable.size === 0 || line.event === "subscription" || line.event === "end") return true;
    if (!this.#repeatable.has(line.cursor)) {
      if (["update", "message", "presence"].includes(line.event)) this.#repeatable.clear();
      return true;
    }
    if (line.cursor !== this.#handled.at(-1)) return false;
    if (!this.#subjectsAtStart) return line.event === "gap" && line.cursor !== this.#toConfirm;
    return !this.#subjectsAtStart.has(subjectOf(line));
  }

  /** @param {Line} line */
  wasHandled(line) {
    const { cursor, event } = line;
    if (cursor === undefined) return;
    if (cursor !== this.#handled.at(-1) && !this.#repeatable.has(cursor)) {
      this.#handled.push(cursor);
      this.#subjectsAtStart = this.#isAtStart ? new Set() : undefined;
    }
    this.#isAtStart = false;
    // A state needs no ack, and one would also cover a gap that follows with the same cursor.
    if (cursor !== this.#handled.at(-1) || event === "subscription") return;
    if (cursor !== this.#toConfirm) this.#toConfirm = this.unsent = cursor;
    if (event === "gap" && ["expired", "disk"].includes(line.reason)) this.#subjectsAtStart = new Set();
    this.#subjectsAtStart?.add(subjectOf(line));
    // Rows that are not handed out again must not be cleared.
    if (event !== "gap") this.#subjectsAtStart?.add(subjectOf({ event: "snapshot-clear", item: line.item }));
  }

  /** @param {string} cursor */
  wasConfirmed(cursor) {
    const index = this.#handled.indexOf(cursor);
    if (index < 0) return;
    this.#handled.splice(0, index);
    this.#confirmed = cursor;
  }
}

/** Makes a subscription on one connection after another, with pauses between the attempts. */
class Dialer {
  backoff = new Backoff();
  isClosed = false;
  #connect;
  /** @type {Set<() => void>} */
  #wakers = new Set();

  /** @param {() => Connection} connect */
  constructor(connect) {
    this.#connect = connect;
    this.connection = connect();
  }

  /**
   * One attempt.
   * @param {Line} request
   */
  async open(request) {
    try {
      return await this.connection.request(request);
    } catch (error) {
      this.connection.close();
      throw error;
    }
  }

  /**
   * Tries until it works, is refused for good or is closed.
   * @param {Line} request @param {(error: ProxyError) => boolean} mayRetry
   */
  async reopen(request, mayRetry) {
    this.connection.close();
    for (;;) {
      await this.pause();
      if (this.isClosed) throw notConnected("the stream is closed");
      this.connection = this.#connect();
      try {
        return await this.open(request);
      } catch (error) {
        if (!(error instanceof ProxyError && mayRetry(error))) throw error;
      }
    }
  }

  /**
   * Waits out the next delay, or until closed.
   * @returns {Promise<void>}
   */
  async pause() {
    if (this.isClosed) return;
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#wakers.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, this.backoff.next());
      this.#wakers.add(wake);
    });
  }

  close() {
    this.isClosed = true;
    this.connection.close();
    this.#wakers.forEach((wake) => wake());
  }
}

class Backoff {
  #delay = FIRST_DELAY_MS;

  next() {
    const delay = this.#delay;
    this.#delay = Math.min(delay * 2, LONGEST_DELAY_MS);
    return delay * (0.5 + Math.random() / 2);
  }

  reset() {
    this.#delay = FIRST_DELAY_MS;
  }
}

/** One WebSocket: signs in, matches replies to requests, queues events, and notices silence. */
class Connection {
  hasEnded = false;
  keepsEvents = true;
  /** Events after those that are queued have been dropped. */
  isFull = false;
  /** @type {() => void} */
  onFull = () => this.close();
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Map<number, {size: number, parts: any[], resolve(reply: Line): void, reject(error: Error): void}>} */
  #pending = new Map();
  #lastId = 0;
  /** @type {Line[]} */
  #events = [];
  #unreadCharacters = 0;
  #wakeReader = () => {};
  #silentBeats = 0;
  #heartbeat;
  /**
   * Requests wait for this, so that it is certain that one which fails here was not sent.
   * @type {Promise<void>}
   */
  #signedIn;
  /** @type {(error: unknown) => void} */
  #failSignIn = () => {};

  /** @param {string} url @param {ClientOptions} options */
  constructor(url, options) {
    this.#heartbeat = setInterval(() => this.#beat(), (options.heartbeat ?? 10) * 1000);
    this.#signedIn = new Promise((resolve, reject) => {
      this.#failSignIn = reject;
      this.#signIn(url, options).then(resolve, (error) => {
        reject(error);
        this.close();
      });
    });
  }

  /** @param {Line} request */
  async request(request) {
    await this.#signedIn;
    return this.#write(request);
  }

  /** The events, as many at a time as have come, until the connection has ended or dropped some. */
  async *batches() {
    for (;;) {
      if (this.#events.length > 0) {
        this.#unreadCharacters = 0;
        yield this.#events.splice(0);
      } else if (this.hasEnded || this.isFull) {
        return;
      } else {
        await new Promise((resolve) => (this.#wakeReader = () => resolve(undefined)));
      }
    }
  }

  close(cause = "the connection to rtproxyd was closed") {
    if (this.hasEnded) return;
    this.hasEnded = true;
    clearInterval(this.#heartbeat);
    this.#socket?.close();
    this.#failSignIn(notConnected(cause));
    for (const { reject } of this.#pending.values()) reject(outcomeUnknown(`no reply came: ${cause}`));
    this.#pending.clear();
    this.#wakeReader();
  }

  /** @param {string} url @param {ClientOptions} options */
  async #signIn(url, { token, name }) {
    const credential = await credentialFrom(token);
    if (this.hasEnded) return;
    const socket = (this.#socket = new WebSocket(url));
    // A browser does not tell a page why a WebSocket was refused.
    let cause = `cannot reach rtproxyd at ${url}: is it running, and is this page's origin in its allowedOrigins?`;
    socket.onclose = socket.onerror = () => this.close(cause);
    socket.onmessage = ({ data }) => this.#received(data);
    await new Promise((resolve) => (socket.onopen = resolve));
    cause = "the connection to rtproxyd ended";
    await this.#write({ op: "hello", token: credential, name });
  }

  /** @param {Line} request @returns {Promise<Line>} */
  async #write(request) {
    const socket = this.#socket;
    if (socket?.readyState !== WebSocket.OPEN) throw notConnected("the connection to rtproxyd has ended");
    const id = ++this.#lastId;
    const text = encodeRequest({ ...request, id });
    return new Promise((resolve, reject) => {
      this.#pending.set(id, { size: text.length, parts: [], resolve, reject });
      socket.send(text);
    });
  }

  /** Beats are counted, rather than time, because a hidden tab's timers are late and a sleeping machine has none. */
  #beat() {
    this.#silentBeats++;
    if (this.#silentBeats === 2) this.request({ op: "ping" }).catch(() => {});
    if (this.#silentBeats > 2) this.close("rtproxyd has stopped answering");
  }

  /** @param {string} message One or more whole lines. */
  #received(message) {
    this.#silentBeats = 0;
    if (!this.isFull && this.#unreadCharacters > MOST_UNREAD_CHARACTERS && !isSnapshot(this.#events.at(-1))) {
      this.isFull = true;
      this.onFull();
    }
    try {
      for (const text of message.split("\n")) if (text) this.#take(text);
    } catch (error) {
      this.close(`rtproxyd sent a line that cannot be read: ${error}`);
    }
    this.#wakeReader();
  }

  /** @param {string} text */
  #take(text) {
    const line = JSON.parse(text);
    if (line.event === undefined) return this.#answer(line);
    if (!this.keepsEvents || this.isFull) return;
    if (line.event === "message") line.raw = text;
    decodeData(line);
    this.#events.push(line);
    this.#unreadCharacters += text.length;
  }

  /** @param {Line} line */
  #answer(line) {
    const id = line.id ?? this.#idOfUnread(line.error);
    if (id === undefined) return this.close(line.error.message);
    const pending = this.#pending.get(id);
    if (!pending) return;
    if (line.more) return void pending.parts.push(line.data);
    this.#pending.delete(id);
    if (line.ok === false) pending.reject(new ProxyError(line.error, line));
    else pending.resolve(pending.parts.length > 0 ? { ...line, parts: pending.parts } : line);
  }

  /**
   * A line that the daemon could not read is refused without an id. Never blames one that went through.
   * @param {Failure} error
   */
  #idOfUnread({ code }) {
    const longestFirst = [...this.#pending].sort(([, one], [, other]) => other.size - one.size);
    if (code === "too_large" || (code === "bad_request" && longestFirst.length === 1)) return longestFirst[0]?.[0];
    return undefined;
  }
}

/** @param {string} message */
function notConnected(message) {
  return new ProxyError({ code: "not_connected", message });
}

/** @param {string} message */
function outcomeUnknown(message) {
  return new ProxyError({ code: "outcome_unknown", message });
}

/**
 * `unauthorized` is not among these: it has answered a fixed token, or a ticket that was fresh.
 * @param {Failure} error
 */
function isWorthRetrying({ code }) {
  return ["not_connected", "outcome_unknown", "limit", "session_limit", "disk"].includes(code);
}

/** @param {Line} line */
function isFailure(line) {
  return line.event === "subscription" && line.state === "failed";
}

/**
 * A snapshot that is cut starts again, and so might never end.
 * @param {Line | undefined} line
 */
function isSnapshot(line) {
  return line?.snapshot === true || line?.action === "present";
}

/** @param {Line} line */
function subjectOf({ event, item, key, member, connectionId, sessionId }) {
  return JSON.stringify([event, item, key, member, connectionId, sessionId]);
}

/** @param {ClientOptions["token"]} token */
async function credentialFrom(token) {
  try {
    return (typeof token === "function" ? await token() : token)?.trim();
  } catch (error) {
    throw error instanceof ProxyError ? error : notConnected(`no ticket could be fetched: ${error}`);
  }
}

/** @param {string} address */
function socketURL(address) {
  if (!/^((http|ws)s?:\/\/|[./])/i.test(address)) {
    throw new TypeError(`"${address}" is no address of rtproxyd: give a path, or start with http:// or https://`);
  }
  const { protocol, host, pathname } = new URL(address, globalThis.location?.href);
  return `${protocol.replace("http", "ws")}//${host}${pathname.replace(/(\/v1\/socket)?\/?$/, "/v1/socket")}`;
}

/**
 * Leaves out options that are null, and puts bytes in the protocol's form.
 * @param {Line} request
 */
function encodeRequest(request) {
  const line = Object.fromEntries(Object.entries(request).filter(([, value]) => value !== null));
  if (line.data instanceof ArrayBuffer) line.data = new Uint8Array(line.data);
  if (line.data instanceof Uint8Array) {
    line.data = btoa(Array.from(line.data, (byte) => String.fromCharCode(byte)).join(""));
    line.encoding = "base64";
  }
  return JSON.stringify(line);
}

/** @param {Line} line */
function decodeData(line) {
  if (line.encoding === "base64") line.data = Uint8Array.from(atob(line.data), (letter) => letter.charCodeAt(0));
}

/** The daemon takes a smaller number for an age in seconds. */
const EARLIEST_UNIX_MS = 1e11;
/** @type {Record<string, number>} */
const MILLISECONDS = { ms: 1, s: 1e3, sec: 1e3, m: 6e4, min: 6e4, h: 3.6e6, d: 8.64e7 };

/**
 * The request as a later connection must make it, for which `now` or an age would mean another time.
 * @param {Line} request
 */
function pinned(request) {
  if (!request.stream) return request;
  /** @param {When | undefined} when */
  const pin = (when) => {
    const text = String(when).trim().toLowerCase();
    const age = /^(\d+\.?\d*|\.\d+) *(ms|s|sec|m|min|h|d)?$/.exec(text);
    if (!age || Number(text) >= EARLIEST_UNIX_MS) return text === "now" ? Date.now() : when;
    return new Date(Math.max(0, Date.now() - Number(age[1]) * MILLISECONDS[age[2] ?? "s"]));
  };
  return { ...request, from: pin(request.from ?? "now"), until: pin(request.until) };
}
