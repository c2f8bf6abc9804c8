import { Chart } from "./chart.js";
import { KeyedList, fromTemplate, partsOf, setState, setText } from "./dom.js";
import { clock, count, counted, size, visible } from "./format.js";

/** @typedef {import("./rtproxy.js").Line} Line */

const MOST_CONSUMERS = 50;

/** The journal's streams, and how far behind their consumers are. */
export class Journal {
  #section;
  #parts;
  /** @type {KeyedList<Line>} */
  #streams;
  /** @type {KeyedList<Line>} */
  #consumers;

  /** @param {HTMLElement} section @param {(stream: string) => void} watch Opens a board. */
  constructor(section, watch) {
    this.#section = section;
    this.#parts = partsOf(section);
    this.#streams = new KeyedList(this.#parts.streams, () => new StreamRow(watch));
    this.#consumers = new KeyedList(this.#parts.consumers, () => new ConsumerRow());
  }

  /** @param {Line} journal @param {Line[]} streams @param {Line[]} consumers */
  show(journal, streams, consumers) {
    const parts = this.#parts;
    this.#section.hidden = streams.length === 0 && journal.state !== "failing";
    setState(parts.state, journal.state);
    setText(parts.error, journal.error?.message ?? "");
    this.#streams.show(streams, (stream) => stream.name);
    setText(parts["streams-note"], streams.length === 0 ? "No stream that this token may read." : "");

    // The furthest behind are chosen, but keep their order, so that rows do not jump about.
    const chosen = new Set([...consumers].sort((one, other) => other.lag - one.lag).slice(0, MOST_CONSUMERS));
    const shown = consumers.filter((consumer) => chosen.has(consumer));
    this.#consumers.show(shown, ({ stream, name }) => JSON.stringify([stream, name]));
    let note = shown.length < consumers.length ? `The ${shown.length} slowest of ${count(consumers.length)}.` : "";
    if (consumers.length === 0) note = "No consumers.";
    setText(parts["consumers-note"], note);
  }
}

class StreamRow {
  element = fromTemplate("stream");
  #parts = partsOf(this.element);
  #watch;

  /** @param {(stream: string) => void} watch */
  constructor(watch) {
    this.#watch = watch;
  }

  /** @param {Line} stream */
  show(stream) {
    const parts = this.#parts;
    setText(parts.name, stream.name);
    setText(parts.about, `${stream.server} · ${stream.mode ?? "channel"}`);
    setState(parts.state, stream.state);
    const loss = stream.lost > 0 && `${counted(stream.lost, "event")} lost`;
    setText(parts.problem, [stream.error?.message, loss].filter(Boolean).map(visible).join(" · "));
    setText(parts.events, count(stream.events));
    setText(parts.size, size(stream.size));
    setText(parts.limit, stream.keepSize ? `of ${size(stream.keepSize)}` : "");
    setText(parts.newest, clock(stream.newest));
    parts.watch.setAttribute("aria-label", `Watch ${stream.name}`);
    parts.watch.onclick = () => this.#watch(stream.name);
  }
}

class ConsumerRow {
  element = fromTemplate("consumer");
  #parts = partsOf(this.element);
  #chart = new Chart(this.#parts.chart);

  /** @param {Line} consumer */
  show(consumer) {
    const parts = this.#parts;
    setText(parts.name, visible(consumer.name));
    setText(parts.about, consumer.ackedAt ? `${consumer.stream} · acked ${clock(consumer.ackedAt)}` : consumer.stream);
    setState(parts.state, consumer.expired ? "expired" : consumer.client === null ? "away" : "connected");
    setText(parts.lag, count(consumer.lag));
    this.#chart.add(consumer.lag ?? null);
  }
}
