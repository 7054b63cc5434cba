// The last step: the job as text, and what a check against its servers found.

/** @import {Draft} from "./draft.js" */
/** @import {Excerpt, WizardCalls} from "./messages.js" */
import { h } from "../dom.js";
import { short, t, whole } from "../language.js";
import { button, card, field, figure, input, notice, table } from "../parts.js";
import { fitOf } from "./fit.js";
import { request, scheduleFields } from "./submission.js";
import { liftPasswords, variableFields } from "./variables.js";

/** Past what the coordinator takes, so that it is the one to name the limit. */
const MOST_FILE_BYTES = 3 * 1024 * 1024;

/** @type {import("./page.js").Step} */
export const reviewStep = {
  title: "Check and submit",

  enter(draft) {
    const generated = JSON.stringify(draft.job(), null, 2);
    draft.variables.readerPassword = draft.source.password || draft.variables.readerPassword;
    draft.variables.writerPassword = draft.target.password || draft.variables.writerPassword;
    // The user's edits stay for as long as the steps make the same job.
    if (generated !== draft.generated) {
      draft.generated = draft.text = generated;
      draft.name = `${draft.source.table} → ${draft.target.table}`.slice(0, 80);
      changed(draft);
    }
    return check(draft);
  },

  obstacle: ({ text, check }) => (text && !check.value && !check.busy ? t("The job must pass its check first.") : ""),

  view: (draft) => [
    notice("bad", draft.submission.error || draft.scheduling.error),
    h("div", { class: "columns" }, editor(draft), findings(draft)),
  ],
};

/** @param {Draft} draft */
function changed(draft) {
  draft.requestId = "";
  draft.check.clear();
  draft.submission.clear();
}

/** @param {Draft} draft */
function hidePasswords(draft) {
  draft.text = liftPasswords(draft.text, draft.variables);
}

/** @param {Draft} draft */
function check(draft) {
  hidePasswords(draft);
  return draft.check.load(request(draft));
}

/**
 * @param {Draft} draft
 * @param {HTMLInputElement} chooser
 */
async function open(draft, chooser) {
  const file = chooser.files?.[0];
  if (!file) return;
  const bytes = await file.slice(0, MOST_FILE_BYTES).arrayBuffer();
  chooser.value = "";
  changed(draft);
  try {
    [draft.text, draft.name] = [new TextDecoder("utf-8", { fatal: true }).decode(bytes), file.name.slice(0, 80)];
    hidePasswords(draft);
  } catch {
    draft.check.error = t("{0} is not UTF-8. Save it as UTF-8.", file.name);
  }
}

/** @param {Draft} draft */
function editor(draft) {
  /** @param {InputEvent & {target: HTMLTextAreaElement}} event */
  const oninput = ({ target, inputType }) => {
    draft.text = target.value;
    changed(draft);
    if (inputType?.startsWith("insertFrom")) hidePasswords(draft);
  };
  const text = { id: "job-text", class: "code", "aria-label": t("Job file"), spellcheck: "false", wrap: "off" };
  const chooser = h("input", {
    id: "job-file",
    type: "file",
    class: "unseen",
    onchange: (event) => open(draft, event.target),
  });
  const variables = variableFields(draft.text, draft.variables, () => changed(draft));
  return card(
    { title: t("Job file"), tools: [h("label", { class: "button" }, t("Open a file"), chooser)] },
    h("textarea", {
      ...text,
      placeholder: t("Paste a job here."),
      value: draft.text,
      oninput,
      onchange: () => hidePasswords(draft),
    }),
    field(t("Name"), input(draft, "name", { id: "job-name", maxlength: 80 })),
    scheduleFields(draft),
    variables,
    variables &&
      h(
        "small",
        { class: "muted" },
        t("Passwords and other variables are sent with the job, and are not in the download."),
      ),
  );
}

/** @param {Draft} draft */
function findings(draft) {
  const { value, error, busy } = draft.check;
  const again = button({ id: "check", disabled: !draft.text, onclick: () => check(draft) }, t("Check"));
  const unchecked = h(
    "p",
    { class: "muted" },
    t("A check connects to both ends and plans the copy. It changes nothing."),
  );
  const contents = busy
    ? [notice("busy", t("Checking…"))]
    : value
      ? report(value, draft.text)
      : [notice("bad", error) || unchecked];
  return card({ title: t("Result of the check"), id: "findings", tools: [again] }, contents);
}

/**
 * The statements of a job that is plain JSON. Those of any other are in the text beside the check.
 * @param {string} text
 */
function statementsIn(text) {
  /** @type {Record<string, string[]>} */
  const found = { preSql: [], postSql: [] };
  try {
    JSON.parse(text, (key, value) => (Object.hasOwn(found, key) && found[key].push(...[value].flat()), value));
  } catch {
    return [];
  }
  return [
    ...found.preSql.map((sql) => notice("warning", t("Before the copy, the target runs: {0}", sql))),
    ...found.postSql.map((sql) => notice("warning", t("After the copy, the target runs: {0}", sql))),
  ];
}

/**
 * @param {WizardCalls["CheckJob"][1]} found
 * @param {string} text
 */
function report({ warnings, columns, channels, estimatedRows, before, splits, after, notes }, text) {
  const figures = [
    figure(t("Estimated rows"), estimatedRows > 0 ? short(estimatedRows) : "–"),
    figure(t("Splits"), whole(splits.total)),
    figure(t("Channels"), whole(channels)),
  ];
  /** @type {(name: string, type: string) => import("../dom.js").Child[]} */
  const column = (name, type) => [h("bdi", {}, name), " ", h("code", {}, type)];
  const rows = columns.map((pair) => [
    column(pair.source, pair.sourceType),
    column(pair.target, pair.targetType),
    fitOf(pair),
  ]);
  return [
    notice("good", t("The job is valid.")),
    ...statementsIn(text),
    ...warnings.map((warning) => notice("warning", warning)),
    h("div", { class: "figures" }, figures),
    table(t("Field mapping"), [t("Source"), t("Target"), t("Fit")], rows),
    excerpt(t("Notes"), notes, true),
    excerpt(t("Before the copy"), before, false),
    excerpt(t("Splits"), splits, false),
    excerpt(t("After the copy"), after, false),
  ];
}

/**
 * @param {string} title
 * @param {Excerpt} list
 * @param {boolean} open
 */
function excerpt(title, { first, total }, open) {
  const items = total > first.length ? [...first, t("and {0} more", whole(total - first.length))] : first;
  return (
    total > 0 &&
    h(
      "details",
      { open },
      h("summary", {}, title),
      h(
        "ul",
        { class: "notes" },
        items.map((item) => h("li", {}, item)),
      ),
    )
  );
}
