// The rest of step 1 for a job of one table: the two tables, the filter, and the SQL around the copy.

/** @import {Draft} from "./draft.js" */
/** @import {End} from "./end.js" */
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { button, card, datum, icon, input, notice, select, table } from "../parts.js";
import { checkedField, marked, onEnter, problem, problemAt } from "./fields.js";
import { isFilled, substitute, variableFields } from "./variables.js";

/** @param {Draft} draft */
export function tableObstacle({ source, target, filter, preview }) {
  const lookups = [source.description, ...(target.isNew ? [] : [target.description])];
  if (lookups.some(({ busy }) => busy)) return t("Checking…");
  if (lookups.some(({ error }) => error) || (filter.trim() && preview.error)) return t("Mend what is marked in red.");
  return lookups.every(({ value }) => value) ? "" : t("Choose a source table and a target table.");
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
export async function describe(draft, end) {
  const [{ description }, table] = [end, end.table.trim()];
  if (description.value || description.busy || !table || !end.tables.value) return;
  const found = await description.load({ database: end.database, table });
  if (!found) return;
  end.isNew = false;
  if (end !== draft.source) return;
  const isKept = ["", "auto", ...found.columns.map(({ sql }) => sql)].includes(draft.splitKey);
  if (draft.splitKeyFor !== table || !isKept) [draft.splitKey, draft.splitKeyFor] = [found.splitKey, table];
  await preview(draft);
}

/** @param {Draft} draft */
export function preview({ source, preview, filter, variables }) {
  const condition = substitute(filter, variables);
  if (!source.description.value || !isFilled(condition)) return preview.clear();
  return preview.load({ database: source.database, table: source.table.trim(), filter: condition });
}

/** @param {Draft} draft */
export function sourceFields(draft) {
  const { source } = draft;
  const suggested = source.description.value?.splitKey;
  const keys = [
    ["", t("None")],
    ["auto", t("Let Drover choose")],
    ...source.columns.map(({ name, sql }) => [sql, sql === suggested ? t("{0} (suggested)", name) : name]),
  ];
  const [again, edited] = [() => preview(draft), () => (draft.preview.error = "")];
  const events = { onchange: again, onkeydown: onEnter(again) };
  const filter = { id: "filter", class: "code", placeholder: "created_at >= '${day}'", ...events };
  const splitKey = select(draft, "splitKey", { id: "split-key", disabled: !source.description.value }, keys);
  return h(
    "div",
    { class: "stack" },
    tableFields(draft, source),
    checkedField(draft, t("Filter"), input(draft, "filter", filter, edited), {
      hint: t("An SQL condition, without WHERE. Leave it empty to copy every row."),
      error: draft.filter.trim() && draft.preview.error,
    }),
    variableFields(draft, draft.filter, edited, events),
    checkedField(draft, t("Split key"), splitKey, {
      hint: t("Ranges of this column are copied side by side. An indexed column is best."),
    }),
  );
}

/** @param {Draft} draft */
export function targetFields(draft) {
  const modes = [
    ["", t("Add the rows"), t("A row whose key exists already is a dirty row.")],
    ["update", t("Add or update by key"), t("A row replaces the one with its primary key or unique index.")],
    ["overwrite", t("Overwrite"), t("All old rows are replaced, once the copy is whole.")],
    ["mirror", t("Mirror"), t("As an overwrite, but only the rows that differ are written. It needs a key.")],
  ];
  const hint = modes.find(([mode]) => mode === draft.writeMode)?.[2];
  return h(
    "div",
    { class: "stack" },
    tableFields(draft, draft.target),
    checkedField(draft, t("Mode"), select(draft, "writeMode", { id: "write-mode" }, modes), { hint }),
    statements(draft, "pre", t("SQL before the copy"), "truncate table @table"),
    statements(draft, "post", t("SQL after the copy"), "analyze @table"),
  );
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
function tableFields(draft, end) {
  const { side, description, isNew } = end;
  const tables = end.tables.value?.tables;
  const lookUp = () => describe(draft, end);
  const edited = () => {
    description.clear();
    end.isNew = false;
    return tables?.includes(end.table) && lookUp();
  };
  const placeholder = end.tables.busy
    ? t("Connecting…")
    : tables && t("Type to search. Tables: {0}", whole(tables.length));
  const events = { onchange: lookUp, onkeydown: onEnter(lookUp) };
  const props = { id: `${side}-table`, list: `${side}-tables`, disabled: !tables, placeholder, ...events };
  const error = isNew ? "" : description.error;
  const isNoName = /syntax|is not the name of a table/i.test(error);
  const advice = isNoName ? t("A name that is a keyword, or has spaces, needs the database's own quotes.") : "";
  const hint = isNew ? t("The job makes this table, with the source's columns and key.") : advice;
  const create = button(
    { id: "create-table", onclick: () => (end.isNew = true) },
    icon("plus"),
    t("Create this table"),
  );
  const canCreate = side === "target" && !isNoName && end.system?.createsTables && !tables?.includes(end.table.trim());
  return [
    checkedField(draft, t("Table"), input(end, "table", props, edited), { hint, error }),
    h("datalist", { id: `${side}-tables` }, tables?.map((name) => h("option", { value: name })) ?? []),
    error && h("div", { class: "actions" }, canCreate && create, button({ onclick: lookUp }, t("Try again"))),
  ];
}

/**
 * A box for each statement, so that no text has to be cut at its semicolons.
 * @param {Draft} draft
 * @param {"pre" | "post"} when
 * @param {string} title
 * @param {string} example
 */
function statements(draft, when, title, example) {
  const list = when === "pre" ? draft.preSql : draft.postSql;
  const boxes = list.flatMap((value, place) => {
    const id = `${when}-sql-${place}`;
    const looks = { class: "code", rows: Math.min(8, value.split("\n").length), placeholder: place ? null : example };
    const props = { id, ...looks, "aria-label": `${title} ${place + 1}`, spellcheck: "false", value };
    const box = h("textarea", { ...props, oninput: ({ target }) => (list[place] = target.value) });
    return [marked(draft, box, problemAt(draft, id)), problem(problemAt(draft, id))];
  });
  const add = () => (draft.focus = `${when}-sql-${list.push("") - 1}`);
  const more = button({ id: `add-${when}-sql`, class: "quiet", onclick: add }, icon("plus"), t("Another statement"));
  return h(
    "div",
    { class: "field statements" },
    h("span", {}, title),
    h("div", {}, boxes),
    list.at(-1)?.trim() && more,
  );
}

/** @param {Draft} draft */
export function previewCard(draft) {
  if (!draft.source.description.value) return null;
  const { value, error, busy } = draft.preview;
  const rows = value?.rows.map(({ values }) => values.map(({ text }) => datum(text))) ?? [];
  const again = button({ id: "refresh-preview", onclick: () => preview(draft) }, busy && icon("busy"), t("Refresh"));
  const waitsForValues = !isFilled(substitute(draft.filter, draft.variables));
  return card(
    { title: t("Preview"), id: "preview", tools: [again] },
    !draft.filter.trim() && notice("bad", error),
    waitsForValues && h("p", { class: "muted" }, t("Give the filter's variables a value to see its rows.")),
    value &&
      (rows.length > 0 ? table(t("Preview"), value.columns, rows) : h("p", { class: "muted" }, t("No row matches."))),
  );
}
