// When the job runs: once, or at set times.

/** @import {Draft} from "./draft.js" */
import { Lookup } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { card, field, input, notice, select } from "../parts.js";
import { checkedField, option } from "./fields.js";

export const schedules = new Lookup("ListSchedules");

/** @type {[string, import("../language.js").Phrase][]} */
const USUAL_TIMES = [
  ["30 2 * * *", "Every day at 02:30"],
  ["0 * * * *", "Every hour"],
  ["*/10 * * * *", "Every ten minutes"],
  ["0 3 * * 1", "Every Monday at 03:00"],
];

/**
 * The schedule whose place this one would take.
 * @param {Draft} draft
 */
export const namesake = ({ isScheduled, scheduleName }) =>
  schedules.value?.schedules.find(({ name }) => isScheduled && name === scheduleName);

/** @param {Draft} draft */
export function scheduleCard(draft) {
  const changed = () => draft.changed();
  const props = { id: "cron", class: "code", list: "usual-times", placeholder: "30 2 * * *" };
  const times = USUAL_TIMES.map(([value, meaning]) => h("option", { value }, t(meaning)));
  const others =
    schedules.value?.schedules.filter((other) => other !== namesake(draft)).map(({ name }) => [name, name]) ?? [];
  const fields = [
    checkedField(draft, t("Time zone"), input(draft, "zone", { id: "zone" }, changed)),
    field(t("Wait for the success of"), select(draft, "after", { id: "after" }, [["", t("None")], ...others])),
  ];
  const dates = t(
    "Each run gets its own {0}. A variable's value may be a date such as {1}.",
    "${bizdate}",
    "$[yyyy-mm-dd-1]",
  );
  const details = [
    h("div", { class: "fields" }, fields),
    option(draft, "skipsMissed", t("Skip a time that was missed"), t("Otherwise it is run late.")),
    h("small", { class: "muted" }, dates),
    notice("warning", fixedValuesOf(draft)),
    refusesRows(draft) &&
      notice("warning", t("This job refuses a target that has rows, so only its first run can succeed.")),
  ];
  return card(
    { title: t("Schedule"), id: "schedule" },
    checkedField(draft, t("Times"), input(draft, "cron", props, changed), {
      hint: t("A cron expression. Leave it empty to run the job once, now."),
    }),
    h("datalist", { id: "usual-times" }, times),
    draft.isScheduled && details,
  );
}

/** @param {Draft} draft */
export const fixedValuesOf = ({ isScheduled, hasFixedValues }) =>
  isScheduled && hasFixedValues
    ? t(
        "This copy has the dates and values of one run, which every run would use. To change a schedule, use Edit on its page.",
      )
    : "";

/** @param {Draft} draft */
function refusesRows({ kind, text, generated, chosen, overwrite, target }) {
  // A path or a name with a date is another target in each run.
  const isFixed = (/** @type {string} */ name) => !name.includes("$");
  if (!generated || text !== generated || (target.isFiles && !isFixed(target.path))) return false;
  if (kind === "database") return !overwrite;
  return kind === "tables" && chosen.some(({ mode, to }) => mode === "none" && isFixed(to));
}
