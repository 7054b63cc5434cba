// Step 3: how fast the job may go, and how many dirty rows it may have.

/** @import {Draft} from "./draft.js" */
/** @import {Child} from "../dom.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { card, input, select } from "../parts.js";
import { option, problem } from "./fields.js";
import { STEP } from "./problems.js";

const MOST_CHANNELS = 1024;

/** @type {import("./page.js").Step} */
export const channelsStep = {
  title: () => t("Channel control"),
  view(draft) {
    const settings = [concurrency(draft), rateLimit(draft), errorLimit(draft), draft.canVerify && verification(draft)];
    const problems = draft.problems.filter(({ step }) => step === STEP.channels).map(({ text }) => problem(text));
    return [card({ title: t("Channel control") }, settings, problems)];
  },
};

/**
 * @param {string} title
 * @param {string} hint
 * @param {...Child} controls
 */
function setting(title, hint, ...controls) {
  const words = h("div", {}, h("h3", {}, title), h("p", { class: "muted" }, hint));
  return h(
    "div",
    { class: "setting", role: "group", "aria-label": title },
    words,
    h("div", { class: "actions" }, controls),
  );
}

/** @type {(id: string, label: string) => import("../dom.js").Props} */
const number = (id, label) => ({ id, type: "number", required: true, "aria-label": label });

/** @param {Draft} draft */
function concurrency(draft) {
  return setting(
    t("Concurrency"),
    t("The most splits that run at once, across the whole cluster."),
    input(draft, "channels", { ...number("channels", t("Concurrency")), min: 1, max: MOST_CHANNELS }),
  );
}

/** @param {Draft} draft */
function rateLimit(draft) {
  const units = [
    ["none", t("No limit")],
    ["rows", t("Rows per second")],
    ["megabytes", t("Megabytes per second")],
  ];
  const range = draft.rateUnit === "rows" ? { min: 1, step: 1 } : { min: 0.001, step: "any" };
  return setting(
    t("Rate limit"),
    t("A cap on the whole job, to spare a database that is in use."),
    select(draft, "rateUnit", { id: "rate-unit", "aria-label": t("Unit") }, units),
    draft.rateUnit !== "none" && input(draft, "rate", { ...number("rate", t("Rate limit")), ...range, max: 1e12 }),
  );
}

/** @param {Draft} draft */
function errorLimit(draft) {
  const units = [
    ["none", t("Stop at the first dirty row")],
    ["rows", t("Allow a number of rows")],
    ["percent", t("Allow a percentage")],
  ];
  const range = draft.errorUnit === "rows" ? { max: 1e15, step: 1 } : { max: 100, step: "any" };
  return setting(
    t("Error limit"),
    t("A dirty row is one that the target cannot take. It is kept, with its reason."),
    select(draft, "errorUnit", { id: "error-unit", "aria-label": t("Unit") }, units),
    draft.errorUnit !== "none" &&
      input(draft, "errorLimit", { ...number("error-limit", t("Error limit")), min: 0, ...range }),
  );
}

/** @param {Draft} draft */
function verification(draft) {
  return setting(
    t("Verification"),
    t("The job fails unless the whole target equals the rows that were read."),
    option(draft, "verifies", t("Compare after the copy"), ""),
  );
}
