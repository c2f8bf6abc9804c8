// Numbers, times and feed text as the page shows them.

const LONGEST_TEXT = 500;
const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

export const NOTHING = "–";

/** @param {number | null | undefined} number */
export function count(number) {
  return typeof number === "number" ? WHOLE.format(number) : NOTHING;
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null} number */
export function brief(number) {
  return number === null ? NOTHING : SHORT.format(number < 10 ? number : Math.round(number));
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours === 0) return `${minutes} min`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * A time of day, with its date unless that is today. An age would be wrong where the two machines' clocks differ.
 * @param {number | null | undefined} unixMilliseconds
 */
export function clock(unixMilliseconds) {
  const date = new Date(unixMilliseconds ?? NaN);
  if (Number.isNaN(date.getTime())) return NOTHING;
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

/**
 * Shortens a feed's text, and spells out the characters that are invisible or would reorder their neighbours.
 * @param {string} text
 */
export function visible(text) {
  const start = text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text;
  return start.replace(/[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
}

/** @param {import("./rtproxy.js").Message} message */
export function messageData({ data, raw }) {
  if (typeof data === "string") return data;
  if (data instanceof Uint8Array) {
    const start = Array.from(data.subarray(0, 32), (byte) => byte.toString(16).padStart(2, "0"));
    return `${counted(data.length, "byte")}: ${start.join(" ")}${data.length > start.length ? " …" : ""}`;
  }
  // Where the browser can, numbers keep the publisher's digits: a 64-bit id would otherwise be rounded.
  const { rawJSON } = /** @type {any} */ (JSON);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keepDigits = (_, value, context) => (typeof value === "number" && context ? rawJSON(context.source) : value);
  return JSON.stringify(rawJSON ? JSON.parse(raw, keepDigits).data : data) ?? "";
}

/** @type {Record<string, string>} */
const GAP_CAUSES = {
  slow: "this page fell behind",
  reconnect: "the server began a new session",
  upstream: "the server reported a loss",
  expired: "they are no longer kept",
  restart: "the daemon was away",
  disk: "the journal's disk failed",
};

/** @param {import("./rtproxy.js").Gap} gap */
export function describeGap({ lost, reason, item }) {
  const what = typeof lost === "number" ? `${counted(lost, "event")} lost` : "events may be missing";
  return `${what}${item ? ` in ${visible(item)}` : ""} (${GAP_CAUSES[reason] ?? reason})`;
}
