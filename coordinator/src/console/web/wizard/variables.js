// A job's `${variables}`, which also stand in for its passwords wherever its text is shown.

import { h } from "../dom.js";
import { field, input } from "../parts.js";

const VARIABLE = /\$\{([\w.-]+)\}|(?<![\w$])\$([A-Za-z_]\w*)(?![\w$])/g;
const SECRET_NAME = /(password\d*|pwd|secret|(access|secret\.?|mask)Key|token)$/i;
const SECRET_VALUE =
  /((?:password|pwd|secret|accessKey|secret\.?Key|token)["']?\s*:\s*)("(?:[^"\\]|\\.)+"|'[^'\\]+'|\d+(?=\s*[,}]))/gi;
const SECRETS_IN_URLS = [/([?&;]\w{0,20}password=)([^&"'$\\\s]+)/gi, /(:\/\/[^:/"@\s]+:)([^"$\\\s]+)(?=@[^@"\s]*")/g];

/** @param {string} text */
export const variablesIn = (text) => [
  ...new Set([...text.matchAll(VARIABLE)].map(([, braced, bare]) => braced ?? bare)),
];

/**
 * A variable is a secret by its name, or by standing where a password does.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
export function secretVariables(text) {
  const places =
    /(?:(?:password|pwd|secret|accessKey|secret\.?Key|maskKey|token)["']?\s*[:=]\s*["']?|:\/\/[^:/"@\s]+:)[^\s"'@&]+/gi;
  const placed = [...text.matchAll(places)].flatMap(([place]) => variablesIn(place));
  return (name) => SECRET_NAME.test(name) || placed.includes(name);
}

/**
 * @param {string} text
 * @param {Record<string, string>} values
 */
export const substitute = (text, values) =>
  text.replace(VARIABLE, (mention, braced, bare) => values[braced ?? bare] || mention);

/**
 * The text with a variable in place of each password, whose value is added to `values`.
 * @param {string} text
 * @param {Record<string, string>} values
 */
export function liftPasswords(text, values) {
  const taken = new Set(variablesIn(text));
  let count = 0;
  /** @param {string} password */
  function lift(password) {
    while (taken.has(`password${++count}`));
    values[`password${count}`] = password;
    return `\${password${count}}`;
  }
  const lifted = text.replace(SECRET_VALUE, (whole, key, quoted) => {
    const password = unquote(quoted);
    const namesVariable = password !== null && /\$\{[\w.-]+\}|^\$\w+$/.test(password);
    return password === null || namesVariable ? whole : `${key}"${lift(password)}"`;
  });
  return SECRETS_IN_URLS.reduce((text, pattern) => text.replace(pattern, (_, key, value) => key + lift(value)), lifted);
}

/**
 * Null for an escape that only the coordinator's parser knows.
 * @param {string} quoted
 * @returns {string | null}
 */
function unquote(quoted) {
  if (/^\d/.test(quoted)) return quoted;
  try {
    return quoted.includes("\\") ? JSON.parse(quoted) : quoted.slice(1, -1);
  } catch {
    return null;
  }
}

/**
 * @param {string} text
 * @param {Record<string, string>} values
 * @param {() => unknown} changed
 */
export function variableFields(text, values, changed) {
  const isSecret = secretVariables(text);
  const fields = variablesIn(text).map((name) => {
    values[name] ??= "";
    const props = isSecret(name) ? { type: "password", autocomplete: "new-password" } : {};
    return field(`\${${name}}`, input(values, name, { ...props, name }, changed));
  });
  return fields.length > 0 && h("div", { class: "fields variables" }, fields);
}
