// The list of jobs.

/** @import {Job, Reading} from "./messages.js" */
import { call, session } from "./api.js";
import { h } from "./dom.js";
import { elapsed, fractionDone, paceOf, progressText, routeOf, stateBadge, stateNames, toneOf } from "./job/status.js";
import { duration, moment, short, t, whole } from "./language.js";
import { bar, button, empty, field, heading, icon, input, select, table } from "./parts.js";

const PAGE_SIZE = 50;
const KEPT_READINGS = 6;

const NO_FILTER = { name: "", table: "", schedule: "", state: "0", from: "", to: "" };
// They outlive a look at a job.
const filter = { ...NO_FILTER };
let pageTokens = [""];

/** @param {Partial<typeof filter>} wanted */
export function search(wanted) {
  Object.assign(filter, NO_FILTER, wanted);
  pageTokens = [""];
}

/**
 * On the browser's clock.
 * @param {string} day
 * @param {number} daysLater
 */
function startOf(day, daysLater) {
  const start = new Date(`${day}T00:00`);
  start.setDate(start.getDate() + daysLater);
  return Number.isNaN(start.getTime()) || start.getFullYear() > 9998 ? "" : start.toISOString();
}

/** @returns {import("./main.js").Page} */
export function jobsPage() {
  /** @type {{jobs: Job[], nextPageToken: string} | null} */
  let list = null;
  /** @type {Map<string, Reading[]>} */
  let readings = new Map();

  async function refresh() {
    const asked = pageTokens;
    const { name, table, schedule, state, from, to } = filter;
    const wanted = { name, table, schedule, state: Number(state), since: startOf(from, 0), until: startOf(to, 1) };
    const reply = await call("ListJobs", { ...wanted, pageSize: PAGE_SIZE, pageToken: asked[asked.length - 1] });
    if (asked !== pageTokens) return;
    list = reply;
    /** @param {Job} job */
    const extended = ({ jobId, pausedSeconds, counts: { rowsRead: rows, bytes } }) =>
      [
        ...(readings.get(jobId) ?? []),
        { unixMillis: Date.now(), pausedMillis: 1000 * pausedSeconds, rows, bytes },
      ].slice(-KEPT_READINGS);
    readings = new Map(list.jobs.map((job) => [job.jobId, extended(job)]));
  }

  /** @param {Job} job */
  function row(job) {
    const [pace, fraction] = [paceOf(job, readings.get(job.jobId) ?? []), fractionDone(job)];
    const dirty =
      job.counts.rowsDirty > 0 && h("small", { class: "warning" }, t("{0} dirty", whole(job.counts.rowsDirty)));
    return [
      [
        h("a", { href: `#/jobs/${job.jobId}`, class: "name" }, job.name || job.jobId),
        h("small", {}, routeOf(job)),
        job.scheduledFor && h("small", {}, t("Scheduled for {0}", moment(job.scheduledFor))),
      ],
      stateBadge(job),
      h("div", { class: "gauge" }, bar(toneOf(job), fraction, t("Progress")), h("span", {}, progressText(job))),
      [whole(job.counts.rowsWritten), dirty],
      pace.rows >= 1 ? t("{0} rows/s", short(pace.rows)) : "–",
      job.startedAt ? duration(elapsed(job)) : "–",
      h("span", { class: "muted" }, moment(job.submittedAt)),
    ];
  }

  /** @param {string[]} tokens */
  function turnTo(tokens) {
    pageTokens = tokens;
    return refresh();
  }

  /** @param {string} next */
  function pager(next) {
    return h(
      "div",
      { class: "actions pager" },
      button({ disabled: pageTokens.length === 1, onclick: () => turnTo(pageTokens.slice(0, -1)) }, t("Newer")),
      button({ disabled: !next, onclick: () => turnTo([...pageTokens, next]) }, t("Older")),
    );
  }

  function filters() {
    const changed = () => turnTo([""]);
    const fields = [
      field(t("Name"), input(filter, "name", { id: "find-name", type: "search" }, changed)),
      field(t("Table"), input(filter, "table", { id: "find-table", type: "search" }, changed)),
      field(t("Schedule"), input(filter, "schedule", { id: "find-schedule", type: "search" }, changed)),
      field(t("State"), select(filter, "state", { id: "find-state" }, [["0", t("Any")], ...stateNames()], changed)),
      field(t("First day"), input(filter, "from", { type: "date" }, changed)),
      field(t("Last day"), input(filter, "to", { type: "date" }, changed)),
    ];
    return h("search", { class: "fields filters" }, fields);
  }

  function view() {
    const create = h("a", { class: "button primary", href: "#/new" }, icon("plus"), t("New job"));
    const head = heading(t("Jobs"), t("Newest first."), !session.isReadOnly && create);
    if (!list) return [head];
    if (list.jobs.length === 0 && pageTokens.length === 1) {
      const isFiltered = JSON.stringify(filter) !== JSON.stringify(NO_FILTER);
      if (isFiltered) return [head, filters(), empty(t("No job matches"), "")];
      return [
        head,
        filters(),
        empty(t("No jobs yet"), t("Build one in the wizard, or paste a DataX or DataWorks job file.")),
      ];
    }
    const numbers = [t("Rows written"), t("Rate"), t("Duration")].map((number) => ({ number }));
    const columns = [t("Job"), t("State"), t("Progress"), ...numbers, { number: t("Submitted") }];
    const isPaged = pageTokens.length > 1 || list.nextPageToken !== "";
    return [
      head,
      filters(),
      h(
        "div",
        { class: "card list" },
        table(
          t("Jobs"),
          columns,
          list.jobs.map(row),
          list.jobs.map((job) => job.jobId),
        ),
      ),
      isPaged && pager(list.nextPageToken),
    ];
  }

  return { section: "jobs", title: () => t("Jobs"), refresh, view };
}
