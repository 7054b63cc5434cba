// What a job has found and done beyond its totals: its verification, and how far it follows a change log.

/** @import {Job} from "../messages.js" */
import { h } from "../dom.js";
import { duration, short, size, t, whole } from "../language.js";
import { badge, card, figure } from "../parts.js";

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

/**
 * Only the number of changes is known of a follower that does not run.
 * @param {Job} job
 */
export function changeLog({ following, state, stage }) {
  if (!following) return null;
  const { changes, changesPerSecond, lagSeconds, lagBytes, heldBytes } = following;
  const [isRunning, isBeforeCutover] = [state === "JOB_STATE_RUNNING", stage === "follow"];
  /** @param {string} text */
  const now = (text) => (isRunning && isBeforeCutover ? text : "–");
  const figures = [
    figure(t("Lag"), now(duration(lagSeconds))),
    figure(t("Log left to apply"), now(size(lagBytes))),
    figure(t("Rate"), now(t("{0} changes/s", short(changesPerSecond)))),
    figure(t("Changes applied"), whole(changes)),
    figure(t("Log kept by the source"), now(size(heldBytes))),
  ];
  const before = isRunning ? badge("busy", t("Following")) : badge("warning", t("Not following"));
  const during = isRunning ? badge("busy", t("Cutting over")) : badge("bad", t("Cutover not finished"));
  const cutover = isBeforeCutover ? before : state === "JOB_STATE_SUCCEEDED" ? badge("good", t("Cut over")) : during;
  const next = t(
    "The source keeps its log until the cutover. For that, stop its writers and repeat the command with --cutover.",
  );
  return card(
    { title: t("Change log"), id: "following", tools: [cutover] },
    h("div", { class: "figures" }, figures),
    isBeforeCutover && h("p", { class: "muted" }, next),
  );
}
