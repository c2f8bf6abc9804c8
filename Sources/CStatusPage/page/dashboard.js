import { Boards } from "./boards.js";
import { fromTemplate, partsOf, setState, setText } from "./dom.js";
import { clock, duration } from "./format.js";
import { Journal } from "./journal.js";
import { Servers } from "./servers.js";

/**
 * @typedef {import("./rtproxy.js").Line} Line
 * @typedef {import("./rtproxy.js").ProxyError} ProxyError
 */

const POLL_MS = 1000;

/** All that a signed-in user sees. */
export class Dashboard {
  element = fromTemplate("dashboard");
  #parts = partsOf(this.element);
  #servers = new Servers(this.#parts);
  #journal = new Journal(this.#parts.journal, (stream) => this.boards.add(new URLSearchParams({ stream })));
  #client;
  #signOut;
  #heardAt = Date.now();
  #isClosed = false;

  /**
   * @param {import("./rtproxy.js").Client} client
   * @param {Line} status Its first reply to `status`.
   * @param {(refusal?: ProxyError) => void} signOut
   */
  constructor(client, status, signOut) {
    this.#client = client;
    this.#signOut = signOut;
    this.boards = new Boards(client, this.#parts["boards-section"]);
    this.#parts["sign-out"].onclick = () => signOut();
    this.#showStatus(status);
    this.#keepPolling(status);
  }

  focus() {
    this.#parts.heading.focus();
  }

  close() {
    this.#isClosed = true;
    this.boards.close();
    this.#client.close();
    this.element.remove();
  }

  /** @param {Line} status */
  async #keepPolling(status) {
    while (!this.#isClosed) {
      await this.#pollJournal(status.journal);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (this.#isClosed) return;
      try {
        status = await this.#client.status();
        this.#showStatus(status);
      } catch (error) {
        if (!this.#isClosed) this.#showFailure(/** @type {ProxyError} */ (error));
      }
    }
  }

  /** @param {Line} journal */
  async #pollJournal(journal) {
    if (this.element.classList.contains("offline")) return;
    /** @type {(op: string) => Promise<Line[]>} */
    const list = async (op) => (journal.state === "off" ? [] : (await this.#client.request(op))[op]);
    try {
      this.#journal.show(journal, ...(await Promise.all([list("streams"), list("consumers")])));
    } catch (error) {
      // A lost connection shows at the next `status`.
      if (/** @type {ProxyError} */ (error).code === "disk") this.#journal.show({ state: "failing", error }, [], []);
    }
  }

  /** @param {Line} status */
  #showStatus(status) {
    this.#heardAt = Date.now();
    setText(this.#parts.about, `${location.host} · version ${status.version} · up ${duration(status.uptime)}`);
    this.#showConnection("live", status.configuration?.error?.message ?? "");
    this.#servers.show(status);
    this.boards.offer(status.servers);
  }

  /** @param {ProxyError} error */
  #showFailure(error) {
    if (error.code === "unauthorized") return this.#signOut(error);
    const cause = ["not_connected", "outcome_unknown"].includes(error.code) ? "" : ` (${error.message})`;
    const problem = `The daemon does not answer${cause}. This is how it was at ${clock(this.#heardAt)}.`;
    this.#showConnection("reconnecting", problem);
    this.#servers.showOutage();
  }

  /** @param {"live" | "reconnecting"} state @param {string} problem */
  #showConnection(state, problem) {
    this.element.classList.toggle("offline", state !== "live");
    setState(this.#parts.connection, state);
    setText(this.#parts.problem, problem);
  }
}
