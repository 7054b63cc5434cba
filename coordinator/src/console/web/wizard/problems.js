// Finds the field that each line of a refusal is about.

/** @import {Draft} from "./draft.js" */
import { t } from "../language.js";
import { nameOf } from "./job_text.js";

/**
 * `text` is all that the coordinator said, and `message` is that without its key. `line` is 0 if it named none.
 * `field` is an element's id, or empty.
 * @typedef {{text: string, message: string, line: number, step: number, field: string}} Problem
 */

export const STEP = { ends: 0, contents: 1, channels: 2, review: 3 };

const PLACED = /^(?:(?<key>.+?) \()?line (?<line>\d+), column \d+\)?: (?<message>.*)$/s;

/** @type {[RegExp, string][]} */
const SCHEDULE_FIELDS = [
  [/cron expression|has no time to come/, "cron"],
  [/^".*" is no time zone/, "zone"],
  [/^a schedule's name|^there is another schedule|^the schedule /, "job-name"],
];

/** @type {[RegExp, number, string][]} */
const KEY_FIELDS = [
  [/\.where$/, STEP.ends, "filter"],
  [/\.splitPk$/, STEP.ends, "split-key"],
  [/\.writeMode$/, STEP.ends, "write-mode"],
  [/\.parameter\.column(\[\d+\])?$/, STEP.contents, "mapping"],
  [/\.include(\[\d+\])?$/, STEP.contents, "include"],
  [/\.exclude(\[\d+\])?$/, STEP.contents, "exclude"],
  [/errorLimit/, STEP.channels, "error-unit"],
  [/channels?$/, STEP.channels, "channels"],
];

/**
 * @param {Draft} draft
 * @param {string} refusal
 * @returns {Problem[]}
 */
export function problemsIn(draft, refusal) {
  const texts = new Set(refusal.split(/\n(?!\s)/).filter(Boolean));
  return [...texts].map((text) => {
    const { key = text.split(": ")[0], line = "0", message = text } = PLACED.exec(text)?.groups ?? {};
    const found = { text, message, line: Number(line), step: STEP.review, field: "" };
    const variable = /the variable (\S+) (?:has no value|is empty)/.exec(message)?.[1];
    if (variable) return { ...found, field: `variable-${variable}`, message: t("Give this variable a value.") };
    const ofSchedule = SCHEDULE_FIELDS.find(([words]) => draft.isScheduled && words.test(text));
    if (ofSchedule) return { ...found, field: ofSchedule[1] };
    // The steps no longer say what an edited job does.
    const [step, field] = (draft.text === draft.generated && fieldOf(draft, key, message)) || [STEP.review, ""];
    return { ...found, step, field };
  });
}

/**
 * @param {Draft} draft
 * @param {string} key
 * @param {string} message
 * @returns {[number, string] | undefined}
 */
function fieldOf(draft, key, message) {
  if (key.startsWith("tables.")) return entryField(draft, key.slice("tables.".length));
  if (message.startsWith("the target already has")) {
    return [STEP.contents, draft.kind === "database" ? "overwrite" : "entries"];
  }
  const statement = /\.(pre|post)Sql(?:\[(\d+)\])?$/.exec(key);
  if (statement) return [STEP.ends, `${statement[1]}-sql-${statement[2] ?? 0}`];
  const ofKey = KEY_FIELDS.find(([keys]) => keys.test(key));
  if (ofKey) return [ofKey[1], ofKey[2]];
  const side = /^(?:the |job\.content\[0\]\.)?(source|reader|target|writer)\b/.exec(key)?.[1];
  const named = [draft.source, draft.target].find(({ isFiles, path }) => isFiles && message.includes(path.trim()));
  const end = side ? (["source", "reader"].includes(side) ? draft.source : draft.target) : named;
  if (!end) return undefined;
  const address = end.isFiles ? "path" : end.datasource ? "choice" : "url";
  return [STEP.ends, `${end.side}-${/\.table(\[\d+\])?$/.test(key) ? "table" : address}`];
}

/**
 * @param {Draft} draft
 * @param {string} key An entry's name, perhaps with one of its keys. Both may hold dots.
 * @returns {[number, string] | undefined}
 */
function entryField({ chosen }, key) {
  const entry = chosen.find((one) => nameOf(one) === key) ?? chosen.find((one) => key.startsWith(`${nameOf(one)}.`));
  return entry && [STEP.contents, entryId(entry.sql, "mode")];
}

/**
 * @param {string} sql
 * @param {string} part
 */
export const entryId = (sql, part) => `${part}:${encodeURIComponent(sql)}`;
