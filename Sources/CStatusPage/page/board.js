import { KeyedList, fromTemplate, partsOf, setState, setText, setTonedText } from "./dom.js";
import { clock, counted, describeGap, visible } from "./format.js";
import { CurrentState, EventLog, Members } from "./rows.js";
import { TableView } from "./table.js";

/**
 * @typedef {import("./rtproxy.js").Client} Client
 * @typedef {import("./rtproxy.js").FeedEvent} FeedEvent
 * @typedef {import("./rtproxy.js").Line} Line
 */

/** Nobody reads faster than this, so the daemon conflates tables to it and the page paints no more often. */
const UPDATES_A_SECOND = 4;

/** One subscription, shown live. */
export class Board {
  element = fromTemplate("board");
  #parts = partsOf(this.element);
  #client;
  /** @type {import("./rtproxy.js").Stream | undefined} */
  #stream;
  /** @type {{model: CurrentState | EventLog, view: TableView} | undefined} */
  #table;
  #members = new Members();
  #memberList = new KeyedList(this.#parts.members, memberView);
  #state = "pending";
  #problem = "";
  #gapCount = 0;
  #lastGap = "";
  #isPaused = false;
  #isPaintDue = false;
  #isClosed = false;
  #paintedAt = -Infinity;

  /**
   * @param {Client} client
   * @param {URLSearchParams} query A `stream`; or a `server`, with a `channel` or with `items` and `fields`.
   * @param {() => void} onClose Called when the user closes it.
   */
  constructor(client, query, onClose) {
    const parts = this.#parts;
    this.#client = client;
    this.query = query;
    const name = visible(query.get("stream") ?? query.get("channel") ?? words(query.get("items")).join(", "));
    const kind = query.has("channel") ? "channel" : modeIn(query);
    setText(parts.name, name);
    parts.name.title = name;
    setText(parts.about, query.has("stream") ? "from the journal" : visible(`${query.get("server")} · ${kind}`));
    this.element.setAttribute("aria-label", `Board of ${name}`);
    parts.scroller.setAttribute("aria-label", `Rows of ${name}`);
    parts.close.onclick = onClose;
    parts.retry.onclick = () => {
      this.focus();
      this.#follow();
    };
    parts.pause.onclick = () => {
      this.#isPaused = !this.#isPaused;
      this.#paint();
    };
    this.#follow();
  }

  focus() {
    this.#parts.scroller.focus();
  }

  close() {
    this.#isClosed = true;
    this.#stream?.close();
    this.element.remove();
  }

  async #follow() {
    this.#setState("pending", "");
    try {
      const subject = await this.#subject();
      if (this.#isClosed) return;
      const { stream, server, ...options } = subject;
      const model = ["MERGE", "COMMAND"].includes(subject.mode) ? new CurrentState(subject) : new EventLog(subject);
      this.element.classList.toggle("log", model instanceof EventLog);
      this.#parts.rows.replaceChildren();
      this.#table = { model, view: new TableView(this.#parts.columns, this.#parts.rows, model.showsTrends) };
      this.#members = new Members();
      this.#stream = stream === undefined ? this.#client.subscribe(server, options) : this.#client.read(stream);
      for await (const event of this.#stream) {
        model.take(event);
        this.#members.take(event);
        this.#noteTrouble(event);
        this.#paintSoon();
      }
    } catch (error) {
      this.#setState("failed", /** @type {Error} */ (error).message);
    }
  }

  /**
   * Only these keys are taken from the query, since anybody may have written the link that holds it.
   * @returns {Promise<Line & {items: string[], fields: string[], mode: string}>}
   */
  async #subject() {
    const query = this.query;
    const [stream, server, channel] = ["stream", "server", "channel"].map((key) => query.get(key) ?? undefined);
    if (stream !== undefined) {
      /** @type {any[]} */
      const streams = (await this.#client.request("streams")).streams;
      return { ...streams.find((entry) => entry.name === stream), stream };
    }
    if (channel !== undefined) return /** @type {any} */ ({ server, channel, presence: query.has("presence") });
    const mode = modeIn(query);
    const fields = words(query.get("fields"));
    return {
      server,
      mode,
      items: words(query.get("items")),
      fields: mode === "COMMAND" ? [...new Set(["key", "command", ...fields])] : fields,
      dataAdapter: query.get("dataAdapter"),
      snapshot: mode !== "RAW",
      maxFrequency: mode === "MERGE" || mode === "COMMAND" ? UPDATES_A_SECOND : null,
    };
  }

  /** @param {FeedEvent} event */
  #noteTrouble(event) {
    if (event.event === "subscription") {
      const fallback = event.state === "stale" ? "The feed is interrupted, so these values may be old." : "";
      this.#setState(event.state, event.error?.message ?? event.warning ?? fallback);
    } else if (event.event === "gap") {
      this.#gapCount++;
      this.#lastGap = `at ${clock(event.time ?? Date.now())}: ${describeGap(event)}`;
    }
  }

  /** @param {string} state @param {string} problem */
  #setState(state, problem) {
    this.#state = state;
    this.#problem = problem;
    this.#paintSoon();
  }

  /** A hidden tab gets no frames, and so paints nothing. */
  #paintSoon() {
    if (this.#isPaintDue) return;
    this.#isPaintDue = true;
    const paint = () => {
      this.#isPaintDue = false;
      this.#paint();
    };
    const wait = this.#paintedAt + 1000 / UPDATES_A_SECOND - performance.now();
    setTimeout(() => requestAnimationFrame(paint), Math.max(0, wait));
  }

  #paint() {
    const parts = this.#parts;
    const state = this.#isPaused && this.#state === "live" ? "paused" : this.#state;
    this.#paintedAt = performance.now();
    this.element.dataset.state = state;
    setState(parts.state, state);
    setTonedText(parts.problem, visible(this.#problem), state === "failed" ? "bad" : "warn");
    const gaps = this.#gapCount === 1 ? "A gap" : `${counted(this.#gapCount, "gap")}, the last`;
    setText(parts.gaps, this.#gapCount > 0 ? `${gaps} ${this.#lastGap}` : "");
    setText(parts.pause, this.#isPaused ? "Resume" : "Pause");
    parts.pause.hidden = state === "failed";
    parts.retry.hidden = state !== "failed";
    if (this.#isPaused || !this.#table) return;
    const table = this.#table.model.table();
    this.#table.view.show(table);
    setText(parts.note, table.note);
    this.#memberList.show(this.#members.list(), ([id]) => id);
  }
}

function memberView() {
  const element = document.createElement("li");
  return { element, show: (/** @type {string[]} */ [, name]) => setText(element, visible(name)) };
}

/** @param {URLSearchParams} query */
function modeIn(query) {
  return (query.get("mode") ?? "MERGE").toUpperCase();
}

/**
 * The names in a list with commas or spaces. One that holds either is put in double quotes.
 * @param {string | null} text
 */
function words(text) {
  return [...new Set(Array.from((text ?? "").matchAll(/"([^"]+)"|[^\s,]+/g), (match) => match[1] ?? match[0]))];
}
