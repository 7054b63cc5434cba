// Step 2: what fills each of the target's columns.

/** @import {Draft, Filling} from "./draft.js" */
/** @import {ColumnPair, TableColumn} from "./messages.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, icon, input, notice, select, table } from "../parts.js";
import { problem, problemAt } from "./fields.js";
import { fitOf, verdict } from "./fit.js";
import { variablesIn } from "./spelling.js";
import { substitute, variableFields } from "./variables.js";

const TYPING_PAUSE_MILLIS = 350;
/** With more columns, only the list in use holds them all: the options would grow as their square. */
const MOST_LISTED_EVERYWHERE = 40;

let typingTimer = 0;
/** @type {Filling | null} */
let inUse = null;

/** @type {import("./page.js").Step} */
export const mappingStep = {
  title: () => t("Field mapping"),

  enter(draft) {
    if (draft.mappedFor === columnsOf(draft)) return match(draft);
    draft.mappedFor = columnsOf(draft);
    draft.match.clear();
    return refill(draft);
  },

  obstacle(draft) {
    const { filled, match, variables } = draft;
    if (draft.mappedFor !== columnsOf(draft) || match.busy) return t("Checking…");
    if (filled.length === 0) return t("Map at least one column.");
    if (filled.some((filling) => lacksValues(filling, variables)))
      return t("Give each variable a value to check it with.");
    return match.value?.pairs.every(({ fit }) => fit !== "FIT_IMPOSSIBLE") ? "" : t("Mend what is marked in red.");
  },

  view(draft) {
    const tools = [
      button({ id: "by-name", onclick: () => fill(draft, byName(draft)) }, t("Map by name")),
      button(
        { id: "by-position", onclick: () => fill(draft, (_, place) => draft.source.columns[place]) },
        t("Map by position"),
      ),
      button({ id: "clear", onclick: () => fill(draft, () => undefined) }, t("Clear")),
    ];
    const pairs = new Map(draft.match.value?.pairs.map((pair) => [pair.target, pair]));
    const rows = draft.fillings.map((filling) => row(draft, filling, pairs.get(filling.target.name)));
    const used = new Set(draft.fillings.map(({ choice }) => choice));
    const unused = draft.source.columns.filter(({ sql }) => !used.has(`column:${sql}`)).map(({ name }) => name);
    const expressions = draft.filled.flatMap(({ choice, text }) => (choice === "expression" ? text : []));
    return [
      card(
        { title: `${draft.source.table} → ${draft.target.table}`, id: "mapping", tools },
        notice("bad", draft.match.error, button({ onclick: () => match(draft) }, t("Try again"))),
        problem(problemAt(draft, "mapping")),
        table(t("Field mapping"), [t("Source"), t("Type"), "", t("Target"), t("Type"), t("Fit")], rows),
        variableFields(draft, expressions.join(" "), () => matchAfterPause(draft)),
        unused.length > 0 &&
          h("p", { class: "muted" }, t("Source columns that are not mapped: {0}", unused.join(", "))),
      ),
    ];
  },
};

/** @param {Draft} draft */
const columnsOf = ({ source, target }) => JSON.stringify([source.columns, target.columns]);

/**
 * @param {Filling} filling
 * @param {Record<string, string>} variables
 */
const lacksValues = ({ choice, text }, variables) =>
  choice === "expression" && variablesIn(text).some((name) => !variables[name]);

/** @typedef {(target: TableColumn, place: number) => TableColumn | undefined} Rule */

/**
 * The same name, or else one that differs only in case and underscores.
 * @param {Draft} draft
 * @returns {Rule}
 */
function byName({ source }) {
  /** @param {string} name */
  const loosely = (name) => name.toLowerCase().replaceAll("_", "");
  const exact = new Map(source.columns.map((column) => [column.name, column]));
  const loose = new Map(source.columns.map((column) => [loosely(column.name), column]));
  return ({ name }) => exact.get(name) ?? loose.get(loosely(name));
}

/**
 * @param {Draft} draft
 * @param {Rule} sourceOf
 * @returns {Filling[]}
 */
