// How a job spells its variables, and the names and text that only look like one.

const VARIABLE = /(?<!\$)\$\{([\w.-]+)\}|(?<![\w$])\$([A-Za-z_]\w*)(?![\w$])/g;

/**
 * Any other job is a sync file in YAML.
 * @param {string} text
 */
export const isJson = (text) => /^\s*[{/]/.test(text);

/**
 * In YAML, only `${name}` is one.
 * @param {string} text
 */
export function variablesIn(text) {
  const takesBare = isJson(text);
  const names = [...text.matchAll(VARIABLE)].flatMap(([, braced, bare]) => braced ?? (takesBare ? bare : []));
  return [...new Set(names)];
}

/** Stands for a `$` that starts no variable, until the job is text. It is a character for private use. */
const DOLLAR = "\u{10fffd}";

/**
 * For what was picked from a list, which holds no variable.
 * @param {string} text
 */
export const literal = (text) => text.replaceAll("$", DOLLAR);

/**
 * For what was typed, in which only `${name}` and a date such as `$[yyyymmdd]` are variables. Blank text is no value.
 * @param {string} text
 */
export const typed = (text) => text.trim().replace(/\$(?=\w)/g, DOLLAR) || undefined;

/**
 * For a typed list.
 * @param {string} text
 */
export function items(text) {
  const found = text.split(/[,，]/).flatMap((item) => typed(item) ?? []);
  return found.length > 0 ? found : undefined;
}

/**
 * For a plugin's `table`, whose last `[1-2]` is a range even inside quotes. A range of one number gives that number.
 * @param {string} sql
 */
export const oneTable = (sql) => literal(sql.trim()).replace(/^(.*)\[(\d+)(-\d+\])/s, "$1[[$2-$2]$3");

/**
 * A table's name without SQL's quotes.
 * @param {string} sql
 */
export function unquoted(sql) {
  return sql.replace(/"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[(?:[^\]]|\]\])*\]/g, (part) => {
    const closing = part.slice(-1);
    return part.slice(1, -1).replaceAll(closing + closing, closing);
  });
}

/**
 * A listed table as an entry of a sync file, where a `*` or `?` would make it a pattern.
 * @param {string} sql
 */
export function entryName(sql) {
  const name = unquoted(sql);
  return /[*?]/.test(name) ? name.replace(/[*?[\]{}\\]/g, "[$&]") : name;
}

/** @param {object} job */
export const asJson = (job) => JSON.stringify(job, null, 2).replaceAll(DOLLAR, "\\u0024");

/** @param {object} job */
export const asYaml = (job) =>
  yamlLines(job, "")
    .join("\n")
    .replaceAll(`${DOLLAR}{`, () => "$${")
    .replaceAll(DOLLAR, "$");

/**
 * Values are written as JSON, which is YAML too.
 * @param {object} keys
 * @param {string} indent
 * @returns {string[]}
 */
function yamlLines(keys, indent) {
  return Object.entries(keys).flatMap(([name, value]) => {
    if (value === undefined) return [];
    const key = `${indent}${/^\w+$/.test(name) ? name : JSON.stringify(name)}:`;
    const hasKeys = typeof value === "object" && !Array.isArray(value);
    return hasKeys ? [key, ...yamlLines(value, `${indent}  `)] : [`${key} ${JSON.stringify(value)}`];
  });
}
