// Variables stand in for a job's passwords wherever its text is shown or kept.

import { isJson, variablesIn } from "./spelling.js";

/** Surrounds a password's place until it has its number. It is a character for private use. */
const MARK = "\u{10fffc}";

const KEY = String.raw`(?:password|pwd|secret|accessKey|secret\.?Key|maskKey|token)`;
const SECRET_NAME = new RegExp(String.raw`${KEY}\d*$`, "i");
const SECRET_PLACE = new RegExp(String.raw`(?:${KEY}["']?\s*[:=]\s*["']?|://[^:/"@\s]+:)[^\s"'@&]+`, "gi");
const QUOTED = new RegExp(String.raw`(${KEY}["']?\s*:[ \t]*)("(?:[^"\\]|\\.)+"|'[^'\\]+'|\d+(?=\s*[,}]))`, "gi");
const IN_URLS = [/([?&;]\w{0,20}password=)([^&;"'\\\s]+)/gi, /(:\/\/[^:/"@\s]+:)([^"\\\s]+)(?=@[^@"'\s]*["'])/g];

/** What YAML may write without quotes: a secret on a line of its own, one inside `{ }`, and a URL with a login. */
const UNQUOTED = [
  new RegExp(String.raw`^([ \t]*[\w.]{0,40}${KEY}:[ \t]+)([^\s"'#&*|>{[].*?)(?=[ \t]#|[ \t\r]?$)`, "gim"),
  new RegExp(String.raw`([{,][ \t]*[\w.]{0,40}${KEY}:[ \t]+)([^\s"'#&*,{}[][^,}\n]*)`, "gi"),
  /(\w:[ \t]+)([\w:]{1,40}:\/\/[^\s"']*(?:@|password=)(?:\$\{[\w.-]+\}|[^\s"',}])*)/gi,
];

/** @param {string} value */
const namesVariable = (value) => /\$\{[\w.-]+\}|^\$\w+$/.test(value);

/**
 * A variable is a secret by its name, or by standing where a password does.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
export function secretVariables(text) {
  const placed = [...text.matchAll(SECRET_PLACE)].flatMap(([place]) => variablesIn(`{${place}`));
  return (name) => SECRET_NAME.test(name) || placed.includes(name);
}

/**
 * The text with a variable in place of each password, whose value is added to `values`.
 * @param {string} text
 * @param {Record<string, string>} values
 */
export function liftPasswords(text, values) {
  /** @type {string[]} */
  const passwords = [];
  const lift = (/** @type {string} */ password) => `${MARK}${passwords.push(password) - 1}${MARK}`;
  const lifted = (isJson(text) ? text : withQuotes(text)).replace(QUOTED, (whole, key, quoted) => {
    const password = unquote(quoted);
    return password === null || namesVariable(password) ? whole : `${key}"${lift(password)}"`;
  });
  /** @type {(whole: string, key: string, value: string) => string} */
  const inUrl = (whole, key, value) => (namesVariable(value) ? whole : key + lift(value));
  const marked = IN_URLS.reduce((text, pattern) => text.replace(pattern, inUrl), lifted);
  // In the order of the text, as the coordinator numbers them for a copy of the job.
  const taken = new Set(variablesIn(text));
  let count = 0;
  return marked.replace(new RegExp(`${MARK}(\\d+)${MARK}`, "g"), (_, place) => {
    while (taken.has(`password${++count}`));
    values[`password${count}`] = passwords[place];
    return `\${password${count}}`;
  });
}

/**
 * `password: hash` is a column's mask.
 * @param {string} yaml
 */
function withQuotes(yaml) {
  /** @type {(whole: string, key: string, value: string) => string} */
  const quote = (whole, key, value) => (/^(hash|null|~)\s*$/.test(value) ? whole : key + JSON.stringify(value.trim()));
  return UNQUOTED.reduce((text, pattern) => text.replace(pattern, quote), yaml);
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