function fillings(draft, sourceOf) {
  return draft.target.columns.map((target, place) => {
    const source = target.generated ? undefined : sourceOf(target, place);
    return { target, choice: source ? `column:${source.sql}` : "", text: "", isOwn: false };
  });
}

/**
 * @param {Draft} draft
 * @param {Rule} sourceOf
 */
function fill(draft, sourceOf) {
  draft.fillings = fillings(draft, sourceOf);
  return match(draft);
}

/**
 * For other tables than before. What the user chose for a column stays, if the new tables allow it.
 * @param {Draft} draft
 */
function refill(draft) {
  const possible = new Set(["", "constant", "expression", ...draft.source.columns.map(({ sql }) => `column:${sql}`)]);
  const kept = draft.fillings.filter(({ isOwn, choice }) => isOwn && possible.has(choice));
  const own = new Map(kept.map((filling) => [filling.target.name, filling]));
  draft.fillings = fillings(draft, byName(draft)).map(({ target, ...matched }) => ({
    ...((!target.generated && own.get(target.name)) || matched),
    target,
  }));
  return match(draft);
}

/** @param {Draft} draft */
function match({ match, source, target, filled, variables }) {
  clearTimeout(typingTimer);
  /** @param {Filling} filling */
  const sourceOf = ({ choice, text }) =>
    ({ constant: text, expression: substitute(text, variables) })[choice] ?? choice.slice("column:".length);
  const mappings = filled.map((one) => ({
    target: one.target.name,
    source: sourceOf(one),
    constant: one.choice === "constant",
  }));
  const tables = { sourceTable: source.table.trim(), targetTable: target.table.trim() };
  return match.load({ source: source.database, target: target.database, ...tables, mappings });
}

/**
 * The reply on its way is for what the user has since changed.
 * @param {Draft} draft
 */
function matchAfterPause(draft) {
  const { value } = draft.match;
  draft.match.clear();
  Object.assign(draft.match, { value, busy: true });
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => match(draft), TYPING_PAUSE_MILLIS);
}

/**
 * @param {Draft} draft
 * @param {Filling} filling
 * @param {ColumnPair | undefined} pair
 */
function row(draft, filling, pair) {
  const { target, choice } = filling;
  const listsAll = filling === inUse || draft.source.columns.length <= MOST_LISTED_EVERYWHERE;
  const columns = draft.source.columns.filter(({ sql }) => listsAll || choice === `column:${sql}`);
  const choices = [
    ["", t("Nothing")],
    ["constant", t("A constant")],
    ["expression", t("An expression")],
    ...columns.map(({ name, sql }) => [`column:${sql}`, name]),
  ];
  const use = () => (inUse = filling);
  const waitsForValues = lacksValues(filling, draft.variables);
  const isInvalid = choice !== "" && !waitsForValues && pair?.fit === "FIT_IMPOSSIBLE";
  const common = {
    "data-target": target.name,
    "aria-label": t("Source of {0}", target.name),
    "aria-invalid": isInvalid,
  };
  const chosen = () => {
    filling.isOwn = true;
    return match(draft);
  };
  const props = {
    ...common,
    class: choice ? "" : "unset",
    disabled: target.generated,
    onfocus: use,
    onpointerdown: use,
  };
  const placeholder = choice === "constant" ? t("The value, without quotes") : "upper(name)";
  const text = input(filling, "text", { ...common, class: "code", placeholder }, () => matchAfterPause(draft));
  const isTyped = choice === "constant" || choice === "expression";
  return [
    h("div", { class: "filling" }, select(filling, "choice", props, choices, chosen), isTyped && text),
    h("code", {}, choice && pair?.sourceType),
    choice && icon("arrow"),
    h("bdi", { class: "name" }, target.name),
    h("code", {}, target.type),
    waitsForValues
      ? verdict("warning", t("Give each variable a value to check it with."))
      : choice
        ? pair && fitOf(pair)
        : unfilled(target),
  ];
}

/** @param {TableColumn} target */
function unfilled({ generated, required }) {
  if (required && !generated)
    return verdict("warning", t("This column needs a value: it is NOT NULL and has no default."));
  return h("span", { class: "muted" }, generated ? t("The server computes it.") : t("Gets its default."));
}
