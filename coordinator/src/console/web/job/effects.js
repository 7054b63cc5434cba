// What a job does to rows, in words for the question before it runs again.

/** @import {Effects} from "../messages.js" */
import { call, messageOf, Outage } from "../api.js";
import { t } from "../language.js";
import { risks } from "../wizard/findings.js";

const MOST_STATEMENTS = 10;
/** The coordinator names no more of a job's tables. */
const MOST_TABLES = 20;
const REPLACING_MODES = /^(overwrite|mirror|truncate|replace|update|upsert)/i;

/** @param {string[]} tables */
const listOf = (tables) => tables.join(", ") + (tables.length < MOST_TABLES ? "" : ", …");

/** @type {(phrase: import("../language.js").Phrase, tables: string[]) => string[]} */
const about = (phrase, tables) => (tables.length > 0 ? [t(phrase, listOf(tables))] : []);

/** @param {Effects} job */
export const erasureOf = ({ erases, mergesInto }) => [
  ...about("It removes or replaces rows that are now in {0}.", erases),
  ...about("A new row may replace the one with its key in: {0}", mergesInto),
];

/**
 * Nothing is known of a job that never got as far as its servers.
 * @param {Effects} job
 */
export function effectsOf(job) {
  if (job.writes.length === 0) {
    return [t("If it empties its target, those rows are lost. If it appends, rows that it loaded before come twice.")];
  }
  return [
    ...about("Its target is {0}.", job.writes),
    ...about("It adds its rows to {0}, also those that it has added before.", job.appendsTo),
    ...erasureOf(job),
  ];
}

/**
 * What the job would do if it started now. Its tables may be others than in its last run, as under a pattern.
 * @param {string} jobId
 * @param {string} text
 * @returns {Promise<{risks: string[], additions: string[], refusal: string}>}
 */
export async function checkAnew(jobId, text) {
  try {
    const report = await call("CheckJob", { jobId });
    const additions = about(
      "It adds its rows to {0}, also those that it has added before.",
      report.appended?.first ?? [],
    );
    return { risks: risks(report, text), additions, refusal: "" };
  } catch (error) {
    if (error instanceof Outage) throw error;
    return {
      risks: [],
      additions: [],
      refusal: t("What it would do is not certain, since its check fails now: {0}", messageOf(error)),
    };
  }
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
