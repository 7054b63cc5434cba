// The first of a job's dirty rows, and the download of all that the cluster keeps.

/** @import {DirtyRow, Job} from "../messages.js" */
import { call, messageOf, post, saveFile, session } from "../api.js";
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { button, card, datum, icon, notice, table } from "../parts.js";
import { differences } from "./results.js";

const MOST_SHOWN = 50;

/**
 * The rows that a verification found to differ are kept as dirty rows are.
 * @param {Job} job
 */
const countOf = (job) => (session.isReadOnly ? 0 : job.counts.rowsDirty + differences(job));

/**
 * A row has `columns` only if they differ from those of the row before it.
 * @param {string[]} lines Those of one split.
 * @returns {DirtyRow[]}
 */
function withNames(lines) {
  /** @type {string[]} */
  let names = [];
  return lines.map((line) => JSON.parse(line)).map((row) => ({ ...row, columns: (names = row.columns ?? names) }));
}

/** @param {DirtyRow} dirtyRow */
function values({ row, columns = [], column }) {
  const items = row.map((value, place) =>
    h(
      "div",
      { class: column !== null && columns[place] === column ? "bad" : null },
      h("dt", {}, columns[place] ?? `#${place + 1}`),
      h("dd", {}, datum(value)),
    ),
  );
  return h("dl", { class: "values" }, items);
}

/** @param {string} jobId */
export function dirtyRows(jobId) {
  /** @type {DirtyRow[]} */
  let rows = [];
  let [loadedFor, error] = ["", ""];

  /** @param {Job} job */
  async function refresh(job) {
    const { splits, endedAt, verification } = job;
    // A split's rows are stored when it ends.
    const version = `${rows.length < MOST_SHOWN && splits.done + (verification?.rangesDone ?? 0)} ${endedAt}`;
    if (countOf(job) === 0 || version === loadedFor) return;
    const lines = [];
    let pageToken = "";
    do {
      const page = await call("ListDirtyRows", { jobId, pageToken });
      lines.push(...withNames(page.rows));
      pageToken = page.nextPageToken;
    } while (pageToken && lines.length < MOST_SHOWN);
    [rows, loadedFor] = [lines.slice(0, MOST_SHOWN), version];
  }

  /** @param {string} format */
  async function download(format) {
    try {
      saveFile(`${jobId}-dirty-rows.${format}`, await (await post(`dirty-rows.${format}`, { jobId })).blob());
      error = "";
    } catch (refusal) {
      error = messageOf(refusal);
    }
  }

  /** @param {Job} job */
  function view(job) {
    const [count, title] = [countOf(job), differences(job) > 0 ? t("Rows that differ or are dirty") : t("Dirty rows")];
    if (count === 0) return null;
    const tools = [
      ["csv", "CSV"],
      ["jsonl", "JSON Lines"],
    ].map(([format, name]) =>
      button(
        { id: `download-${format}`, "aria-label": t("Download {0}", name), onclick: () => download(format) },
        icon("download"),
        name,
      ),
    );
    const cells = rows.map((row) => [
      [
        row.column && h("bdi", { class: "name" }, `${row.column}: `),
        h("bdi", {}, row.reason),
        h("small", {}, row.split),
      ],
      values(row),
    ]);
    const extent = t(
      "Showing {0} of {1}. A download has up to 1,000; errorLimit.path keeps them all.",
      whole(rows.length),
      whole(count),
    );
    return card(
      { title, id: "dirty-rows", tools },
      notice("bad", error),
      rows.length > 0 && table(title, [t("Reason"), t("Row")], cells),
      rows.length < count && h("p", { class: "muted" }, extent),
    );
  }

  return { refresh, view };
}
