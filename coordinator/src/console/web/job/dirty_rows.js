// The first of a job's dirty rows, and the download of all that the cluster keeps.

/** @import {DirtyRow, Job} from "../messages.js" */
import { call, messageOf, post, saveFile } from "../api.js";
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { button, card, datum, icon, notice, table } from "../parts.js";

const MOST_SHOWN = 50;

/** @param {string} jobId */
export function dirtyRows(jobId) {
  /** @type {DirtyRow[]} */
  let rows = [];
  let [loadedFor, error] = ["", ""];

  /** @param {Job} job */
  async function refresh({ counts, splits, endedAt }) {
    // A split's rows are stored when it ends.
    const version = `${rows.length < MOST_SHOWN && splits.done} ${endedAt}`;
    if (counts.rowsDirty === 0 || version === loadedFor) return;
    const lines = [];
    let pageToken = "";
    do {
      const page = await call("ListDirtyRows", { jobId, pageToken });
      lines.push(...page.rows);
      pageToken = page.nextPageToken;
    } while (pageToken && lines.length < MOST_SHOWN);
    [rows, loadedFor] = [lines.slice(0, MOST_SHOWN).map((line) => JSON.parse(line)), version];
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
  function view({ counts }) {
    if (counts.rowsDirty === 0) return null;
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
    const cells = rows.map(({ column, reason, split, row }) => [
      column ?? "–",
      [h("bdi", {}, reason), h("small", {}, split)],
      h("div", { class: "values" }, row.map(datum)),
    ]);
    const extent = t(
      "Showing {0} of {1}. A download has up to 1,000; errorLimit.path keeps them all.",
      whole(rows.length),
      whole(counts.rowsDirty),
    );
    return card(
      { title: t("Dirty rows"), id: "dirty-rows", tools },
      notice("bad", error),
      rows.length > 0 && table(t("Dirty rows"), [t("Column"), t("Reason"), t("Row")], cells),
      rows.length < counts.rowsDirty && h("p", { class: "muted" }, extent),
    );
  }

  return { refresh, view };
}
