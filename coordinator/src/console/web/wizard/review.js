// The last step: the job as text, its schedule, and its check.

/** @import {Draft} from "./draft.js" */
import { saveFile } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, icon, input, notice } from "../parts.js";
import { checkedField } from "./fields.js";
import { findings } from "./findings.js";
import { jobName, jobText } from "./job_text.js";
import { liftPasswords } from "./passwords.js";
import { scheduleCard } from "./schedule.js";
import { isJson } from "./spelling.js";
import { check, isGivenElsewhere } from "./submission.js";
import { variableFields } from "./variables.js";

/** Past what the coordinator takes, so that it is the one to name the limit. */
const MOST_FILE_BYTES = 3 * 1024 * 1024;

/** @type {import("./page.js").Step} */
export const reviewStep = {
  title: () => t("Check and submit"),

  enter(draft) {
    // The check names a statement by its place among those that are not blank.
    for (const list of [draft.preSql, draft.postSql]) {
      const statements = list.filter((sql) => sql.trim());
      list.splice(0, list.length, ...(statements.length > 0 ? statements : [""]));
    }
    if (draft.name === draft.suggestedName) draft.name = draft.suggestedName = jobName(draft);
    const generated = liftPasswords(jobText(draft), draft.variables);
    if (draft.text === draft.generated) draft.text = draft.generated = generated;
    draft.rival = generated === draft.generated ? "" : generated;
    return draft.rival ? draft.changed() : check(draft);
  },

  obstacle({ text, rival, check }) {
    if (rival) return t("Choose which text to keep.");
    return text && !check.value && !check.busy ? t("The job must pass its check first.") : "";
  },

  view: (draft) => [
    rivalry(draft),
    h(
      "div",
      { class: `columns review ${draft.generated ? "built" : ""}` },
      h("div", { class: "stack" }, editor(draft), scheduleCard(draft)),
      findings(draft),
    ),
  ],
};

/** @param {Draft} draft */
function rivalry(draft) {
  /** @param {string} text */
  const keep = (text) => {
    [draft.text, draft.generated, draft.rival] = [text, draft.rival, ""];
    return check(draft);
  };
  return notice(
    "warning",
    draft.rival && t("You have edited the job's text, and then changed an earlier step. The text lacks that change."),
    button({ id: "keep-text", onclick: () => keep(draft.text) }, t("Keep my text")),
    button({ id: "use-steps", onclick: () => keep(draft.rival) }, t("Drop my edits")),
  );
}

/** @param {Draft} draft */
function hidePasswords(draft) {
  draft.text = liftPasswords(draft.text, draft.variables);
}

/**
 * @param {Draft} draft
 * @param {HTMLInputElement} chooser
 */
async function open(draft, chooser) {
  const file = chooser.files?.[0];
  if (!file) return;
  const bytes = await file.slice(0, MOST_FILE_BYTES).arrayBuffer();
  [chooser.value, draft.problems] = ["", []];
  draft.changed();
  try {
    [draft.text, draft.name] = [new TextDecoder("utf-8", { fatal: true }).decode(bytes), file.name.slice(0, 80)];
    hidePasswords(draft);
  } catch {
    draft.confirmation.error = t("{0} is not UTF-8. Save it as UTF-8.", file.name);
  }
}

/** @param {Draft} draft */
function editor(draft) {
  /** @param {InputEvent & {target: HTMLTextAreaElement}} event */
  const oninput = ({ target, inputType }) => {
    draft.text = target.value;
    draft.changed();
    if (inputType?.startsWith("insertFrom")) hidePasswords(draft);
  };
  const looks = { class: "code", spellcheck: "false", wrap: "off", placeholder: t("Paste a job here.") };
  const events = { oninput, onchange: () => hidePasswords(draft) };
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => open(draft, target);
  const chooser = h("input", { id: "job-file", type: "file", class: "unseen", onchange });
  const download = () =>
    saveFile(isJson(draft.text) ? "job.json" : "sync.yaml", new Blob([`${draft.text.trimEnd()}\n`]));
  const tools = [
    h("label", { class: "button" }, t("Open a file"), chooser),
    button({ id: "download-job", disabled: !draft.text, onclick: download }, icon("download"), t("Download")),
  ];
  const isAsked = (/** @type {string} */ name) => !isGivenElsewhere(draft, name);
  const variables = variableFields(draft, draft.text, () => draft.changed(), {}, isAsked);
  const unsaved = t("Passwords and other variables are sent with the job, and are not in the download.");
  return card(
    { title: t("Job file"), tools },
    h("textarea", { id: "job-text", "aria-label": t("Job file"), ...looks, value: draft.text, ...events }),
    checkedField(draft, t("Name"), input(draft, "name", { id: "job-name", maxlength: 80 })),
    variables,
    draft.text.includes("${") && h("small", { class: "muted" }, unsaved),
  );
}
