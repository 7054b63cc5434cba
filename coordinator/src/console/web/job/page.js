// One job's page.

/** @import {Following, Job, Reading} from "../messages.js" */
import { call } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, percent, short, size, t, whole } from "../language.js";
import { bar, card, figure, heading, notice } from "../parts.js";
import { throughputChart, timeShares } from "./charts.js";
import { jobControls } from "./controls.js";
import { definition } from "./definition.js";
import { dirtyRows } from "./dirty_rows.js";
import { tables, verification } from "./results.js";
import { splitMap } from "./split_map.js";
import { elapsed, fractionDone, paceOf, routeOf, secondsLeft, stateBadge, toneOf } from "./status.js";

/**
 * @param {string} jobId
 * @returns {import("../main.js").Page}
 */
export function jobPage(jobId) {
  /** @type {Job | null} */
  let job = null;
  /** @type {Reading[]} */
  let readings = [];
  const [map, dirty, chart] = [splitMap(jobId), dirtyRows(jobId), throughputChart()];
  const controls = jobControls(jobId, (changed) => (job = changed));
  const source = definition(jobId);
  let loadedEnd = "";

  async function refresh() {
    const latest = await call("GetJob", { jobId });
    if (latest.endedAt !== loadedEnd && !latest.hasExpired) {
      [{ readings }] = await Promise.all([call("GetThroughput", { jobId }), map.refresh(), dirty.refresh(latest)]);
      loadedEnd = latest.endedAt ?? "";
    }
    job = latest;
    await source.refresh();
  }

  function view() {
    if (!job) return [];
    return [
      heading(
        [h("bdi", {}, job.name || jobId), stateBadge(job)],
        `${routeOf(job)} · ${jobId}`,
        ...controls.buttons(job),
      ),
      controls.question(),
      notice(job.state === "JOB_STATE_CANCELLED" ? "neutral" : "bad", job.error),
      notice("warning", job.waitingFor && t("Waiting for {0}", job.waitingFor)),
      job.following && changeLog(job.following, job.state === "JOB_STATE_RUNNING"),
      summary(job, readings),
      tables(job),
      verification(job),
      job.hasExpired ? notice("neutral", t("This job's splits and dirty rows have expired.")) : map.view(job),
      !job.hasExpired && h("div", { class: "columns wide-first" }, chart(readings, job), timeShares(job.counts)),
      !job.hasExpired && dirty.view(job),
      details(job),
      source.view(job.name),
    ];
  }

  return { section: "jobs", title: () => job?.name || jobId, refresh, view };
}

/**
 * @param {Job} job
 * @param {Reading[]} readings
 */
function summary(job, readings) {
  const { counts, estimatedRows } = job;
  const [pace, fraction] = [paceOf(job, readings), fractionDone(job)];
  const left = secondsLeft(job, pace.rows);
  const expected = !job.endedAt && estimatedRows > counts.rowsRead && t("of about {0}", short(estimatedRows));
  const figures = [
    figure(t("Progress"), percent(fraction), job.stage && t("Stage: {0}", stageName(job.stage))),
    figure(t("Rows written"), whole(counts.rowsWritten), expected || size(counts.bytes)),
    figure(job.endedAt ? t("Average rate") : t("Rate"), t("{0} rows/s", short(pace.rows)), `${size(pace.bytes)}/s`),
    job.endedAt
      ? figure(t("Duration"), duration(elapsed(job)))
      : figure(t("Time left"), left === null ? "–" : duration(left), t("{0} so far", duration(elapsed(job)))),
    figure(t("Dirty rows"), whole(counts.rowsDirty), t("of {0} read", whole(counts.rowsRead))),
  ];
  return h(
    "div",
    { id: "summary", class: "card" },
    h("div", { class: "figures" }, figures),
    bar(toneOf(job), fraction, t("Progress")),
  );
}

/**
 * Only the number of changes is known of a follower that does not run.
 * @param {Following} following
 * @param {boolean} isRunning
 */
function changeLog({ changes, changesPerSecond, lagSeconds, lagBytes, heldBytes }, isRunning) {
  /** @param {string} text */
  const now = (text) => (isRunning ? text : "–");
  const figures = [
    figure(t("Lag"), now(duration(lagSeconds))),
    figure(t("Log left to apply"), now(size(lagBytes))),
    figure(t("Rate"), now(t("{0} changes/s", short(changesPerSecond)))),
    figure(t("Changes applied"), whole(changes)),
    figure(t("Log kept by the source"), now(size(heldBytes))),
  ];
  return card({ title: t("Change log"), id: "following" }, h("div", { class: "figures" }, figures));
}

/** @param {string} stage */
function stageName(stage) {
  return stage === "check" || stage === "plan" || stage === "copy" || stage === "follow" ? t(stage) : stage;
}

/** @param {Job} job */
function details(job) {
  const facts = [
    [t("Submitted"), moment(job.submittedAt)],
    [t("Started"), moment(job.startedAt)],
    [t("Ended"), moment(job.endedAt)],
    [t("Snapshot taken"), moment(job.snapshotAt)],
    ...(job.schedule ? [[t("Schedule"), `${job.schedule} · ${moment(job.scheduledFor)}`]] : []),
    ...(job.rerunOf ? [[t("Repeats"), job.rerunOf]] : []),
    [t("Channels"), whole(job.channels)],
    [t("Rows filtered out"), whole(job.counts.rowsFiltered)],
    ...Object.entries(job.counts.tallies).map(([name, count]) => [name, whole(count)]),
  ];
  return card(
    { title: t("Details") },
    h(
      "dl",
      { class: "facts" },
      facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    job.notes.length > 0 &&
      h(
        "ul",
        { class: "notes" },
        job.notes.map((note) => h("li", {}, note)),
      ),
  );
}
