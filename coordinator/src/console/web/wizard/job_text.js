// The job that a draft stands for: DataX's JSON for one table and for a migration, and a sync file for several tables.

/** @import {Draft, Entry, Filling} from "./draft.js" */
/** @import {End} from "./end.js" */
import { asJson, asYaml, entryName, items, literal, oneTable, typed, unquoted } from "./spelling.js";

const LONGEST_NAME = 80;

/** @param {Draft} draft */
export function jobText(draft) {
  if (draft.kind === "tables") return asYaml(syncFile(draft));
  const content = draft.kind === "table" ? copyPlugins(draft) : migrationPlugins(draft);
  const { rows, bytes } = rates(draft);
  const speed = { channel: Number(draft.channels), record: rows, byte: bytes };
  const setting = { speed, errorLimit: errorLimit(draft), verify: draft.verifies || undefined };
  return asJson({ job: { setting, content: [content] } });
}

/** @param {Draft} draft */
export function jobName({ kind, source, target }) {
  const ends = [source, target].map((end) => (kind === "table" ? unquoted(end.table.trim()) : end.title));
  return [...ends.join(" → ")].slice(0, LONGEST_NAME).join("");
}

/**
 * What an entry is called in the sync file.
 * @param {Entry} entry
 */
export const nameOf = ({ sql, to }) => (sql ? entryName(sql) : to.trim());

/** @param {Draft} draft */
function rates({ rateUnit, rate }) {
  return {
    rows: rateUnit === "rows" ? Number(rate) : undefined,
    bytes: rateUnit === "megabytes" ? Math.ceil(Number(rate) * 1e6) : undefined,
  };
}

/** @param {Draft} draft */
function errorLimit({ errorUnit, errorLimit }) {
  if (errorUnit === "percent") return { percentage: Number((Number(errorLimit) / 100).toPrecision(12)) };
  return { record: errorUnit === "rows" ? Number(errorLimit) : 0 };
}

/** @param {End} end */
function login({ takesLogin, username, password, passwordVariable }) {
  if (!takesLogin) return {};
  return {
    username: literal(username.trim()) || undefined,
    password: password ? `\${${passwordVariable}}` : undefined,
  };
}

/**
 * A plugin's keys that say where its database is.
 * @param {End} end
 * @param {string[]} [table]
 */
function access(end, table) {
  if (end.datasource) return { datasource: literal(end.datasource.name), table };
  const url = literal(end.jdbcUrl.trim());
  return { ...login(end), connection: [{ jdbcUrl: end.side === "source" ? [url] : url, table }] };
}

/** @param {End} end */
function files(end) {
  const { username, password } = login(end);
  const keys =
    end.store === "s3"
      ? { endpoint: typed(end.endpoint), region: typed(end.region), accessKey: username, secretKey: password }
      : { username, password, hostKey: end.store === "sftp" ? typed(end.hostKey) : undefined };
  return { path: typed(end.path), ...keys };
}

/** @param {Draft} draft */
function copyPlugins(draft) {
  const { source, target } = draft;
  /** @param {string[]} list */
  const statements = (list) => (list.some(typed) ? list.flatMap((sql) => typed(sql) ?? []) : undefined);
  const [read, written] = columns(draft);
  const reader = {
    ...access(source, [oneTable(source.table)]),
    column: read,
    where: typed(draft.filter),
    splitPk: literal(draft.splitKey) || undefined,
  };
  const writer = {
    ...access(target, [oneTable(target.table)]),
    column: written,
    createTable: target.isNew || undefined,
    writeMode: draft.writeMode || undefined,
    preSql: statements(draft.preSql),
    postSql: statements(draft.postSql),
  };
  return {
    reader: { name: `${source.system?.name}reader`, parameter: reader },
    writer: { name: `${target.system?.name}writer`, parameter: writer },
  };
}

/**
 * The reader's and the writer's. The reply to `match` has the SQL for each constant.
 * @param {Draft} draft
 */
function columns({ source, target, leftOut, filled, match }) {
  if (target.isNew) {
    return [source.columns.filter(({ name }) => !leftOut.includes(name)).map(({ sql }) => literal(sql)), ["*"]];
  }
  /** @type {(filling: Filling, place: number) => string | undefined} */
  const read = ({ choice, text }, place) => {
    if (choice.startsWith("column:")) return literal(choice.slice("column:".length));
    return typed(choice === "constant" ? (match.value?.pairs[place].source ?? "") : text);
  };
  return [filled.map(read), filled.map(({ target }) => literal(target.sql))];
}

/** @param {Draft} draft */
function migrationPlugins(draft) {
  const { source, target } = draft;
  const reader = {
    ...access(source),
    include: items(draft.include),
    exclude: items(draft.exclude),
    follow: draft.follows && draft.canFollow ? "forever" : undefined,
  };
  const writer = {
    ...(target.isFiles ? files(target) : access(target)),
    overwrite: draft.overwrite,
    keepOwners: draft.keepOwners,
    lowercase: (draft.lowercase && draft.translatesSchema) || undefined,
  };
  return {
    reader: { name: "databasereader", parameter: reader },
    writer: { name: "databasewriter", parameter: writer },
  };
}

/** @param {Draft} draft */
function syncFile(draft) {
  /** @param {End} end */
  const address = (end) => {
    if (end.isFiles) return { ...files(end), fileType: end.fileType || undefined };
    return end.datasource ? access(end) : { url: literal(end.jdbcUrl.trim()), ...login(end) };
  };
  /** @param {Entry} entry */
  const keys = ({ sql, mode, to, column, filter, key, exclude }) => ({
    mode: mode === "none" ? undefined : mode,
    to: sql ? typed(to) : undefined,
    column: mode === "incremental" ? literal(column.trim()) : undefined,
    where: typed(filter),
    key: items(key),
    exclude: items(exclude),
  });
  /** @param {Entry} entry */
  const name = (entry) => (entry.sql ? literal(nameOf(entry)) : typed(entry.to));
  const { rows, bytes } = rates(draft);
  const limit = errorLimit(draft);
  return {
    source: address(draft.source),
    target: address(draft.target),
    channels: Number(draft.channels),
    rowsPerSecond: rows,
    bytesPerSecond: bytes,
    errorLimit: limit.percentage === undefined ? limit.record || undefined : limit,
    verify: (draft.verifies && draft.canVerify) || undefined,
    tables: Object.fromEntries(draft.chosen.map((entry) => [name(entry), keys(entry)])),
  };
}
