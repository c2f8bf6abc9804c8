// Everything that the page shows goes in as text, through `setText`.

/**
 * A copy of one of index.html's templates.
 * @param {string} name
 */
export function fromTemplate(name) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(`${name}-template`));
  return /** @type {HTMLElement} */ (document.importNode(template.content, true).firstElementChild);
}

/**
 * The elements below `root` by their `data-part`.
 * @param {Element} root
 * @returns {Record<string, HTMLElement>}
 */
export function partsOf(root) {
  const parts = root.querySelectorAll("[data-part]");
  return Object.fromEntries(Array.from(parts, (part) => [part.getAttribute("data-part"), part]));
}

/**
 * Leaves unchanged text alone, which keeps a selection and spares a screen reader.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/** @param {HTMLElement} element @param {string} text @param {Tone} tone */
export function setTonedText(element, text, tone) {
  setText(element, text);
  if (element.dataset.tone !== tone) element.dataset.tone = tone;
}

/** @type {Record<string, Tone>} */
const TONES = {
  connected: "good",
  live: "good",
  ok: "good",
  connecting: "warn",
  disconnected: "warn",
  opening: "warn",
  pending: "warn",
  reconnecting: "warn",
  stale: "warn",
  suspended: "warn",
  expired: "bad",
  failed: "bad",
  failing: "bad",
};

/** @param {HTMLElement} pill @param {string} state */
export function setState(pill, state) {
  setTonedText(pill, state, TONES[state] ?? "plain");
}

/**
 * Keeps one child for each entry of a list. Children are reused, and so keep their focus and their charts.
 * @template Entry
 */
export class KeyedList {
  #parent;
  #create;
  /** @type {Map<unknown, {element: Element, show(entry: Entry): void}>} */
  #views = new Map();

  /** @param {Element} parent @param {() => {element: Element, show(entry: Entry): void}} create */
  constructor(parent, create) {
    this.#parent = parent;
    this.#create = create;
  }

  /** @param {Entry[]} entries @param {(entry: Entry) => unknown} keyOf */
  show(entries, keyOf) {
    const wanted = new Map(entries.map((entry) => [keyOf(entry), entry]));
    for (const [key, view] of this.#views) {
      if (wanted.has(key)) continue;
      view.element.remove();
      this.#views.delete(key);
    }
    let next = this.#parent.firstElementChild;
    for (const [key, entry] of wanted) {
      const view = this.#views.get(key) ?? this.#create();
      this.#views.set(key, view);
      view.show(entry);
      if (view.element === next) next = next.nextElementSibling;
      else this.#parent.insertBefore(view.element, next);
    }
  }
}
