// A job's speed over time, and where its time goes.

/** @import {Counts, Job, Reading} from "../messages.js" */
import { h } from "../dom.js";
import { duration, short, size, t } from "../language.js";
import { card, toggle } from "../parts.js";
import { paceBetween, runningMillis } from "./status.js";

/** Workers report a few times a second, so the rate between two neighbouring readings jitters. */
const SMOOTHING = 3;

export function throughputChart() {
  /** @type {"rows" | "bytes"} */
  let unit = "rows";

  /** @type {(readings: Reading[], job: Job) => import("../dom.js").View} */
  return (readings, job) => {
    const units = toggle(
      t("Unit"),
      [
        ["rows", t("Rows/s")],
        ["bytes", t("Bytes/s")],
      ],
      unit,
      (chosen) => (unit = chosen),
    );
    const none = job.endedAt ? t("The job was too short to chart, or ran under another leader.") : t("No readings.");
    const contents =
      readings.length > 2
        ? plot(readings, unit, Date.parse(job.startedAt ?? ""))
        : h("p", { class: "muted placeholder" }, none);
    return card({ title: t("Throughput"), id: "throughput", tools: [units] }, contents);
  };
}

/**
 * @param {Reading[]} readings
 * @param {"rows" | "bytes"} unit
 * @param {number} start The job's, from which the times count.
 */
function plot(readings, unit, start) {
  const rates = readings.map((_, place) => {
    const end = Math.max(1, place);
    return paceBetween(readings[Math.max(0, end - SMOOTHING)], readings[end])[unit];
  });
  const [first, last] = [readings[0], readings[readings.length - 1]].map(runningMillis);
  const peak = Math.max(...rates);
  const top = roundUp(peak);
  const points = readings.map((reading, place) => {
    return `${((100 * (runningMillis(reading) - first)) / Math.max(1, last - first)).toFixed(2)},${(100 - (100 * rates[place]) / top).toFixed(2)}`;
  });
  const label = unit === "rows" ? short : size;
  const picture = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": t("Peak: {0} per second", label(peak)),
    },
    h("path", { class: "rules", d: "M0,0H100M0,50H100M0,100H100" }),
    h("path", { class: "area", d: `M0,100L${points.join("L")}V100Z` }),
    h("path", { class: "line", d: `M${points.join("L")}` }),
  );
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((rate) => h("span", {}, label(rate))),
    ),
    picture,
    h(
      "div",
      { class: "times" },
      [first, (first + last) / 2, last].map((time) => h("span", {}, duration(Math.max(0, time - start) / 1000))),
    ),
  );
}

/**
 * A round number a little above.
 * @param {number} rate
 */
function roundUp(rate) {
  const power = 10 ** Math.floor(Math.log10(Math.max(10, rate)));
  return power * ([1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= rate * 1.05) ?? 12);
}

/** @param {Counts} counts */
export function timeShares({ sourceMicros, targetMicros, throttleMicros }) {
  const total = sourceMicros + targetMicros + throttleMicros;
  const head = { title: t("Where the time goes"), id: "time-shares" };
  if (total === 0) return card(head, h("p", { class: "muted placeholder" }, t("No readings.")));
  const shares = [
    { micros: sourceMicros, name: t("Reading the source"), verdict: t("The source sets the pace.") },
    { micros: targetMicros, name: t("Writing the target"), verdict: t("The target sets the pace.") },
    { micros: throttleMicros, name: t("Held by the rate limit"), verdict: t("The job's rate limit sets the pace.") },
  ];
  const rows = shares.map(({ micros, name }) =>
    h(
      "li",
      {},
      h("span", {}, name),
      h("strong", {}, `${Math.round((100 * micros) / total)}%`),
      h("div", { class: "bar busy" }, h("div", { style: `width: ${(100 * micros) / total}%` })),
    ),
  );
  const largest = shares.reduce((most, share) => (share.micros > most.micros ? share : most));
  return card(head, h("ul", { class: "shares" }, rows), h("p", { class: "muted" }, largest.verdict));
}
