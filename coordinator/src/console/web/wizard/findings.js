// What a check of the job against its servers found.

/** @import {Draft} from "./draft.js" */
/** @import {Problem} from "./problems.js" */
/** @import {Excerpt, Report} from "./messages.js" */
/** @import {Child} from "../dom.js" */
import { h } from "../dom.js";
import { short, t, whole } from "../language.js";
import { button, card, figure, notice, table } from "../parts.js";
import { fitOf } from "./fit.js";
import { STEP } from "./problems.js";

/** A longer script is folded away. */
const MOST_UNFOLDED = 8;

/**
 * @param {Excerpt | null} list
 * @returns {string[]}
 */
function listed(list) {
  const { first = [], total = 0 } = list ?? {};
  return total > first.length ? [...first, t("and {0} more", whole(total - first.length))] : first;
}

/**
 * A sentence for each way in which the job destroys something.
 * @param {Report} report
 * @param {string} jobText
 */
function losses({ dropped, emptied, replaced, reduced, merged, atRisk }, jobText) {
  /** @type {[Excerpt | null, import("../language.js").Phrase][]} */
  const kinds = [
    [dropped, "These tables are dropped, with their rows, indexes and triggers, and made anew: {0}"],
    [emptied, "The job's SQL removes all rows of: {0}"],
    [replaced, "The copy takes the place of all rows of: {0}"],
    [reduced, "Some rows are deleted from: {0}"],
    [merged, "A new row may replace the one with its key in: {0}"],
    [atRisk, "The job calls a procedure, which may change or delete rows of: {0}"],
  ];
  const named = kinds.flatMap(([list, phrase]) => (list?.total ? t(phrase, listed(list).join(", ")) : []));
  if (merged?.total && /writeMode["']?\s*:\s*["'](insert or )?replace/i.test(jobText)) {
    named.push(t("The mode replace also resets the columns that the job does not write."));
  }
  // Only a migration to a database has that list.
  const others = t("The migration may also replace views, routines and types that have the names of the source's.");
  return dropped ? [...named, others] : named;
}

/**
 * The job's own statements, each list under its title.
 * @param {Report} report
 * @returns {[string, string[]][]}
 */
function ownSql({ preSql, postSql }) {
  /** @type {[string, string[]][]} */
  const lists = [
    [t("Before the copy, the target runs:"), listed(preSql)],
    [t("After the copy, the target runs:"), listed(postSql)],
  ];
  return lists.filter(([, statements]) => statements.length > 0);
}

/**
 * What must be said before the job starts.
 * @param {Report} report
 * @param {string} jobText
 */
export const risks = (report, jobText) => [
  ...losses(report, jobText),
  ...ownSql(report).map(([title, statements]) => [title, ...statements].join("\n    ")),
];

/** @param {Draft} draft */
export function findings(draft) {
  const { value, busy } = draft.check;
  const purpose = t("A check connects to both ends and plans the copy. It changes nothing.");
  const problems = draft.problems.map((problem) => notice("bad", problem.text, wayTo(draft, problem)));
  // The focus brings them into view.
  const refusal = problems.length > 0 && h("div", { class: "stack", tabindex: -1, autofocus: true }, problems);
  return card(
    { title: t("Result of the check"), id: "findings" },
    refusal,
    draft.submission.error && notice("neutral", t("It is safe to submit again: the same job starts only once.")),
    busy
      ? notice("busy", t("Checking…"))
      : value
        ? report(value, draft.text)
        : !refusal && h("p", { class: "muted" }, purpose),
  );
}

/**
 * @param {Draft} draft
 * @param {Problem} problem
 */
function wayTo(draft, { step, field, line }) {
  const toField = () => {
    if (step === STEP.review) return document.getElementById(field)?.focus();
    [draft.focus, draft.search, location.hash] = [field, "", `#/new/${step + 1}`];
  };
  if (field) return button({ name: "mend", onclick: toField }, t("Go to the field"));
  return line > 0 && button({ name: "mend", onclick: () => selectLine(line) }, t("Go to line {0}", String(line)));
}

/** @param {number} line */
function selectLine(line) {
  const editor = /** @type {HTMLTextAreaElement} */ (document.getElementById("job-text"));
  const lines = editor.value.split("\n");
  const end = lines.slice(0, line).join("\n").length;
  editor.focus();
  editor.setSelectionRange(end - (lines[line - 1]?.length ?? 0), end);
  editor.scrollTop = (editor.scrollHeight * line) / lines.length - editor.clientHeight / 2;
}

/**
 * @param {Report} found
 * @param {string} jobText
 */
function report(found, jobText) {
  const { warnings, columns, channels, estimatedRows, before, splits, after, notes, ddlBefore, ddlAfter } = found;
  const figures = [
    figure(t("Estimated rows"), estimatedRows > 0 ? short(estimatedRows) : "–"),
    figure(t("Splits"), whole(splits.total)),
    figure(t("Channels"), whole(channels)),
  ];
  /** @type {(name: string, type: string) => Child[]} */
  const column = (name, type) => [h("bdi", {}, name), " ", h("code", {}, type)];
  const rows = columns.map((pair) => [
    column(pair.source, pair.sourceType),
    column(pair.target, pair.targetType),
    fitOf(pair),
  ]);
  const hasTargets = columns.some(({ target }) => target);
  /** @type {(title: string, list: Excerpt | null) => Child} */
  const ddl = (title, list) => script(title, listed(list), listed(list).length <= MOST_UNFOLDED);
  return [
    notice("good", t("The job is valid.")),
    ...[...losses(found, jobText), ...warnings].map((text) => notice("warning", text)),
    ...ownSql(found).map(([title, statements]) => script(title, statements, true)),
    ddl(t("Drover's SQL before the copy"), ddlBefore),
    ddl(t("Drover's SQL after the copy"), ddlAfter),
    h("div", { class: "figures" }, figures),
    hasTargets && table(t("Field mapping"), [t("Source"), t("Target"), t("Fit")], rows),
    excerpt(t("Notes"), notes, true),
    excerpt(t("Steps before the copy"), before, false),
    excerpt(t("Splits"), splits, false),
    excerpt(t("Steps after the copy"), after, false),
  ];
}

/**
 * @param {string} title
 * @param {string[]} statements
 * @param {boolean} open
 */
function script(title, statements, open) {
  const blocks = statements.map((sql) => h("pre", { class: "code" }, sql.trim()));
  const text = h("div", { class: "script", tabindex: 0 }, blocks);
  return statements.length > 0 && h("details", { open }, h("summary", {}, title), text);
}

/**
 * @param {string} title
 * @param {Excerpt} list
 * @param {boolean} open
 */
function excerpt(title, list, open) {
  const items = listed(list).map((item) => h("li", {}, item));
  return items.length > 0 && h("details", { open }, h("summary", {}, title), h("ul", { class: "notes" }, items));
}
