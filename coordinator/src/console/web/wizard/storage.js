// Keeps a draft through a reload, for as long as the tab is open. No password is kept.

import { Lookup } from "../api.js";
import { Draft } from "./draft.js";
import { liftPasswords, secretVariables } from "./passwords.js";

/** Rows are not kept either, and a check is of the moment. */
const UNKEPT = ["preview", "check", "problems", "focus", "confirmation", "submission", "scheduling", "rival"];

/** @param {string} kind */
const keyOf = (kind) => `drover.draft.${kind}`;

/** @param {string} url */
const holdsPassword = (url) => liftPasswords(`{"${url}"`, {}) !== `{"${url}"`;

/** @param {import("./end.js").End} end */
function withoutPassword(end) {
  const kept = { ...end, password: "", hadPassword: end.hadPassword || end.password !== "" };
  const unconnected = { jdbcUrl: "", tables: undefined, description: undefined };
  return { ...kept, ...(holdsPassword(end.jdbcUrl) && unconnected), ...(holdsPassword(end.path) && { path: "" }) };
}

/**
 * @param {string} kind
 * @param {Draft} draft
 */
export function saveDraft(kind, draft) {
  const text = liftPasswords(draft.text, {});
  const isSecret = secretVariables(text);
  // A variable that the text no longer has may have stood for a password.
  const used = JSON.stringify([text, draft.filter, draft.fillings, draft.preSql, draft.postSql, draft.entries]);
  const isKept = (/** @type {string[]} */ [name, value]) =>
    used.includes(name) && !isSecret(name) && !holdsPassword(value);
  const kept = {
    ...Object.fromEntries(Object.entries(draft).filter(([name]) => !UNKEPT.includes(name))),
    source: withoutPassword(draft.source),
    target: withoutPassword(draft.target),
    variables: Object.fromEntries(Object.entries(draft.variables).filter(isKept)),
    text,
  };
  try {
    sessionStorage.setItem(keyOf(kind), draft.hasEnded ? "{}" : JSON.stringify(kept));
  } catch {
    // It is larger than the browser keeps.
    sessionStorage.removeItem(keyOf(kind));
  }
}

/** @param {string} kind */
export function loadDraft(kind) {
  const draft = new Draft();
  restore(draft, JSON.parse(sessionStorage.getItem(keyOf(kind)) ?? "{}"));
  return draft;
}

/**
 * @param {Record<string, any>} into
 * @param {Record<string, any>} kept
 */
function restore(into, kept) {
  for (const [name, value] of Object.entries(kept)) {
    if (into[name] instanceof Lookup) into[name].value = value.value;
    else if (typeof into[name] === "object" && !Array.isArray(value)) restore(into[name], value);
    else into[name] = value;
  }
}
