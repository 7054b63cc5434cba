// Calls to the coordinator that served this page.

/** @import {Calls} from "./messages.js" */
import { redraw } from "./dom.js";
import { t } from "./language.js";

// Never a cookie, which the browser would send along with another site's requests.
const TOKEN = "drover.token";

export const session = {
  needsToken: false,
  /** @type {boolean | null} Null until the coordinator has said. */
  isReadOnly: null,
  /** When the coordinator last answered a call. */
  answeredAt: 0,
  get token() {
    return sessionStorage.getItem(TOKEN) ?? "";
  },
  set token(token) {
    sessionStorage.setItem(TOKEN, token);
  },
};

/** The call may or may not have taken effect, and another may succeed. */
export class Outage extends Error {}

/**
 * @param {string} name
 * @param {object} request
 */
export async function post(name, request) {
  const token = session.token;
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(request) }).catch(() => {
    throw new Outage(t("The coordinator cannot be reached."));
  });
  if (response.ok) {
    session.answeredAt = Date.now();
    return response;
  }
  session.needsToken ||= response.status === 401 && token === session.token;
  if (response.status === 401) throw new Error(t("The coordinator does not accept this token."));
  const refusal = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  throw new ([502, 503, 504].includes(response.status) ? Outage : Error)(refusal.error);
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Calls[Name][0]} request
 * @returns {Promise<Calls[Name][1]>}
 */
export async function call(name, request) {
  return (await post(name, request)).json();
}

/** A request that is sent twice with one id takes effect once. */
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * The state of the latest of a series of calls. The reply to an earlier one is dropped.
 * @template {keyof Calls} Name
 */
export class Lookup {
  /** @type {Calls[Name][1] | null} */
  value = null;
  error = "";
  busy = false;
  #turn = 0;

  /** @param {Name} name */
  constructor(name) {
    this.name = name;
  }

  /**
   * Gives null if the call failed or was overtaken.
   * @param {Calls[Name][0]} request
   */
  async load(request) {
    const turn = ++this.#turn;
    this.busy = true;
    redraw();
    const outcome = await call(this.name, request).then(
      (value) => ({ value, error: "" }),
      (error) => ({ value: null, error: messageOf(error) }),
    );
    if (turn !== this.#turn) return null;
    Object.assign(this, outcome, { busy: false });
    redraw();
    return this.value;
  }

  clear() {
    this.#turn++;
    Object.assign(this, { value: null, error: "", busy: false });
  }
}

/**
 * @param {string} name
 * @param {Blob} contents
 */
export function saveFile(name, contents) {
  const href = URL.createObjectURL(contents);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
