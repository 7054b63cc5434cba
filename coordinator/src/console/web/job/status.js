// How far a job is and how fast it goes, for the list and for its own page.

/** @import {Job, JobState, Reading} from "../messages.js" */
import { percent, t } from "../language.js";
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

/** Those that have a translation. The others are keys of a job file. */
const STAGES = /** @type {const} */ ([
  "check",
  "plan",
  "prepare",
  "drop",
  "create",
  "copy",
  "publish",
  "sequences",
  "indexes",
  "constraints",
  "statistics",
  "finish",
  "verify",
  "staging",
  "swap",
  "programs",
  "triggers",
  "follow",
  "release",
  "cleanup",
]);

const LEAST_TO_GO_BY = 0.02;
/** Workers report no more often. */
const LEAST_INTERVAL_MILLIS = 250;
/** How many readings back the current rate looks. */
const RATE_WINDOW = 5;

/** @type {Map<string, number>} The furthest that each job was seen to be, since a new leader does not know at once. */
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
  const end = (system, tables) =>
    `${system === "sync" && tables.length > 0 ? "" : system} ${tables[0] ?? ""}${tables.length > 1 ? ", …" : ""}`.trim();
  return `${end(reader.replace(/reader$/, ""), reads)} → ${end(writer.replace(/writer$/, ""), writes)}`;
}

/** @param {string} stage */
export function stageName(stage) {
  const known = STAGES.find((name) => name === stage);
  return known ? t(known) : stage;
}

/** @param {Job} job */
export function fractionDone({ jobId, state, progress }) {
  if (state === "JOB_STATE_SUCCEEDED") return 1;
  furthest.set(jobId, Math.max(progress, furthest.get(jobId) ?? 0));
  return furthest.get(jobId) ?? 0;
}

/**
 * Following has no end to measure against.
 * @param {Job} job
 */
export const progressText = (job) => (job.stage === "follow" ? "–" : percent(fractionDone(job)));

/**
 * In seconds, without the time between a stop and a resume.
 * @param {Job} job
 */
export function elapsed({ startedAt, endedAt, pausedAt, pausedSeconds }) {
  const end = pausedAt ?? endedAt;
  const span = startedAt ? ((end ? Date.parse(end) : Date.now()) - Date.parse(startedAt)) / 1000 : 0;
  return Math.max(0, span - pausedSeconds);
}

/**
 * On a clock that stands still while the job is stopped.
 * @param {Reading} reading
 */
export const runningMillis = ({ unixMillis, pausedMillis }) => unixMillis - pausedMillis;

/**
 * A retry takes back its rows, which is no negative speed.
 * @param {Reading} from
 * @param {Reading} to
 */
export function paceBetween(from, to) {
  const seconds = Math.max(LEAST_INTERVAL_MILLIS, runningMillis(to) - runningMillis(from)) / 1000;
  return { rows: Math.max(0, to.rows - from.rows) / seconds, bytes: Math.max(0, to.bytes - from.bytes) / seconds };
}

/**
 * Per second: lately for a running job, and on average for one that has ended.
 * @param {Job} job
 * @param {Reading[]} readings
 */
export function paceOf(job, readings) {
  if (job.pausedAt && !job.endedAt) return { rows: 0, bytes: 0 };
  const recent = readings.slice(-RATE_WINDOW - 1);
  if (!job.endedAt && recent.length > 1) return paceBetween(recent[0], recent[recent.length - 1]);
  const seconds = elapsed(job) || Infinity;
  return { rows: job.counts.rowsRead / seconds, bytes: job.counts.bytes / seconds };
}

/**
 * Of the copy, by how long its part so far has taken. Null if there is nothing to go by.
 * @param {Job} job
 */
export function secondsLeft(job) {
  const isMoving = job.state === "JOB_STATE_RUNNING" && job.stage === "copy" && !job.waitingFor;
  return isMoving && job.copied >= LEAST_TO_GO_BY ? elapsed(job) * (1 / job.copied - 1) : null;
}
