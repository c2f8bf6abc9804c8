import { Board } from "./board.js";
import { KeyedList, partsOf, setText } from "./dom.js";
import { boardsInAddress, putBoardsInAddress } from "./address.js";

/** @typedef {import("./rtproxy.js").Line} Line */

const MOST_BOARDS = 24;
const MODES = ["MERGE", "DISTINCT", "COMMAND", "RAW"];
/**
 * What the form offers for each protocol. A recording may hold either.
 * @type {Record<string, string[]>}
 */
const KINDS = { lightstreamer: MODES, ably: ["channel"], databridges: ["channel"] };

/** The open boards, and the form that adds one. The page's address lists them, so a bookmark brings them back. */
export class Boards {
  #client;
  #section;
  #container;
  #form;
  /** @type {Board[]} */
  #boards = [];
  /** @type {Line[]} */
  #servers = [];
  /** @type {KeyedList<string>} */
  #serverOptions;
  /** @type {KeyedList<string>} */
  #kindOptions;

  /** @param {import("./rtproxy.js").Client} client @param {HTMLElement} section */
  constructor(client, section) {
    const parts = partsOf(section);
    this.#client = client;
    this.#section = section;
    this.#container = parts.boards;
    this.#form = /** @type {HTMLFormElement} */ (parts.form);
    this.#serverOptions = new KeyedList(this.#input("server"), optionView);
    this.#kindOptions = new KeyedList(this.#input("kind"), optionView);
    this.#form.onchange = () => this.#fitForm();
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.add(this.#typedQuery());
    };
    this.followAddress();
  }

  /** @param {Line[]} servers */
  offer(servers) {
    this.#servers = servers;
    this.#section.hidden = servers.length === 0 && this.#boards.length === 0;
    this.#serverOptions.show(servers.map((server) => server.name), String);
    this.#fitForm();
  }

  /**
   * Opens a board unless it is open, and goes to it.
   * @param {URLSearchParams} query
   */
  add(query) {
    const board = this.#open(query);
    this.#input("server").setCustomValidity(board ? "" : `Close a board first: ${MOST_BOARDS} are open.`);
    if (!board) return void this.#form.reportValidity();
    this.#remember();
    board.focus();
  }

  followAddress() {
    const wanted = boardsInAddress();
    const texts = wanted.map(String);
    for (const board of this.#boards) if (!texts.includes(String(board.query))) this.#close(board);
    wanted.forEach((query) => this.#open(query));
  }

  close() {
    this.#boards.forEach((board) => board.close());
  }

  /** @param {URLSearchParams} query */
  #open(query) {
    const existing = this.#boards.find((board) => String(board.query) === String(query));
    if (existing || this.#boards.length === MOST_BOARDS) return existing;
    /** @type {Board} */
    const board = new Board(this.#client, query, () => {
      this.#close(board);
      this.#remember();
      this.#input("server").focus();
    });
    this.#boards.push(board);
    this.#container.append(board.element);
    return board;
  }

  /** @param {Board} board */
  #close(board) {
    board.close();
    this.#boards = this.#boards.filter((other) => other !== board);
    this.#input("server").setCustomValidity("");
  }

  #remember() {
    putBoardsInAddress(this.#boards.map((board) => board.query));
  }

  #typedQuery() {
    const query = new URLSearchParams();
    for (const [key, typed] of new FormData(this.#form)) {
      const value = String(typed).trim();
      if (key !== "kind" && value !== "") query.set(key, value);
      if (key === "kind" && MODES.includes(value)) query.set("mode", value);
    }
    return query;
  }

  /** Shows the inputs that the chosen server and kind take. */
  #fitForm() {
    const server = this.#servers.find(({ name }) => name === this.#input("server").value);
    this.#kindOptions.show(KINDS[server?.protocol] ?? [...MODES, "channel"], String);
    const isChannel = this.#input("kind").value === "channel";
    for (const name of ["items", "fields", "dataAdapter", "channel", "presence"]) {
      const input = this.#input(name);
      input.disabled = isChannel !== (name === "channel" || name === "presence");
      /** @type {HTMLElement} */ (input.parentElement).hidden = input.disabled;
    }
  }

  /** @param {string} name */
  #input(name) {
    return /** @type {HTMLInputElement} */ (this.#form.elements.namedItem(name));
  }
}

function optionView() {
  const element = document.createElement("option");
  return { element, show: (/** @type {string} */ text) => setText(element, text) };
}
