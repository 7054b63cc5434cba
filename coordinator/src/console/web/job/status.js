// How far a job is and how fast it goes, for the list and for its own page.

/** @import {Job, JobState, Reading} from "../messages.js" */
import { t } from "../language.js";
import { badge } from "../parts.js";

/** @type {Record<JobState, [import("../parts.js").Tone, import("../language.js").Phrase]>} */
const STATES = {
  JOB_STATE_QUEUED: ["neutral", "Queued"],
  JOB_STATE_RUNNING: ["busy", "Running"],
  JOB_STATE_STOPPING: ["warning", "Stopping"],
  JOB_STATE_SUCCEEDED: ["good", "Succeeded"],
  JOB_STATE_FAILED: ["bad", "Failed"],
  JOB_STATE_CANCELLED: ["neutral", "Cancelled"],
};

/** How many readings back the current rate looks. */
const RATE_WINDOW = 5;

/** @type {Map<string, number>} The furthest that each job was seen to be, since a retry takes its rows back. */
const furthest = new Map();

/** @param {{state: JobState}} job */
export const toneOf = (job) => STATES[job.state][0];
/** @param {{state: JobState}} job */
export const stateBadge = (job) => badge(toneOf(job), t(STATES[job.state][1]));
/** Each with its number in the API. */
export const stateNames = () => Object.values(STATES).map(([, name], place) => [String(place + 1), t(name)]);

/** @param {Job} job */
export function routeOf({ reader, writer, reads, writes }) {
  /** @type {(system: string, tables: string[]) => string} */
  const end = (system, tables) => `${system} ${tables[0] ?? ""}${tables.length > 1 ? ", …" : ""}`.trim();
  return `${end(reader.replace(/reader$/, ""), reads)} → ${end(writer.replace(/writer$/, ""), writes)}`;
}

/**
 * The planner's estimate may be low, so rows alone never take it past nine tenths.
 * @param {Job} job
 */
export function fractionDone({ jobId, state, counts, estimatedRows, splits }) {
  if (state === "JOB_STATE_SUCCEEDED") return 1;
  const byRows = estimatedRows > 0 ? Math.min(0.9, counts.rowsRead / estimatedRows) : 0;
  const bySplits = counts.rowsRead < 0.9 * estimatedRows ? 0 : splits.done / Math.max(1, splits.total);
  const fraction = Math.min(0.99, Math.max(byRows, bySplits, furthest.get(jobId) ?? 0));
  furthest.set(jobId, fraction);
  return fraction;
}

/**
 * In seconds.
 * @param {Job} job
 */
export function elapsed({ startedAt, endedAt }) {
  return startedAt ? Math.max(0, ((endedAt ? Date.parse(endedAt) : Date.now()) - Date.parse(startedAt)) / 1000) : 0;
}

/**
 * A retry takes back its rows, which is no negative speed.
 * @param {Reading} from
 * @param {Reading} to
 */
export function paceBetween(from, to) {
  const seconds = Math.max(1, to.unixMillis - from.unixMillis) / 1000;
  return { rows: Math.max(0, to.rows - from.rows) / seconds, bytes: Math.max(0, to.bytes - from.bytes) / seconds };
}

/**
 * Per second: lately for a running job, and on average for one that has ended.
 * @param {Job} job
 * @param {Reading[]} readings
 */
export function paceOf(job, readings) {
  const recent = readings.slice(-RATE_WINDOW - 1);
  if (!job.endedAt && recent.length > 1) return paceBetween(recent[0], recent[recent.length - 1]);
  const seconds = elapsed(job) || Infinity;
  return { rows: job.counts.rowsRead / seconds, bytes: job.counts.bytes / seconds };
}

/**
 * Null if there is nothing to go by.
 * @param {Job} job
 * @param {number} rowsPerSecond
 */
export function secondsLeft(job, rowsPerSecond) {
  const fraction = fractionDone(job);
  if (job.state !== "JOB_STATE_RUNNING" || job.stage !== "copy" || fraction === 0 || rowsPerSecond === 0) return null;
  return (job.counts.rowsRead * (1 / fraction - 1)) / rowsPerSecond;
}
