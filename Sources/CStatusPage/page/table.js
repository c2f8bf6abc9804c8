import { KeyedList, setText } from "./dom.js";
import { NOTHING, visible } from "./format.js";

/** @typedef {import("./rows.js").Row} Row */

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

/** Paints a board's rows. */
export class TableView {
  #heading;
  /** @type {KeyedList<Row>} */
  #rows;
  /**
   * For each column, whether its values are numbers; unknown until it has had one.
   * @type {boolean[]}
   */
  #isNumeric = [];

  /** @param {HTMLElement} heading @param {HTMLElement} body @param {boolean} showsTrends */
  constructor(heading, body, showsTrends) {
    this.#heading = heading;
    this.#rows = new KeyedList(body, () => new RowView(this.#isNumeric, showsTrends));
  }

  /** @param {import("./rows.js").Table} table */
  show({ columns, rows }) {
    if (columns.length !== this.#heading.children.length) {
      this.#heading.replaceChildren(...columns.map(() => document.createElement("th")));
      this.#rows.show([], () => {});
      this.#isNumeric.length = 0;
    }
    columns.forEach((name, index) => {
      const values = rows.map((row) => row.cells[index] ?? "").filter(Boolean);
      // A column that has once held text stays on the left, rather than swing as rows come and go.
      if (values.length > 0) this.#isNumeric[index] = this.#isNumeric[index] !== false && values.every(isNumber);
      setText(this.#heading.children[index], visible(name));
      this.#heading.children[index].classList.toggle("number", this.#isNumeric[index] === true);
    });
    this.#rows.show(rows, (row) => row.id);
  }
}

class RowView {
  element = document.createElement("tr");
  #isNumeric;
  #showsTrends;
  /** @type {Row["cells"]} */
  #shown = [];

  /** @param {boolean[]} isNumeric @param {boolean} showsTrends */
  constructor(isNumeric, showsTrends) {
    this.#isNumeric = isNumeric;
    this.#showsTrends = showsTrends;
  }

  /** @param {Row} row */
  show({ cells, notice, isOld = false }) {
    if (notice !== undefined) {
      this.element.className = "gap";
      setText(Object.assign(this.#cell(0), { colSpan: 1000 }), notice);
      return;
    }
    this.element.classList.toggle("old", isOld);
    cells.forEach((value, index) => {
      const cell = this.#cell(index);
      const previous = this.#shown[index];
      cell.classList.toggle("number", this.#isNumeric[index] === true);
      if (value === previous) return;
      setText(cell, value === null ? NOTHING : visible(value));
      cell.classList.toggle("muted", value === null);
      cell.classList.toggle("long", value !== null && value.length > 24);
      if (!this.#showsTrends) return;
      const change = isNumber(value) && isNumber(previous) ? Number(value) - Number(previous) : 0;
      cell.dataset.trend = change > 0 ? "up" : change < 0 ? "down" : "";
    });
    this.#shown = cells;
  }

  /** @param {number} index */
  #cell(index) {
    return this.element.cells[index] ?? this.element.insertCell();
  }
}

/** @param {string | null | undefined} text */
function isNumber(text) {
  return typeof text === "string" && text.length < 40 && NUMBER.test(text);
}
