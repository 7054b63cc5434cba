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
import { reviewActions, reviewStep } from "./review.js";

/**
 * @typedef {object} Step
 * @property {import("../language.js").Phrase} title
 * @property {(draft: Draft) => unknown} [enter]
 * @property {(draft: Draft) => Child[]} view
 * @property {(draft: Draft) => string} [obstacle] Why the user cannot go on yet.
 */

const STEPS = [endsStep, mappingStep, channelsStep, reviewStep];

// They outlive a look at another page.
const drafts = { built: new Draft(), pasted: new Draft() };

/**
 * @param {boolean} isPasting
 * @returns {import("../main.js").Page}
 */
export function wizardPage(isPasting) {
  const kind = isPasting ? "pasted" : "built";
  if (drafts[kind].submission.value) drafts[kind] = new Draft();
  const draft = drafts[kind];

  async function refresh() {
    known.value = await call("ListDatasources", {});
  }

  /** @param {number} step */
  function goTo(step) {
    draft.step = step;
    return STEPS[step].enter?.(draft);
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
      known.value && h("form", { key: draft.step, class: "step", onsubmit }, ...step.view(draft), footer),
    ];
  }

  return { section: "new", title: () => t("New job"), refresh, isComplete: () => known.value !== null, view };
}
