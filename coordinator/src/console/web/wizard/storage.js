// Keeps a draft through a reload, for as long as the tab is open. No password is kept.

import { Lookup } from "../api.js";
import { Draft } from "./draft.js";
import { liftPasswords, secretVariables } from "./variables.js";

/** @param {string} kind */
const keyOf = (kind) => `drover.draft.${kind}`;

/**
 * @param {string} kind
 * @param {Draft} draft
 */
export function saveDraft(kind, draft) {
  const secret = secretVariables(draft.text);
  const variables = Object.fromEntries(Object.entries(draft.variables).filter(([name]) => !secret(name)));
  /** @param {import("./draft.js").End} end */
  const safe = ({ choice, jdbcUrl, username, password, hadPassword, table, tables, description }) => {
    const holdsPassword = liftPasswords(`"${jdbcUrl}"`, {}) !== `"${jdbcUrl}"`;
    const login = { jdbcUrl: holdsPassword ? "" : jdbcUrl, username, hadPassword: hadPassword || password !== "" };
    return { choice, ...login, table, tables, description };
  };
  const [text, generated] = [draft.text, draft.generated].map((text) => liftPasswords(text, {}));
  // Rows are not kept either, and a check is of the moment.
  const unkept = { preview: undefined, check: undefined, submission: undefined, scheduling: undefined };
  const kept = {
    ...draft,
    ...unkept,
    source: safe(draft.source),
    target: safe(draft.target),
    text,
    generated,
    variables,
  };
  const hasEnded = draft.submission.value || draft.scheduling.value;
  try {
    sessionStorage.setItem(keyOf(kind), hasEnded ? "{}" : JSON.stringify(kept));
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
