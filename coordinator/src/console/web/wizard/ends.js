// Step 1: the source and the target.

/** @import {Draft, End} from "./draft.js" */
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, datum, field, icon, input, notice, select, table } from "../parts.js";
import { known } from "./draft.js";
import { substitute, variableFields } from "./variables.js";

/** @type {import("./page.js").Step} */
export const endsStep = {
  title: "Source and target",
  view: (draft) => [h("div", { class: "columns" }, sourceCard(draft), targetCard(draft)), previewCard(draft)],
  obstacle: ({ source, target }) =>
    source.description.value && target.description.value ? "" : t("Choose a source table and a target table."),
};

/** @param {Draft} draft */
function sourceCard(draft) {
  const { source } = draft;
  const suggested = source.description.value?.splitKey;
  const keys = [
    ["", t("None")],
    ["auto", t("Let Drover choose")],
    ...source.columns.map(({ name, sql }) => [sql, sql === suggested ? t("{0} (suggested)", name) : name]),
  ];
  const described = () => {
    draft.splitKey = source.description.value?.splitKey ?? "";
    return preview(draft);
  };
  const filter = {
    id: "filter",
    class: "code",
    placeholder: "created_at >= '${day}'",
    onkeydown: onEnter(() => preview(draft)),
  };
  return card(
    { title: t("Source") },
    ...tableFields("source", source, described),
    field(
      t("Filter"),
      input(draft, "filter", { ...filter, onchange: () => preview(draft) }),
      t("An SQL condition, without WHERE. Leave it empty to copy every row."),
    ),
    variableFields(draft.filter, draft.variables, () => {}),
    field(
      t("Split key"),
      select(draft, "splitKey", { id: "split-key", disabled: !source.description.value }, keys),
      t("Ranges of this column are copied side by side. An indexed column is best."),
    ),
  );
}

/** @param {Draft} draft */
function targetCard(draft) {
  const modes = [
    ["insert", t("Count the new row as dirty")],
    ["update", t("Update the existing row")],
  ];
  return card(
    { title: t("Target") },
    ...tableFields("target", draft.target, () => {}),
    field(
      t("If a key already exists"),
      select(draft, "writeMode", { id: "write-mode" }, modes),
      t("By the table's primary key or unique index."),
    ),
    h(
      "div",
      { class: "fields" },
      field(
        t("SQL before the copy"),
        input(draft, "preSql", { id: "pre-sql", class: "code" }),
        t("Optional, such as: truncate table @table"),
      ),
      field(t("SQL after the copy"), input(draft, "postSql", { id: "post-sql", class: "code" }), t("Optional.")),
    ),
  );
}

/**
 * Enter would otherwise go on to the next step.
 * @param {() => unknown} act
 * @returns {(event: KeyboardEvent) => unknown}
 */
const onEnter = (act) => (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  return act();
};

/**
 * @param {string} side
 * @param {End} end
 * @param {() => unknown} described
 */
function tableFields(side, end, described) {
  const { datasources, systems } = known.value ?? { datasources: [], systems: [] };
  const choices = [
    ["", t("Choose…")],
    ...datasources.map(({ name, system }) => [
      `datasource:${name}`,
      `${name} (${systems.find((known) => known.name === system)?.title})`,
    ]),
    ...systems.map(({ name, title }) => [`system:${name}`, t("{0}, by URL and login", title)]),
  ];
  const disconnect = () => [end.tables, end.description].forEach((lookup) => lookup.clear());
  const describe = async () => {
    if (end.description.value || end.description.busy || !end.table.trim()) return;
    if (await end.description.load({ database: end.database, table: end.table.trim() })) await described();
  };
  const connect = async () => (await end.tables.load({ database: end.database })) && describe();
  const chosen = () => {
    disconnect();
    end.table = "";
    return end.datasource && connect();
  };
  const typed = () => {
    end.description.clear();
    return end.tables.value?.tables.includes(end.table) && describe();
  };
  const tables = end.tables.value?.tables;
  const placeholder = end.tables.busy
    ? t("Connecting…")
    : tables && t("Type to search. Tables: {0}", String(tables.length));
  const props = {
    id: `${side}-table`,
    list: `${side}-tables`,
    disabled: !tables,
    placeholder,
    onchange: describe,
    onkeydown: onEnter(describe),
  };
  return [
    field(t("Datasource"), select(end, "choice", { id: `${side}-choice` }, choices, chosen)),
    end.system && !end.datasource && loginFields(side, end, connect, disconnect),
    notice("bad", end.tables.error),
    field(t("Table"), input(end, "table", props, typed)),
    h("datalist", { id: `${side}-tables` }, tables?.map((name) => h("option", { value: name })) ?? []),
    notice("bad", end.description.error),
  ];
}

/**
 * @param {string} side
 * @param {End} end
 * @param {() => unknown} connect
 * @param {() => unknown} disconnect
 */
function loginFields(side, end, connect, disconnect) {
  const onkeydown = onEnter(connect);
  const url = { id: `${side}-url`, class: "code", placeholder: end.system?.exampleUrl, onkeydown };
  const password = { id: `${side}-password`, type: "password", autocomplete: "new-password", onkeydown };
  const status = end.tables.busy ? icon("busy") : end.tables.value && icon("good");
  return h(
    "div",
    { class: "login" },
    field(t("JDBC URL"), input(end, "jdbcUrl", url, disconnect)),
    field(t("User"), input(end, "username", { id: `${side}-user`, onkeydown }, disconnect)),
    field(t("Password"), input(end, "password", password, disconnect)),
    button({ id: `${side}-connect`, onclick: connect }, status, end.tables.value ? t("Connected") : t("Connect")),
  );
}

/** @param {Draft} draft */
function preview({ source, preview, filter, variables }) {
  const request = { database: source.database, table: source.table.trim(), filter: substitute(filter, variables) };
  return source.description.value && preview.load(request);
}

/** @param {Draft} draft */
function previewCard(draft) {
  if (!draft.source.description.value) return null;
  const { value, error, busy } = draft.preview;
  const rows = value?.rows.map(({ values }) => values.map(({ text }) => datum(text))) ?? [];
  const again = button({ id: "refresh-preview", onclick: () => preview(draft) }, busy && icon("busy"), t("Refresh"));
  return card(
    { title: t("Preview"), id: "preview", tools: [again] },
    notice("bad", error),
    value &&
      (rows.length > 0 ? table(t("Preview"), value.columns, rows) : h("p", { class: "muted" }, t("No row matches."))),
  );
}
