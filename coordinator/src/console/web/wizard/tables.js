// Step 2 for a sync file: which tables are copied, and what becomes of each.

/** @import {Draft, Entry} from "./draft.js" */
/** @import {Phrase} from "../language.js" */
import { Lookup } from "../api.js";
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { badge, button, card, field, input, select } from "../parts.js";
import { newEntry } from "./draft.js";
import { checkbox, marked, onEnter, problem, problemAt } from "./fields.js";
import { entryId } from "./problems.js";
import { unquoted } from "./spelling.js";

const MOST_SHOWN = 100;

/** @type {[string, Phrase, Phrase][]} */
const MODES = [
  ["none", "Only if empty", "A table that has rows is refused."],
  ["append", "Add the rows", "A second run adds them again."],
  ["upsert", "Add or update by key", "A row replaces the one with its primary key or unique index."],
  ["overwrite", "Overwrite", "All old rows are replaced, once the copy is whole."],
  ["mirror", "Mirror", "As an overwrite, but only the rows that differ are written. It needs a key."],
  ["incremental", "Incremental", "Each run copies the rows that are new by a column."],
];

/** @type {WeakMap<Entry, Lookup<"DescribeTable">>} */
const descriptions = new WeakMap();

/** @type {import("./page.js").Step} */
export const tablesStep = {
  title: () => t("Tables"),

  enter(draft) {
    const fileName = draft.source.isFiles ? draft.source.title : "";
    draft.fileEntry.to ||= /^[\p{L}\p{N}_]*/u.exec(fileName)?.[0] ?? "";
  },

  obstacle(draft) {
    const { chosen, source } = draft;
    if (chosen.length === 0) return t("Choose at least one table.");
    if (source.isFiles && !draft.fileEntry.to.trim()) return t("Name the table in the target.");
    if (chosen.length > 1 && isOneFile(draft)) return t("A file takes one table. End the path in / for a folder.");
    const unfinished = chosen.find(lacksColumn);
    return unfinished ? t("{0} needs the column that tells its new rows.", unquoted(unfinished.sql)) : "";
  },

  view: (draft) => [draft.source.isFiles ? filesCard(draft) : tablesCard(draft)],
};

/** @param {Draft} draft */
const isOneFile = ({ target }) => target.isFiles && !target.path.trim().endsWith("/");

/** @param {Entry} entry */
const lacksColumn = ({ mode, column }) => mode === "incremental" && !column.trim();

/**
 * One that was chosen for other ends stays in its list, and the check says what is wrong with it.
 * @param {Draft} draft
 * @param {string} current
 */
function modes(draft, current) {
  const barred = [
    ...(draft.target.isFiles ? ["upsert", "mirror"] : []),
    ...(isOneFile(draft) ? ["append", "incremental"] : []),
    ...(draft.source.isFiles ? ["incremental"] : []),
  ];
  return MODES.filter(([mode]) => mode === current || !barred.includes(mode)).map(([mode, title]) => [mode, t(title)]);
}

/** @param {Draft} draft */
function filesCard(draft) {
  return card(
    { title: draft.source.path, id: "entries" },
    problem(problemAt(draft, "entries")),
    entryFields(draft, draft.fileEntry, targetNames(draft)),
  );
}

/** @param {Draft} draft */
const targetNames = ({ target }) => new Set(target.tables.value?.tables.map((sql) => unquoted(sql).toLowerCase()));

