// One job's page.

/** @import {Job, Reading} from "../messages.js" */
import { call } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, short, size, t, whole } from "../language.js";
import { bar, card, figure, heading, notice } from "../parts.js";
import { breakdown } from "./breakdown.js";
import { throughputChart, timeShares } from "./charts.js";
import { jobControls } from "./controls.js";
import { definition } from "./definition.js";
import { dirtyRows } from "./dirty_rows.js";
import { changeLog, differences, verification } from "./results.js";
import { splitMap } from "./split_map.js";
import {
  elapsed,
  fractionDone,
  paceOf,
  progressText,
  routeOf,
  secondsLeft,
  stageName,
  stateBadge,
  toneOf,
} from "./status.js";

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
  const [source, parts] = [definition(jobId), breakdown(jobId)];
  const controls = jobControls(jobId, (changed) => (job = changed), source.load);
  let loadedEnd = "";

  async function refresh() {
    const latest = await call("GetJob", { jobId });
    if (latest.endedAt !== loadedEnd && !latest.hasExpired) {
      const others = [map.refresh(), parts.refresh(), dirty.refresh(latest)];
      [{ readings }] = await Promise.all([call("GetThroughput", { jobId }), ...others]);
      loadedEnd = latest.endedAt ?? "";
    }
    job = latest;
    await source.load();
  }

  function view() {
    if (!job) return [];
    const lost = job.lostWorkers.join(", ");
    return [
      heading(
        [h("bdi", {}, job.name || jobId), stateBadge(job)],
        `${routeOf(job)} · ${jobId}`,
        ...controls.buttons(job, parts.unknownTasks()),
      ),
      ...controls.questions(job, parts.unknownTasks()),
      notice(job.state === "JOB_STATE_CANCELLED" ? "neutral" : "bad", job.error),
      notice("warning", job.waitingFor && t("Waiting for {0}", job.waitingFor)),
      notice("warning", lost && t("These workers were lost while they ran its tasks: {0}", lost)),
      changeLog(job),
      summary(job, readings, parts.stages(job)),
      verification(job),
      !job.hasExpired && dirty.view(job),
      parts.tables(job),
      job.hasExpired ? notice("neutral", t("This job's splits and dirty rows have expired.")) : map.view(job),
      !job.hasExpired &&
        copies(job) &&
        h("div", { class: "columns wide-first" }, chart(readings, job), timeShares(job.counts)),
      details(job),
      source.view(job),
    ];
  }

  return { section: "jobs", title: () => job?.name || jobId, refresh, view };
}

/**
 * One that only verifies does not.
 * @param {Job} job
 */
const copies = (job) => !job.verification || job.splits.total > 0;

/**
 * @param {Job} job
 * @param {Reading[]} readings
 * @param {import("../dom.js").Child} stages
 */
function summary(job, readings, stages) {
  const { counts, estimatedRows } = job;
  const [pace, fraction] = [paceOf(job, readings), fractionDone(job)];
  const left = secondsLeft(job);
  const expected = !job.endedAt && estimatedRows > counts.rowsRead && t("of about {0}", short(estimatedRows));
  const figures = [
    figure(t("Progress"), progressText(job), job.stage && t("Stage: {0}", stageName(job.stage))),
    copies(job) && figure(t("Rows written"), whole(counts.rowsWritten), expected || size(counts.bytes)),
    copies(job) &&
      figure(job.endedAt ? t("Average rate") : t("Rate"), t("{0} rows/s", short(pace.rows)), `${size(pace.bytes)}/s`),
    job.endedAt || !copies(job) || job.following
      ? figure(t("Duration"), duration(elapsed(job)))
      : figure(t("Copy time left"), left === null ? "–" : duration(left), t("{0} so far", duration(elapsed(job)))),
    copies(job) && figure(t("Dirty rows"), whole(counts.rowsDirty), t("of {0} read", whole(counts.rowsRead))),
    differences(job) > 0 && figure(t("Rows that differ"), whole(differences(job))),
  ];
  return h(
    "div",
    { id: "summary", class: "card" },
    h("div", { class: "figures" }, figures),
    bar(toneOf(job), fraction, t("Progress")),
    stages,
  );
}

/** @param {Job} job */
function details(job) {
  const facts = [
    [t("Submitted"), moment(job.submittedAt)],
    [t("Started"), moment(job.startedAt)],
    [t("Ended"), moment(job.endedAt)],
    ...(job.pausedSeconds > 0 ? [[t("Stopped for"), duration(job.pausedSeconds)]] : []),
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
