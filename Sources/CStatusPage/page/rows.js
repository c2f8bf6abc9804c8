// What a board knows. Taking an event is cheap and touches no element; text is made only for rows that are painted.

import { count, counted, clock, describeGap, messageData } from "./format.js";

/**
 * @typedef {import("./rtproxy.js").FeedEvent} FeedEvent
 * @typedef {import("./rtproxy.js").Update} Update
 * @typedef {object} Row
 * @property {unknown} id The same for as long as the row exists.
 * @property {(string | null)[]} cells
 * @property {string} [notice] Stands in place of cells.
 * @property {boolean} [isOld] Not confirmed since a gap.
 * @typedef {{columns: string[], rows: Row[], note: string}} Table
 */

const MOST_TABLE_ROWS = 200;
const MOST_LOG_ROWS = 100;
const MOST_MEMBERS = 50;

/** The current values of MERGE items, or the current rows of COMMAND tables. */
export class CurrentState {
  showsTrends = true;
  #fields;
  #hasKeys;
  #resendsAfterGap;
  /**
   * By item, then by key. An item without a value has no entry below it.
   * @type {Map<string, Map<string | undefined, {update: Update, isOld: boolean}>>}
   */
  #items;

  /** @param {{items: string[], fields: string[], mode: string, stream?: string}} subject */
  constructor({ items, fields, mode, stream }) {
    this.#hasKeys = mode === "COMMAND";
    this.#fields = fields.filter((field) => !this.#hasKeys || (field !== "key" && field !== "command"));
    this.#resendsAfterGap = stream === undefined; // The journal stores only the values that a new session changes.
    this.#items = new Map(items.map((item) => [item, new Map()]));
  }

  /** @param {FeedEvent} event */
  take(event) {
    if (event.event === "update") {
      const rows = this.#items.get(event.item) ?? new Map();
      this.#items.set(event.item, rows);
      const row = rows.get(event.key) ?? {};
      if (event.command === "DELETE") rows.delete(event.key);
      else rows.set(event.key, Object.assign(row, { update: event, isOld: false }));
    } else if (event.event === "snapshot-clear" && event.item !== undefined) {
      this.#items.get(event.item)?.clear();
    } else if (event.event === "gap" && this.#resendsAfterGap && ["reconnect", "restart"].includes(event.reason)) {
      for (const rows of this.#items.values()) for (const row of rows.values()) row.isOld = true;
    }
  }

  /** @returns {Table} */
  table() {
    const showsItem = !this.#hasKeys || this.#items.size > 1;
    /** @type {Row[]} */
    const shown = [];
    let total = 0;
    for (const [item, rows] of this.#items) {
      const isEmptyItem = rows.size === 0 && !this.#hasKeys;
      total += isEmptyItem ? 1 : rows.size;
      if (isEmptyItem && shown.length < MOST_TABLE_ROWS) {
        shown.push({ id: item, cells: [item, ...this.#fields.map(() => null), null] });
      }
      for (const [key, row] of rows) {
        if (shown.length === MOST_TABLE_ROWS) break;
        const names = [...(showsItem ? [item] : []), ...(key === undefined ? [] : [key])];
        const cells = [...names, ...valuesOf(row.update, this.#fields), clock(row.update.time)];
        shown.push({ id: row, cells, isOld: row.isOld });
      }
    }
    const columns = [...(showsItem ? ["Item"] : []), ...(this.#hasKeys ? ["Key"] : []), ...this.#fields, "Received"];
    const note = total > shown.length ? `The first ${shown.length} of ${count(total)} rows.` : "";
    return { columns, rows: shown, note: total === 0 ? "No rows." : note };
  }
}

/** The latest events of DISTINCT and RAW items or of a channel, newest first, with each gap in its place. */
export class EventLog {
  showsTrends = false;
  #fields;
  #showsItem;
  /** @type {{event: FeedEvent, row?: Row}[]} */
  #entries = [];
  #total = 0;

  /** @param {{items?: string[], fields?: string[]}} subject A channel has neither. */
  constructor({ items, fields }) {
    this.#fields = fields;
    this.#showsItem = items?.length !== 1;
  }

  /** @param {FeedEvent} event */
  take(event) {
    if (event.event === "update" || event.event === "message") this.#total++;
    else if (event.event !== "gap") return;
    if (this.#entries.push({ event }) > MOST_LOG_ROWS) this.#entries.shift();
  }

  /** @returns {Table} */
  table() {
    const columns = this.#fields ? [...(this.#showsItem ? ["Item"] : []), ...this.#fields] : ["Name", "Data"];
    const rows = this.#entries.map((entry) => (entry.row ??= this.#rowOf(entry.event))).reverse();
    const kept = rows.filter((row) => !row.notice).length;
    let note = `${kept < this.#total ? `The latest ${kept} of ` : ""}${counted(this.#total, "event")}.`;
    if (this.#total === 0) note = "No events yet.";
    return { columns: ["Received", ...columns], rows, note };
  }

  /** @param {FeedEvent} event @returns {Row} */
  #rowOf(event) {
    if (event.event === "message") return { id: event, cells: [clock(event.time), event.name, messageData(event)] };
    if (event.event === "gap") return { id: event, cells: [], notice: `Gap: ${describeGap(event)}` };
    const update = /** @type {Update} */ (event);
    const item = this.#showsItem ? [update.item] : [];
    return { id: event, cells: [clock(update.time), ...item, ...valuesOf(update, this.#fields ?? [])] };
  }
}

/** Who is present on a channel. */
export class Members {
  /** @type {Map<string, string>} */
  #names = new Map();

  /** @param {FeedEvent} event */
  take(event) {
    if (event.event === "snapshot-clear" && event.channel !== undefined) this.#names.clear();
    if (event.event !== "presence") return;
    const id = JSON.stringify([event.member, event.connectionId, event.sessionId]);
    if (event.action === "leave") this.#names.delete(id);
    else this.#names.set(id, event.member);
  }

  /** Pairs of an id and a name, of which the last may stand for all the rest. */
  list() {
    const shown = [];
    for (const entry of this.#names) if (shown.push(entry) === MOST_MEMBERS) break;
    const rest = this.#names.size - shown.length;
    return rest > 0 ? [...shown, ["rest", `and ${count(rest)} more`]] : shown;
  }
}

/** @param {Update} update @param {string[]} fields */
function valuesOf(update, fields) {
  return fields.map((field) => (Object.hasOwn(update.fields, field) ? update.fields[field] : null));
}
