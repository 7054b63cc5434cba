// The wizard: DataWorks' three steps, and then the job itself.

/** @import {Child} from "../dom.js" */
import { call } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, heading, icon } from "../parts.js";
import { channelsStep } from "./channels.js";
import { Draft, known } from "./draft.js";
import { endsStep } from "./ends.js";
import { mappingStep } from "./mapping.js";
import { reviewStep } from "./review.js";
import { loadDraft, saveDraft } from "./storage.js";
import { reviewActions } from "./submission.js";

/**
 * @typedef {object} Step
 * @property {import("../language.js").Phrase} title
 * @property {(draft: Draft) => unknown} [enter]
 * @property {(draft: Draft) => Child[]} view
 * @property {(draft: Draft) => string} [obstacle] Why the user cannot go on yet.
 */

const STEPS = [endsStep, mappingStep, channelsStep, reviewStep];

// They outlive a look at another page.
const drafts = { built: loadDraft("built"), pasted: loadDraft("pasted") };
addEventListener("pagehide", () => Object.entries(drafts).forEach(([kind, draft]) => saveDraft(kind, draft)));

/**
 * @param {string} name
 * @param {string} text
 */
export function editCopy(name, text) {
  drafts.pasted = Object.assign(new Draft(), { name, text });
  location.hash = "#/new/paste";
}

/**
 * @param {string} place `paste`, or the number of a step, so that the browser's Back leads to the step before.
 * @returns {import("../main.js").Page}
 */
export function wizardPage(place) {
  const isPasting = place === "paste";
  const kind = isPasting ? "pasted" : "built";
  if (drafts[kind].submission.value || drafts[kind].scheduling.value) drafts[kind] = new Draft();
  const draft = drafts[kind];

  let hasEntered = false;

  async function refresh() {
    known.value ??= await call("ListDatasources", {});
    hasEntered = true;
    if (isPasting) return;
    const firstUnfinished = STEPS.findIndex((step) => step === reviewStep || step.obstacle?.(draft));
    draft.step = Math.max(0, Math.min(firstUnfinished, Math.trunc(Number(place)) - 1 || 0));
    STEPS[draft.step].enter?.(draft);
  }

  /** @param {number} step */
  function goTo(step) {
    location.hash = `#/new/${step + 1}`;
  }

  function stepper() {
    const items = STEPS.map(({ title }, step) => {
      const [isPast, isCurrent] = [step < draft.step, step === draft.step];
      // Replacing the current step's button gives it the focus, so that the keyboard starts each step at its top.
      const focus = { key: String(isCurrent), autofocus: isCurrent, "aria-current": isCurrent ? "step" : null };
      const props = { type: "button", disabled: step > draft.step, onclick: () => isPast && goTo(step), ...focus };
      return h(
        "li",
        {},
        h("button", props, h("span", { class: "mark" }, isPast ? icon("good") : String(step + 1)), t(title)),
      );
    });
    return h("ol", { class: "stepper" }, items);
  }

  function view() {
    const other = h(
      "a",
      { class: "button", href: isPasting ? "#/new" : "#/new/paste" },
      isPasting ? t("Use the wizard") : t("Paste a job file"),
    );
    const purpose = isPasting
      ? t("From a DataX or DataWorks job file.")
      : t("Copy a table from one database to another.");
    const step = isPasting ? reviewStep : STEPS[draft.step];
    const obstacle = step.obstacle?.(draft) ?? "";
    const next = button(
      { id: "next", type: "submit", class: "primary", disabled: obstacle !== "" },
      t("Next"),
      icon("arrow"),
    );
    const footer = h(
      "footer",
      {},
      draft.step > 0 && button({ id: "back", onclick: () => goTo(draft.step - 1) }, t("Back")),
      h("p", { class: "muted" }, obstacle),
      step === reviewStep ? reviewActions(draft) : next,
    );
    const onsubmit = () => step !== reviewStep && goTo(draft.step + 1);
    return [
      heading(t("New job"), purpose, other),
      !isPasting && stepper(),
      hasEntered && h("form", { key: draft.step, class: "step", onsubmit }, ...step.view(draft), footer),
    ];
  }

  return { section: "new", title: () => t("New job"), refresh, isComplete: () => hasEntered, view };
}
