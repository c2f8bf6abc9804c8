// Signing in and out.

import { takeTicketFromAddress } from "./address.js";
import { Dashboard } from "./dashboard.js";
import { setText } from "./dom.js";
import { Client, ProxyError } from "./rtproxy.js";

/** Several daemons may be behind one origin, each below a path of its own. */
const STORAGE_KEY = `rtproxy token ${location.pathname}`;
const HEARTBEAT_SECONDS = 6;

const signInPage = /** @type {HTMLElement} */ (document.getElementById("sign-in"));
const problem = /** @type {HTMLElement} */ (document.getElementById("sign-in-problem"));
const tokenInput = /** @type {HTMLInputElement} */ (document.getElementById("token"));

/** @type {Client | undefined} */
let client;
/** @type {Dashboard | undefined} */
let dashboard;

/** @param {string} token */
async function signIn(token) {
  disconnect();
  setText(problem, "");
  const attempt = (client = new Client("./", { token, name: "status page", heartbeat: HEARTBEAT_SECONDS }));
  try {
    const status = await attempt.status();
    storage()?.setItem(STORAGE_KEY, token);
    tokenInput.value = "";
    signInPage.hidden = true;
    dashboard = new Dashboard(attempt, status, signOut);
    document.body.append(dashboard.element);
    dashboard.focus();
  } catch (error) {
    if (!(error instanceof ProxyError)) throw error;
    if (attempt === client) signOut(error);
  }
}

/** @param {ProxyError} [refusal] */
function signOut(refusal) {
  setText(problem, refusal ? `${dashboard ? "Signed out" : "Not signed in"}: ${refusal.message}` : "");
  disconnect();
  storage()?.removeItem(STORAGE_KEY);
  signInPage.hidden = false;
  tokenInput.focus();
  tokenInput.select();
}

function disconnect() {
  dashboard?.close();
  client?.close();
  dashboard = client = undefined;
}

/** A browser that blocks cookies has none, and then a reload signs out. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

signInPage.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(tokenInput.value);
});

window.onhashchange = () => {
  const ticket = takeTicketFromAddress();
  if (ticket) signIn(ticket);
  else dashboard?.boards.followAddress();
};

const known = takeTicketFromAddress() || storage()?.getItem(STORAGE_KEY);
if (known) signIn(known);
else signOut();
