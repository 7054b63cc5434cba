// What a job does to rows, in words for the question before it runs again.

/** @import {Job} from "../messages.js" */
import { t } from "../language.js";

const MOST_STATEMENTS = 10;
/** The coordinator names no more of a job's tables. */
const MOST_TABLES = 20;
const REPLACING_MODES = /^(overwrite|mirror|truncate|replace|update|upsert)/i;

/** @param {string[]} tables */
const listOf = (tables) => tables.join(", ") + (tables.length < MOST_TABLES ? "" : ", …");

/** @param {Job} job */
export const erasureOf = ({ erases }) =>
  erases.length > 0 ? [t("It removes or replaces rows that are now in {0}.", listOf(erases))] : [];

/**
 * Nothing is known of a job that never got as far as its servers.
 * @param {Job | null} job
 */
export function effectsOf(job) {
  if (!job || job.writes.length === 0) {
    return [t("If it empties its target, those rows are lost. If it appends, rows that it loaded before come twice.")];
  }
  const targets = listOf(job.writes);
  const writing = job.appends
    ? t("It adds its rows to {0}, also those that it has added before.", targets)
    : t("Its target is {0}.", targets);
  return [writing, ...erasureOf(job)];
}

/**
 * The job's own statements, and the modes by which it replaces rows.
 * @param {string} text A job as JSON, or nothing.
 */
export function statementsOf(text) {
  /** @type {string[]} */
  const lines = [];
  JSON.parse(text || "{}", (key, value) => {
    if (key === "preSql" || key === "postSql") lines.push(...[value ?? []].flat().map((sql) => `${key}: ${sql}`));
    const mode = value?.mode ?? value?.writeMode;
    if (REPLACING_MODES.test(mode)) lines.push(`${value.mode ? key : "writeMode"}: ${mode}`);
    return value;
  });
  const more = lines.length - MOST_STATEMENTS;
  return more > 0 ? [...lines.slice(0, MOST_STATEMENTS), t("and {0} more", String(more))] : lines;
}