/** @param {Draft} draft */
function tablesCard(draft) {
  const { chosen } = draft;
  const [entries, existing] = [new Map(chosen.map((entry) => [entry.sql, entry])), targetNames(draft)];
  const wanted = draft.search.trim().toLowerCase();
  const found = (draft.source.tables.value?.tables ?? []).filter((sql) => unquoted(sql).toLowerCase().includes(wanted));
  const shown = found.filter((sql, place) => place < MOST_SHOWN || problemAt(draft, entryId(sql, "mode")));
  /** @type {(tables: string[], isTaken: boolean) => void} */
  const take = (tables, isTaken) => {
    const named = new Set(tables);
    const others = draft.entries.filter(({ sql }) => !named.has(sql));
    draft.entries = isTaken ? [...others, ...tables.map((sql) => entries.get(sql) ?? newEntry(sql))] : others;
  };
  const rows = shown.map((sql) => {
    const [entry, name] = [entries.get(sql), h("bdi", { class: "name" }, unquoted(sql))];
    const props = { id: entryId(sql, "take"), "data-table": unquoted(sql) };
    const box = checkbox(props, entry !== undefined, (isTaken) => take([sql], isTaken), name);
    return h("li", { key: sql }, box, entry && entryFields(draft, entry, existing));
  });

  const search = { id: "find-table", type: "search", placeholder: t("Find a table"), "aria-label": t("Find a table") };
  const among = found.flatMap((sql) => entries.get(sql) ?? []);
  const all = { mode: "" };
  const setAll = () => among.forEach((entry) => (entry.mode = all.mode || entry.mode));
  const allProps = { id: "all-modes", disabled: among.length === 0, "aria-label": t("Give them all a mode…") };
  return card(
    { title: t("Chosen: {0} of {1}", whole(chosen.length), whole(draft.source.tables.value?.tables.length ?? 0)) },
    h(
      "div",
      { class: "picking" },
      input(draft, "search", { ...search, onkeydown: onEnter(() => {}) }),
      button({ id: "take-all", onclick: () => take(found, true) }, t("Choose all {0}", whole(found.length))),
      button({ id: "take-none", onclick: () => take(found, false) }, t("Choose none")),
      select(all, "mode", allProps, [["", t("Give them all a mode…")], ...modes(draft, "")], setAll),
    ),
    problem(problemAt(draft, "entries")),
    h("ul", { id: "entries", class: "entries" }, rows),
    found.length > shown.length &&
      h("p", { class: "muted" }, t("{0} more tables match. Search to see them.", whole(found.length - shown.length))),
  );
}

/**
 * @param {Draft} draft
 * @param {Entry} entry
 * @param {Set<string>} existing The target's tables.
 */
function entryFields(draft, entry, existing) {
  const id = (/** @type {string} */ part) => entryId(entry.sql, part);
  const [own, message] = [unquoted(entry.sql), problemAt(draft, id("mode"))];
  const mode = select(entry, "mode", { id: id("mode"), name: "mode" }, modes(draft, entry.mode));
  const meaning = MODES.find(([mode]) => mode === entry.mode)?.[2];
  const name = entry.to.trim().replaceAll("*", own) || own;
  const isNew = !draft.target.isFiles && name !== "" && !existing.has(name.toLowerCase());
  const to = input(entry, "to", { id: id("to"), name: "to", placeholder: own });
  /** @type {(label: string, key: "filter" | "key" | "exclude", placeholder: string) => import("../dom.js").View} */
  const text = (label, key, placeholder) =>
    field(label, input(entry, key, { id: id(key), name: key, class: "code", placeholder }));
  const more = [
    text(t("Filter"), "filter", "created_at >= '${day}'"),
    !draft.target.isFiles && text(t("Key, if not the primary key"), "key", "shop, number"),
    text(t("Columns to leave out"), "exclude", "password_hash, notes"),
  ];
  const onchange = () => (draft.problems = draft.problems.filter(({ field }) => field !== id("mode")));
  return h(
    "div",
    { class: "entry", onchange },
    h(
      "div",
      { class: "fields" },
      field(t("Mode"), marked(draft, mode, message), meaning && t(meaning)),
      field(t("Name in the target"), h("div", { class: "actions named" }, to, isNew && badge("good", t("New")))),
      entry.mode === "incremental" && cursorField(draft, entry),
    ),
    problem(message),
    h(
      "details",
      { open: entry.isUnfolded, ontoggle: ({ target }) => (entry.isUnfolded = target.open) },
      h("summary", {}, t("Filter, key and columns")),
      h("div", { class: "fields" }, more),
    ),
  );
}

/**
 * Its columns are asked for when the field is first used, since a job may have hundreds of these.
 * @param {Draft} draft
 * @param {Entry} entry
 */
function cursorField({ source }, entry) {
  const description = descriptions.get(entry) ?? new Lookup("DescribeTable");
  descriptions.set(entry, description);
  const onfocus = () => description.value ?? description.load({ database: source.database, table: entry.sql });
  const [id, list] = [entryId(entry.sql, "column"), entryId(entry.sql, "columns")];
  const props = { id, name: "column", list, placeholder: "updated_at", "aria-invalid": lacksColumn(entry), onfocus };
  const options = description.value?.columns.map(({ name, type }) => h("option", { value: name }, type)) ?? [];
  return field(
    t("Column that grows"),
    [input(entry, "column", props), h("datalist", { id: list }, options)],
    t("An id, or the time of the last change."),
  );
}
