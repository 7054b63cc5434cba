// The workers, and the load on each.

/** @import {Worker} from "./messages.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { percent, t, whole } from "./language.js";
import { badge, bar, empty, figure, heading, table } from "./parts.js";

/** @returns {import("./main.js").Page} */
export function workersPage() {
  /** @type {Worker[] | null} */
  let workers = null;

  async function refresh() {
    workers = (await call("ListWorkers", {})).workers.sort((a, b) =>
      a.name.localeCompare(b.name, "en", { numeric: true }),
    );
  }

  function view() {
    const head = heading(t("Workers"), t("Each slot runs one split at a time."));
    if (!workers) return [head];
    if (workers.length === 0)
      return [head, empty(t("No workers"), t("Jobs wait until you start one with drover worker."))];
    const slots = workers.reduce((sum, worker) => sum + worker.slots, 0);
    const running = workers.reduce((sum, worker) => sum + worker.running, 0);
    const figures = [
      figure(t("Workers"), whole(workers.length)),
      figure(t("Slots in use"), `${whole(running)} / ${whole(slots)}`),
      figure(t("Load"), percent(running / Math.max(1, slots))),
    ];
    const columns = [t("Worker"), t("State"), t("Load"), { number: t("Slots in use") }];
    return [
      head,
      h("div", { class: "card figures" }, figures),
      h("div", { class: "card list" }, table(t("Workers"), columns, workers.map(row))),
    ];
  }

  return { section: "workers", title: () => t("Workers"), refresh, view };
}

/** @param {Worker} worker */
function row({ name, workerId, slots, running, draining }) {
  const load = running / Math.max(1, slots);
  const activity = running > 0 ? badge("busy", t("Working")) : badge("neutral", t("Idle"));
  return [
    [h("span", { class: "name" }, name), h("small", {}, workerId)],
    draining ? badge("warning", t("Draining")) : activity,
    h("div", { class: "gauge" }, bar("busy", load, t("Load")), h("span", {}, percent(load))),
    `${whole(running)} / ${whole(slots)}`,
  ];
}
