// The wizard: DataWorks' three steps, and then the job itself.

/** @import {Child} from "../dom.js" */
import { call, session } from "../api.js";
import { h, redraw } from "../dom.js";
import { t } from "../language.js";
import { button, heading, icon } from "../parts.js";
import { channelsStep } from "./channels.js";
import { Draft } from "./draft.js";
import { known } from "./end.js";
import { endsStep } from "./ends.js";
import { mappingStep } from "./mapping.js";
import { migrationStep } from "./migration.js";
import { newTableStep } from "./new_table.js";
import { reviewStep } from "./review.js";
import { schedules } from "./schedule.js";
import { loadDraft, saveDraft } from "./storage.js";
import { reviewActions } from "./submission.js";
import { tablesStep } from "./tables.js";

/**
 * @typedef {object} Step
 * @property {() => string} title
 * @property {(draft: Draft) => unknown} [enter]
 * @property {(draft: Draft) => Child[]} view
 * @property {(draft: Draft) => string} [obstacle] Why the user cannot go on yet.
 */

/** @param {Draft} draft */
function stepsOf({ kind, target }) {
  const contents = { table: target.isNew ? newTableStep : mappingStep, tables: tablesStep, database: migrationStep };
  return [endsStep, contents[kind], channelsStep, reviewStep];
}

// They outlive a look at another page.
const drafts = { built: loadDraft("built"), pasted: loadDraft("pasted") };
const save = () => Object.entries(drafts).forEach(([kind, draft]) => saveDraft(kind, draft));
addEventListener("pagehide", save);
// A hidden tab may be discarded without a word.
document.addEventListener("visibilitychange", save);

/**
 * @param {string} name
 * @param {string} text
 * @param {boolean} hasFixedValues Whether the text has the values of one run in the place of variables.
 */
export const editCopy = (name, text, hasFixedValues) => edit({ name, text, hasFixedValues });

/**
 * @param {import("../messages.js").Schedule} schedule
 * @param {{text: string, verify: boolean}} job
 */
export function editSchedule({ name, cron, zone, after, skipMissed, lateAfterSeconds }, { text, verify }) {
  const [first = "", ...others] = after;
  const inherited = { verify, lateAfterSeconds, after: others };
  edit({ name, text, cron, zone, after: first, skipsMissed: skipMissed, inherited });
}

/** @param {Partial<Draft>} fields */
function edit(fields) {
  drafts.pasted = Object.assign(new Draft(), fields);
  location.hash = "#/new/paste";
}

/**
 * @param {string} place `paste`, or the number of a step, so that the browser's Back leads to the step before.
 * @returns {import("../main.js").Page}
 */
export function wizardPage(place) {
  const isPasting = place === "paste";
  const kind = isPasting ? "pasted" : "built";
  if (drafts[kind].hasEnded) drafts[kind] = new Draft();
  let draft = drafts[kind];
  let hasEntered = false;
  draft.confirmation.ask(null);

  async function refresh() {
    known.value ??= await call("ListDatasources", {});
    hasEntered = true;
    if (!isPasting) enter(Math.trunc(Number(place)) - 1 || 0);
    if (currentStep() === reviewStep) schedules.load({});
  }

  const currentStep = () => (isPasting ? reviewStep : stepsOf(draft)[draft.step]);

  /** @param {number} wanted */
  function enter(wanted) {
    const firstUnfinished = stepsOf(draft).findIndex((step) => step === reviewStep || step.obstacle?.(draft));
    draft.step = Math.max(0, Math.min(firstUnfinished, wanted));
    // Next changes the address, which must therefore be that of the step which is shown.
    if (location.hash.startsWith("#/new")) history.replaceState(null, "", `#/new/${draft.step + 1}`);
    Promise.resolve(currentStep().enter?.(draft)).finally(redraw);
  }

  /** @param {number} step */
  function goTo(step) {
    [draft.focus, location.hash] = ["", `#/new/${step + 1}`];
  }

  function askToStartOver() {
    const act = async () => {
      draft = drafts[kind] = new Draft();
      if (!isPasting) enter(0);
    };
    draft.confirmation.ask({ text: t("Drop this draft, and start with an empty one?"), yes: t("Start over"), act });
  }

  function stepper() {
    const items = stepsOf(draft).map(({ title }, step) => {
      const [isPast, isCurrent] = [step < draft.step, step === draft.step];
      // Replacing the current step's button gives it the focus, so that the keyboard starts each step at its top.
      const focus = { key: String(isCurrent), autofocus: isCurrent, "aria-current": isCurrent ? "step" : null };
      const props = { type: "button", disabled: step > draft.step, onclick: () => isPast && goTo(step), ...focus };
      const isAtFault = draft.problems.some((problem) => problem.step === step);
      const mark = h("span", { class: "mark" }, isPast ? icon(isAtFault ? "bad" : "good") : String(step + 1));
      return h("li", {}, h("button", props, mark, h("span", { class: "title" }, title())));
    });
    return h("ol", { class: "stepper" }, items);
  }

  function form() {
    const step = currentStep();
    const obstacle = step.obstacle?.(draft) ?? "";
    const next = { id: "next", type: "submit", class: "primary", disabled: obstacle !== "" };
    const footer = h(
      "footer",
      {},
      draft.step > 0 && button({ id: "back", onclick: () => goTo(draft.step - 1) }, t("Back")),
      h("p", { class: "muted" }, obstacle),
      step === reviewStep ? reviewActions(draft) : button(next, t("Next"), icon("arrow")),
    );
    const onsubmit = () => step !== reviewStep && goTo(draft.step + 1);
    /** @param {{target: Element}} event */
    const onchange = ({ target }) =>
      (draft.problems = draft.problems.filter(({ field }) => !field || field !== target.id));
    return h("form", { key: draft.step, class: "step", onsubmit, onchange }, ...step.view(draft), footer);
  }

  function view() {
    if (session.isReadOnly) return [];
    const other = h(
      "a",
      { class: "button", href: isPasting ? "#/new" : "#/new/paste" },
      isPasting ? t("Use the wizard") : t("Paste a job file"),
    );
    const startOver = button({ id: "start-over", onclick: askToStartOver }, t("Start over"));
    const purpose = isPasting
      ? t("From a DataX, DataWorks or sync file.")
      : t("Copy tables, files or a whole database.");
    return [
      heading(t("New job"), purpose, startOver, other),
      !isPasting && stepper(),
      draft.confirmation.view(),
      hasEntered && form(),
    ];
  }

  return { section: "new", title: () => t("New job"), refresh, isComplete: () => hasEntered, view };
}
