// The map of a job's splits. The coordinator sums them up into a bounded number of cells.

/** @import {Calls, Job, Split, SplitCell, SplitState} from "../messages.js" */
import { call, Lookup } from "../api.js";
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { badge, card, notice, table, toggle } from "../parts.js";

const WORKER_COLOURS = 8;

/** @type {Record<SplitState, [import("../parts.js").Tone, import("../language.js").Phrase]>} */
const STATES = {
  SPLIT_STATE_WAITING: ["neutral", "Waiting"],
  SPLIT_STATE_RUNNING: ["busy", "Running"],
  SPLIT_STATE_COMMITTING: ["busy", "Committing"],
  SPLIT_STATE_SETTLING: ["warning", "Settling"],
  SPLIT_STATE_DONE: ["good", "Done"],
  SPLIT_STATE_UNKNOWN: ["bad", "Outcome unknown"],
  SPLIT_STATE_FAILED: ["bad", "Failed"],
};

/** @param {SplitCell} cell */
const sizeOf = (cell) => cell.waiting + cell.running + cell.done + cell.unknown + cell.failed;

/** @param {SplitCell} cell */
const worstOf = (cell) =>
  /** @type {const} */ (["unknown", "failed", "running", "waiting"]).find((state) => cell[state] > 0) ?? "done";

/** @param {string} jobId */
export function splitMap(jobId) {
  /** @type {Calls["GetSplitMap"][1]} */
  let map = { cells: [], workers: [] };
  /** @type {"state" | "worker"} */
  let colouring = "state";
  let chosen = -1;
  let hasEnded = false;
  const listed = new Lookup("ListSplits");

  const unfinished = () => (hasEnded ? t("Not finished") : t("Waiting"));

  async function list() {
    const cell = map.cells[chosen];
    if (cell) await listed.load({ jobId, pageToken: cell.pageToken, pageSize: sizeOf(cell) });
  }

  async function refresh() {
    [map] = await Promise.all([call("GetSplitMap", { jobId }), list()]);
  }

  /** @param {number} place */
  function choose(place) {
    chosen = place;
    if (place < 0) listed.clear();
    return list();
  }

  /** @param {KeyboardEvent & {currentTarget: Element}} event */
  function onkeydown(event) {
    const [last, width] = [
      map.cells.length - 1,
      getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length,
    ];
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width, Home: -last, End: last };
    const move = moves[event.key];
    if (event.key === "Escape") return choose(-1);
    if (move === undefined) return;
    event.preventDefault();
    return choose(chosen < 0 && event.key !== "End" ? 0 : Math.max(0, Math.min(last, Math.max(0, chosen) + move)));
  }

  /**
   * @param {SplitCell} cell
   * @param {number} place
   */
  function cellView(cell, place) {
    const state = worstOf(cell);
    const colour = colouring === "worker" && cell.worker !== null ? workerColour(cell.worker) : "";
    const first = cell.firstTask;
    const words = {
      unknown: t("Outcome unknown"),
      failed: t("Failed"),
      running: t("Running"),
      waiting: unfinished(),
      done: t("Done"),
    };
    const title = [
      sizeOf(cell) > 1
        ? t("Splits {0} to {1}", whole(first), whole(first + sizeOf(cell) - 1))
        : t("Split {0}", whole(first)),
      words[state],
      cell.retried > 0 && t("Retried"),
      cell.worker !== null && map.workers[cell.worker],
    ];
    return h("div", {
      id: `cell-${place}`,
      class: `cell ${state} ${colour} ${cell.retried ? "retried" : ""}`,
      role: "option",
      title: title.filter(Boolean).join(" · "),
      "aria-selected": place === chosen,
      onclick: () => choose(place === chosen ? -1 : place),
    });
  }

  function legend() {
    /** @param {"retried" | "unknown" | "failed" | "running" | "waiting" | "done"} name */
    const sum = (name) => map.cells.reduce((total, cell) => total + cell[name], 0);
    /** @type {(kind: string, name: string, count?: number) => import("../dom.js").View} */
    const entry = (kind, name, count) =>
      h("li", {}, h("span", { class: `cell ${kind}` }), name, count !== undefined && h("strong", {}, whole(count)));
    const byState = [
      entry("done", t("Done"), sum("done")),
      !hasEnded && entry("running", t("Running"), sum("running")),
      entry("waiting", unfinished(), sum("waiting")),
      entry("done retried", t("Retried"), sum("retried")),
      sum("failed") > 0 && entry("failed", t("Failed"), sum("failed")),
      sum("unknown") > 0 && entry("unknown", t("Outcome unknown"), sum("unknown")),
    ];
    const byWorker = map.workers.map((name, place) => entry(workerColour(place), name));
    const perCell = sizeOf(map.cells[0]);
    const hint =
      perCell > 1
        ? t("Each square is {0} splits. Choose one to list them.", whole(perCell))
        : t("Choose a square to see its split.");
    return h("ul", { class: "legend" }, colouring === "state" ? byState : byWorker, h("li", { class: "hint" }, hint));
  }

  /** @param {Job} job */
  function view(job) {
    const count = map.cells.length;
    hasEnded = job.endedAt !== null;
    const head = { title: t("Splits"), id: "splits" };
    if (count === 0) return !job.endedAt && card(head, h("p", { class: "muted" }, t("The job is not planned yet.")));
    const grid = {
      class: `split-map ${count > 400 ? "small" : count > 80 ? "medium" : ""}`,
      role: "listbox",
      tabindex: 0,
      "aria-label": t("Splits"),
      "aria-activedescendant": chosen < 0 ? null : `cell-${chosen}`,
      onkeydown,
    };
    const columns = [t("Split"), t("State"), t("Worker"), { number: t("Attempts") }, { number: t("Rows read") }];
    const colours = toggle(
      t("Colour"),
      [
        ["state", t("By state")],
        ["worker", t("By worker")],
      ],
      colouring,
      (by) => (colouring = by),
    );
    return card(
      { ...head, tools: [colours] },
      h("div", grid, map.cells.map(cellView)),
      legend(),
      notice("bad", listed.error),
      listed.value &&
        h(
          "div",
          { class: "stacked" },
          table(
            t("Splits"),
            columns,
            listed.value.splits.map((split) => splitRow(split, hasEnded)),
          ),
        ),
    );
  }

  return { refresh, view };
}

/** @param {number} place */
const workerColour = (place) => `worker-${place % WORKER_COLOURS}`;

/**
 * @param {Split} split
 * @param {boolean} hasEnded Whether its job has.
 */
function splitRow({ label, error, state, worker, attempts, counts }, hasEnded) {
  const [tone, usual] = STATES[state];
  const name = hasEnded && state === "SPLIT_STATE_WAITING" ? "Not finished" : usual;
  const what = [label, error && h("small", { class: "warning" }, error)];
  return [what, badge(tone, t(name)), worker || "–", whole(attempts), counts ? whole(counts.rowsRead) : "–"];
}
