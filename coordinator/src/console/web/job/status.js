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

/** @param {Job} job */
export const toneOf = (job) => STATES[job.state][0];
/** @param {Job} job */
export const stateBadge = (job) => badge(toneOf(job), t(STATES[job.state][1]));
/** @param {Job} job */
export const routeOf = (job) => `${job.reader.replace(/reader$/, "")} → ${job.writer.replace(/writer$/, "")}`;

/**
 * By the planner's estimate until the rows outrun it, and by finished splits after that.
 * @param {Job} job
 */
export function fractionDone({ state, counts, estimatedRows, splits }) {
  if (state === "JOB_STATE_SUCCEEDED") return 1;
  const byRows = counts.rowsRead < estimatedRows;
  return Math.min(0.99, byRows ? counts.rowsRead / estimatedRows : splits.done / Math.max(1, splits.total));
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
