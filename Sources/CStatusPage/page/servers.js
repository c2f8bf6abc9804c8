import { Rate } from "./chart.js";
import { KeyedList, fromTemplate, partsOf, setState, setText, setTonedText } from "./dom.js";
import { clock, count, counted, duration, size, visible } from "./format.js";

/** @typedef {import("./rtproxy.js").Line} Line */

/** The totals, and a card for each server. */
export class Servers {
  #parts;
  #received;
  #delivered;
  /** @type {KeyedList<Line>} */
  #cards;
  /** @type {Line[]} */
  #servers = [];

  /** @param {Record<string, HTMLElement>} parts Of the dashboard. */
  constructor(parts) {
    this.#parts = parts;
    this.#received = new Rate(parts["total-received"]);
    this.#delivered = new Rate(parts["total-delivered"]);
    this.#cards = new KeyedList(parts.servers, () => new ServerCard());
  }

  /** @param {Line} status The reply to `status`. */
  show(status) {
    const parts = this.#parts;
    /** @param {Line[]} servers */
    const names = (servers) => servers.map((server) => server.name).join();
    // A server that a reload reveals brings its whole total, which is no burst of events.
    const hasSameServers = names(status.servers) === names(this.#servers) || this.#servers.length === 0;
    this.#servers = status.servers;
    /** @param {string} key */
    const total = (key) => this.#servers.reduce((sum, server) => sum + server[key], 0);

    this.#received.add(hasSameServers ? total("received") : null);
    this.#delivered.add(hasSameServers ? total("delivered") : null);
    setText(parts.clients, count(status.clients));
    const upstream = count(total("upstreamSubscriptions"));
    setText(parts.subscriptions, `${counted(total("subscriptions"), "subscription")}, ${upstream}\u00a0upstream`);
    setText(parts.memory, size(status.memory));
    setText(parts["memory-limit"], `of ${size(status.maxMemory)} allowed`);
    parts["memory-share"].setAttribute("value", String(status.memory / status.maxMemory));
    parts["no-servers"].hidden = this.#servers.length > 0;
    this.#cards.show(this.#servers, (server) => server.name);
  }

  /** The daemon is away: the charts move on without a line, and the rest stays as it was. */
  showOutage() {
    this.#received.add(null);
    this.#delivered.add(null);
    const withoutTotals = this.#servers.map((server) => ({ ...server, received: null, delivered: null }));
    this.#cards.show(withoutTotals, (server) => server.name);
  }
}

class ServerCard {
  element = fromTemplate("server");
  #parts = partsOf(this.element);
  #received = new Rate(this.#parts.received);
  #delivered = new Rate(this.#parts.delivered);

  /** @param {Line} server */
  show(server) {
    const parts = this.#parts;
    const state = server.state === "connected" && server.stale ? "stale" : server.state;
    setText(parts.name, server.name);
    setText(parts.about, `${server.protocol} · since ${clock(server.since)}`);
    setState(parts.state, state);
    parts.state.title = server.detail ?? "";
    const retry = typeof server.retryIn === "number" && `next try in ${duration(Math.ceil(server.retryIn))}`;
    const problem = [server.error?.message, server.warning, retry].filter(Boolean).map(visible).join(" · ");
    setTonedText(parts.problem, problem, state === "failed" ? "bad" : "warn");
    this.#received.add(server.received);
    this.#delivered.add(server.delivered);
    setText(parts.subscriptions, count(server.subscriptions));
    setText(parts.upstream, count(server.upstreamSubscriptions));
    setText(parts.sends, count(server.waitingSends + server.durableSends));
    setTonedText(parts.lost, count(server.lost), server.lost > 0 ? "bad" : "plain");
  }
}
