// Step 2: what fills each of the target's columns.

/** @import {Draft, Filling} from "./draft.js" */
/** @import {ColumnPair, TableColumn} from "./messages.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, icon, input, notice, select, table } from "../parts.js";
import { fitOf, verdict } from "./fit.js";

const TYPING_PAUSE_MILLIS = 350;
/** With more columns, only the list in use holds them all: the options would grow as their square. */
const MOST_LISTED_EVERYWHERE = 40;

let typingTimer = 0;
/** @type {Filling | null} */
let inUse = null;

/** @type {import("./page.js").Step} */
export const mappingStep = {
  title: "Field mapping",

  enter(draft) {
    const columns = JSON.stringify([draft.source.columns, draft.target.columns]);
    if (draft.mappedFor === columns) return match(draft);
    draft.mappedFor = columns;
    draft.match.clear();
    return byName(draft);
  },

  obstacle({ filled, match }) {
    if (filled.length === 0) return t("Map at least one column.");
    if (match.busy) return t("Checking…");
    return match.value?.pairs.every(({ fit }) => fit !== "FIT_IMPOSSIBLE") ? "" : t("Mend what is marked in red.");
  },

  view(draft) {
    const tools = [
      button({ id: "by-name", onclick: () => byName(draft) }, t("Map by name")),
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
    return [
      card(
        { title: `${draft.source.table} → ${draft.target.table}`, id: "mapping", tools },
        notice("bad", draft.match.error),
        table(t("Field mapping"), [t("Source"), t("Type"), "", t("Target"), t("Type"), t("Fit")], rows),
        unused.length > 0 &&
          h("p", { class: "muted" }, t("Source columns that are not mapped: {0}", unused.join(", "))),
      ),
    ];
  },
};

/**
 * The same name, or else one that differs only in case and underscores.
 * @param {Draft} draft
 */
function byName(draft) {
  /** @param {string} name */
  const loosely = (name) => name.toLowerCase().replaceAll("_", "");
  const exact = new Map(draft.source.columns.map((column) => [column.name, column]));
  const loose = new Map(draft.source.columns.map((column) => [loosely(column.name), column]));
  return fill(draft, ({ name }) => exact.get(name) ?? loose.get(loosely(name)));
}

/**
 * @param {Draft} draft
 * @param {(target: TableColumn, place: number) => TableColumn | undefined} sourceOf
 */
function fill(draft, sourceOf) {
  draft.fillings = draft.target.columns.map((target, place) => {
    const source = target.generated ? undefined : sourceOf(target, place);
    return { target, choice: source ? `column:${source.sql}` : "", text: "" };
  });
  return match(draft);
}

/** @param {Draft} draft */
function match({ match, source, target, mappings }) {
  clearTimeout(typingTimer);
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
  const common = { "data-target": target.name, "aria-label": t("Source of {0}", target.name) };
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
    h(
      "div",
      { class: "filling" },
      select(filling, "choice", props, choices, () => match(draft)),
      isTyped && text,
    ),
    h("code", {}, choice && pair?.sourceType),
    choice && icon("arrow"),
    h("bdi", { class: "name" }, target.name),
    h("code", {}, target.type),
    choice ? pair && fitOf(pair) : unfilled(target),
  ];
}

/** @param {TableColumn} target */
function unfilled({ generated, required }) {
  if (required && !generated)
    return verdict("warning", t("This column needs a value: it is NOT NULL and has no default."));
  return h("span", { class: "muted" }, generated ? t("The server computes it.") : t("Gets its default."));
}
