// What a job has found and done beyond its totals: each table's rows, and its verification.

/** @import {Job} from "../messages.js" */
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { badge, card, figure, table } from "../parts.js";

/** @param {Job} job */
export function tables({ counts }) {
  const rows = Object.entries(counts.tables ?? {}).map(([name, { source, mode, rowsRead, rowsWritten, rowsDirty }]) => [
    [h("bdi", { class: "name" }, name), source !== name && h("small", {}, source)],
    mode,
    ...[rowsRead, rowsWritten, rowsDirty].map(whole),
  ]);
  const numbers = [t("Rows read"), t("Rows written"), t("Dirty rows")].map((number) => ({ number }));
  return (
    rows.length > 0 &&
    card({ title: t("Tables"), id: "tables" }, table(t("Tables"), [t("Table"), t("Mode"), ...numbers], rows))
  );
}

/** @param {Job} job */
export function differences({ verification }) {
  return verification ? verification.missing + verification.extra + verification.changed + verification.unnamed : 0;
}

/** @param {Job} job */
export function verification(job) {
  if (!job.verification) return null;
  const { ranges, rangesDone, rows, missing, extra, changed, unnamed } = job.verification;
  const agreement = rangesDone < ranges ? badge("neutral", t("Not finished")) : badge("good", t("No row differs"));
  const figures = [
    figure(t("Rows compared"), whole(rows), t("{0} of {1} ranges", whole(rangesDone), whole(ranges))),
    figure(t("Missing"), whole(missing)),
    figure(t("Extra"), whole(extra)),
    figure(t("Changed"), whole(changed), unnamed > 0 ? t("and {0} more", whole(unnamed)) : ""),
  ];
  const verdict = differences(job) > 0 ? badge("bad", t("Rows differ")) : agreement;
  return card(
    { title: t("Verification"), id: "verification", tools: [verdict] },
    h("div", { class: "figures" }, figures),
  );
}
