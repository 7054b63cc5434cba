// A job by its stages and its tables.

/** @import {Breakdown, Job, StageProgress, TableProgress} from "../messages.js" */
import { call } from "../api.js";
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { badge, card, icon, input, table } from "../parts.js";
import { differences } from "./results.js";
import { stageName } from "./status.js";

/** Fewer tables than this need no search. */
const MANY_TABLES = 10;

/** @param {string} jobId */
export function breakdown(jobId) {
  /** @type {Breakdown | null} */
  let known = null;
  const search = { table: "" };

  async function refresh() {
    const { table } = search;
    const reply = await call("GetBreakdown", { jobId, table });
    if (table === search.table) known = reply;
  }

  /** @param {Job} job */
  function stages(job) {
    const items = (known?.stages ?? []).map((stage) => stageView(stage, job));
    return items.length > 0 && h("ol", { id: "stages", class: "stages", "aria-label": t("Stages") }, items);
  }

  /** @param {Job} job */
  function tables(job) {
    const { tables, allTables, copiedTables } = job.hasExpired || !known ? fromReport(job) : known;
    if (allTables === 0) return null;
    const hasModes = tables.some(({ mode }) => mode);
    const rows = tables.map((one) => [
      [
        h("bdi", { class: "name" }, one.name),
        hasModes && h("small", {}, [one.source !== one.name && one.source, modeOf(one)].filter(Boolean).join(" · ")),
      ],
      tableState(one, job),
      ...[one.rowsWritten, one.rowsRead, one.rowsDirty].map(whole),
      one.splits > 0 ? `${whole(one.done)} / ${whole(one.splits)}` : "–",
    ]);
    const numbers = [t("Rows written"), t("Rows read"), t("Dirty rows"), t("Splits")].map((number) => ({ number }));
    const find = { id: "find-table", type: "search", placeholder: t("Find a table"), "aria-label": t("Find a table") };
    const tools = !job.hasExpired && [
      h("span", { class: "muted" }, t("{0} of {1} copied", whole(copiedTables), whole(allTables))),
      allTables >= MANY_TABLES && input(search, "table", find, () => refresh().catch(() => {})),
    ];
    return card(
      { title: t("Tables"), id: "tables", tools: tools || [] },
      h("div", { class: "stacked" }, table(t("Tables"), [t("Table"), t("State"), ...numbers], rows)),
      rows.length < allTables &&
        h("p", { class: "muted" }, t("Showing {0} of {1}.", whole(rows.length), whole(allTables))),
    );
  }

  return { refresh, stages, tables, unknownTasks: () => known?.unknownTasks ?? "" };
}

/**
 * What is left of a sync file's tables once its splits have expired.
 * @param {Job} job
 */
function fromReport({ counts }) {
  const unknown = { splits: 0, done: 0, running: 0, failed: 0, isStaged: false };
  const tables = Object.entries(counts.tables ?? {}).map(([name, line]) => ({ name, ...line, ...unknown }));
  return { tables, allTables: tables.length, copiedTables: 0 };
}

/** @param {TableProgress} table */
const modeOf = ({ mode }) => (mode === "none" ? t("copy") : mode);

/**
 * @param {TableProgress} table
 * @param {Job} job
 */
function tableState({ splits, done, running, failed, isStaged }, { endedAt, state }) {
  if (state === "JOB_STATE_SUCCEEDED") return badge("good", t("Copied"));
  if (splits === 0) return "–";
  if (failed > 0) return badge("bad", t("Failed"));
  if (isStaged && endedAt) return badge("neutral", t("Not applied"));
  if (done === splits) return isStaged ? badge("busy", t("Staged")) : badge("good", t("Copied"));
  if (endedAt) return done > 0 ? badge("warning", t("Part copied")) : badge("neutral", t("Not copied"));
  return running + done > 0 ? badge("busy", t("Copying")) : badge("neutral", t("Waiting"));
}

/**
 * @param {StageProgress} stage
 * @param {Job} job
 */
function stageView({ name, tasks, done, running, failed }, job) {
  const hasFailed = failed > 0 || (name === "verify" && differences(job) > 0);
  const isCurrent = !job.endedAt && (running > 0 || (done < tasks && name === job.stage));
  const tone = hasFailed ? "bad" : done === tasks ? "good" : isCurrent ? "busy" : "neutral";
  const words = { bad: t("Failed"), good: t("Done"), busy: t("Running"), neutral: t("Not finished") };
  return h(
    "li",
    { class: tone, title: words[tone], "aria-current": isCurrent ? "step" : null },
    tone !== "neutral" && icon(tone),
    stageName(name),
    tasks > 1 && h("small", {}, `${whole(done)} / ${whole(tasks)}`),
  );
}
