import { fromTemplate, partsOf, setText } from "./dom.js";
import { brief } from "./format.js";

const WINDOW_MS = 60_000;
/** A rate is the mean over about this long, or a slow feed would jump between none and one. */
const SMOOTHING_MS = 3500;

/** A small chart of the last minute, from zero to its peak. */
export class Chart {
  #parts;
  /** @type {{time: number, value: number | null}[]} */
  #points = [];

  /** @param {Element} parent */
  constructor(parent) {
    this.#parts = partsOf(parent.appendChild(fromTemplate("chart")));
  }

  /** @param {number | null} value Null breaks the line. */
  add(value) {
    const now = performance.now();
    this.#points.push({ time: now, value });
    while (this.#points[1]?.time < now - WINDOW_MS) this.#points.shift();

    const peak = Math.max(0, ...this.#points.map((point) => point.value ?? 0));
    /** @type {[number, number][][]} */
    const runs = [[]];
    for (const { time, value } of this.#points) {
      if (value === null) runs.push([]);
      else runs.at(-1)?.push([100 - ((now - time) / WINDOW_MS) * 100, 96 - (value / (peak || 1)) * 84]);
    }
    const drawn = runs.filter((run) => run.length > 1);
    const lines = drawn.map((run) => `M${run.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`);
    this.#parts.line.setAttribute("d", lines.join(""));
    this.#parts.area.setAttribute("d", lines.map((line, index) => `${line}V100H${drawn[index][0][0]}Z`).join(""));
    setText(this.#parts.title, `Peak in the last minute: ${brief(peak)}`);
  }
}

/** Shows how fast a running total grows, as a figure and a chart. */
export class Rate {
  #figure;
  #chart;
  /** @type {{time: number, total: number}[]} */
  #readings = [];

  /** @param {Element} root Has the parts `rate` and `chart`. */
  constructor(root) {
    const parts = partsOf(root);
    this.#figure = parts.rate;
    this.#chart = new Chart(parts.chart);
  }

  /** @param {number | null} total Null while it is unknown. */
  add(total) {
    const time = performance.now();
    if (total === null || total < (this.#readings.at(-1)?.total ?? 0)) this.#readings = [];
    while (this.#readings.length > 1 && this.#readings[0].time < time - SMOOTHING_MS) this.#readings.shift();
    const first = this.#readings.at(0);
    const rate = first && total !== null ? ((total - first.total) * 1000) / (time - first.time) : null;
    if (total !== null) this.#readings.push({ time, total });
    setText(this.#figure, brief(rate));
    this.#chart.add(rate);
  }
}
