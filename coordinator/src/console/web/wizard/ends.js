// Step 1: the kind of job, its source and its target.

/** @import {Draft, Kind} from "./draft.js" */
/** @import {End} from "./end.js" */
/** @import {Phrase} from "../language.js" */
import { h } from "../dom.js";
import { t, whole } from "../language.js";
import { button, card, field, icon, input, select } from "../parts.js";
import { known } from "./end.js";
import { checkedField, marked, onEnter, problem } from "./fields.js";
import { fileFields } from "./files.js";
import { describe, preview, previewCard, sourceFields, tableObstacle, targetFields } from "./one_table.js";

/** @type {[Kind, Phrase, Phrase][]} */
const KINDS = [
  ["table", "One table", "With a mapping of its columns, and SQL before and after."],
  ["tables", "Several tables, or files", "Each with a mode of its own. Missing tables are made."],
  ["database", "A whole database", "A migration, with its indexes and constraints."],
];

/** @type {import("./page.js").Step} */
export const endsStep = {
  title: () => t("Source and target"),
  enter: (draft) => draft.kind === "table" && !draft.source.lacksPassword && preview(draft),
  obstacle(draft) {
    const obstacle = endObstacle(draft, draft.source) || endObstacle(draft, draft.target);
    return obstacle || (draft.kind === "table" ? tableObstacle(draft) : "");
  },
  view(draft) {
    const isOneTable = draft.kind === "table";
    const source = card({ title: t("Source") }, ...endFields(draft, draft.source), isOneTable && sourceFields(draft));
    const target = card({ title: t("Target") }, ...endFields(draft, draft.target), isOneTable && targetFields(draft));
    return [kinds(draft), h("div", { class: "columns" }, source, target), isOneTable && previewCard(draft)];
  },
};

/**
 * @param {Draft} draft
 * @param {End} end
 */
function endObstacle(draft, end) {
  if (!choices(draft, end).some(([value]) => value === end.choice)) return t("Choose a source and a target.");
  if (end.lacksPassword) return t("Type the password again: a reload does not keep it.");
  if (end.isFiles) return end.path.trim() ? "" : t("Give the path of the files.");
  if (end.tables.busy) return t("Connecting…");
  if (end.tables.error) return t("Mend what is marked in red.");
  return end.tables.value ? "" : t("Connect to both databases.");
}

/** @param {Draft} draft */
function kinds(draft) {
  /** @param {Kind} kind */
  const choose = (kind) => {
    [draft.kind, draft.problems] = [kind, []];
    for (const end of [draft.source, draft.target]) {
      if (!choices(draft, end).some(([value]) => value === end.choice)) reset(Object.assign(end, { choice: "" }));
    }
    return kind === "table" && Promise.all([draft.source, draft.target].map((end) => describe(draft, end)));
  };
  const buttons = KINDS.map(([kind, title, text]) => {
    const props = { type: "button", id: `kind-${kind}`, "aria-pressed": kind === draft.kind };
    return h("button", { ...props, onclick: () => choose(kind) }, h("strong", {}, t(title)), h("small", {}, t(text)));
  });
  return h("div", { class: "kinds", role: "group", "aria-label": t("What to copy") }, buttons);
}

/**
 * What the connectors allow at this end of this kind of job.
 * @param {Draft} draft
 * @param {End} end
 */
function choices({ kind }, { side }) {
  const { datasources = [], systems = [] } = known.value ?? {};
  const able = systems.filter(({ sourceOf, targetOf }) => (side === "source" ? sourceOf : targetOf).includes(kind));
  const titles = new Map(able.map(({ name, title }) => [name, title]));
  const named = datasources.filter(({ system }) => titles.has(system));
  return [
    ...named.map(({ name, system }) => [`datasource:${name}`, `${name} (${titles.get(system)})`]),
    ...able.map(({ name, title }) => [`system:${name}`, t("{0}, by its URL", title)]),
    ...(kind === "tables" ? [["files", t("Files")]] : []),
    ...(kind === "database" && side === "target" ? [["files", t("A folder of Parquet files")]] : []),
  ];
}

/**
 * Without the key that it is about, since it stands at that field.
 * @param {End} end
 */
const refusalOf = ({ tables }) => tables.error.replace(/^(jdbcUrl|username): /gm, "");

/**
 * One server's password must not be sent to the next.
 * @param {End} end
 */
function reset(end) {
  Object.assign(end, { table: "", isNew: false, password: "", hadPassword: false }).disconnect();
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
async function connect(draft, end) {
  end.hadPassword = false;
  if ((await end.tables.load({ database: end.database })) && draft.kind === "table") await describe(draft, end);
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
function endFields(draft, end) {
  const { side, datasource, tables } = end;
  const chosen = () => {
    reset(end);
    return end.datasource && connect(draft, end);
  };
  const list = select(end, "choice", { id: `${side}-choice` }, [["", t("Choose…")], ...choices(draft, end)], chosen);
  const again = button(
    { id: `${side}-retry`, onclick: () => connect(draft, end) },
    tables.busy && icon("busy"),
    t("Try again"),
  );
  const hint = draft.kind !== "table" && tables.value ? t("Tables: {0}", whole(tables.value.tables.length)) : "";
  return [
    checkedField(draft, t("Datasource"), list, { hint, error: datasource ? refusalOf(end) : "" }),
    datasource && !tables.value && (tables.error !== "" || !tables.busy) && h("div", { class: "actions" }, again),
    end.system && !datasource && loginFields(draft, end),
    end.isFiles && h("div", { class: "stack" }, fileFields(draft, end)),
  ];
}

/**
 * @param {Draft} draft
 * @param {End} end
 */
function loginFields(draft, end) {
  const { side, tables } = end;
  const [onclick, edited] = [() => connect(draft, end), () => end.disconnect()];
  const onkeydown = onEnter(onclick);
  const url = { id: `${side}-url`, class: "code", placeholder: end.system?.exampleUrl, onkeydown };
  const password = { id: `${side}-password`, type: "password", autocomplete: "new-password", onkeydown };
  const isOfLogin = end.takesLogin && /password|access denied|login|authenticat/i.test(tables.error);
  const loginError = end.lacksPassword ? t("Type the password again: a reload does not keep it.") : "";
  const error = loginError || (isOfLogin ? refusalOf(end) : "");
  const isConnected = tables.value && !end.lacksPassword;
  const status = tables.busy ? icon("busy") : isConnected && icon("good");
  return h(
    "div",
    { class: "login" },
    checkedField(draft, t("JDBC URL"), input(end, "jdbcUrl", url, edited), { error: isOfLogin ? "" : refusalOf(end) }),
    end.takesLogin && checkedField(draft, t("User"), input(end, "username", { id: `${side}-user`, onkeydown }, edited)),
    end.takesLogin && field(t("Password"), marked(draft, input(end, "password", password, edited), error)),
    button({ id: `${side}-connect`, onclick }, status, isConnected ? t("Connected") : t("Connect")),
    problem(error),
  );
}
