// What the user has chosen so far, and the job that it makes.

/** @import {Database, Mapping} from "./messages.js" */
import { Lookup } from "../api.js";

export const known = new Lookup("ListDatasources");

/** The source or the target. */
export class End {
  /** `datasource:NAME`, or `system:NAME` for a URL and login typed by hand. */
  choice = "";
  jdbcUrl = "";
  username = "";
  password = "";
  /** It was typed before a reload, which does not keep it. */
  hadPassword = false;
  table = "";
  tables = new Lookup("ListTables");
  description = new Lookup("DescribeTable");

  get datasource() {
    return known.value?.datasources.find(({ name }) => this.choice === `datasource:${name}`);
  }

  get system() {
    return known.value?.systems.find(
      ({ name }) => this.choice === `system:${name}` || this.datasource?.system === name,
    );
  }

  /** @returns {Database} */
  get database() {
    if (this.datasource) return { datasource: this.datasource.name };
    return {
      system: this.system?.name ?? "",
      jdbcUrl: this.jdbcUrl.trim(),
      username: this.username.trim(),
      password: this.password,
    };
  }

  get columns() {
    return this.description.value?.columns ?? [];
  }

  /**
   * The job names a password only by a variable, so that it can be shown and saved.
   * @param {"reader" | "writer"} role
   * @param {object} keys
   */
  plugin(role, keys) {
    const [database, table] = [this.database, [this.table.trim()]];
    const access =
      "datasource" in database
        ? { ...database, table }
        : {
            username: database.username,
            password: database.password || this.hadPassword ? `\${${role}Password}` : undefined,
            connection: [{ jdbcUrl: role === "reader" ? [database.jdbcUrl] : database.jdbcUrl, table }],
          };
    return { name: `${this.system?.name}${role}`, parameter: { ...access, ...keys } };
  }
}

/**
 * What fills one target column. `choice` is empty for nothing, `constant`, `expression`, or `column:SQL`.
 * @typedef {{target: import("./messages.js").TableColumn, choice: string, text: string}} Filling
 */

export class Draft {
  step = 0;
  source = new End();
  target = new End();
  filter = "";
  splitKey = "";
  preview = new Lookup("PreviewRows");
  writeMode = "insert";
  preSql = "";
  postSql = "";

  /** @type {Filling[]} */
  fillings = [];
  /** The columns that the fillings were made for. */
  mappedFor = "";
  match = new Lookup("MatchColumns");

  channels = "4";
  rateUnit = "none";
  rate = "";
  errorUnit = "none";
  errorLimit = "";

  name = "";
  text = "";
  /** The text as the steps last made it, before any edit. */
  generated = "";
  /** @type {Record<string, string>} */
  variables = Object.create(null);
  check = new Lookup("CheckJob");
  submission = new Lookup("SubmitJob");
  cron = "";
  zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  scheduling = new Lookup("AddSchedule");
  /** Stays the same while the job does, so that submitting twice starts it once. */
  requestId = "";

  get filled() {
    return this.fillings.filter(({ choice }) => choice !== "");
  }

  /** @returns {Mapping[]} */
  get mappings() {
    return this.filled.map(({ target, choice, text }) => ({
      target: target.name,
      source: choice.startsWith("column:") ? choice.slice("column:".length) : text,
      constant: choice === "constant",
    }));
  }

  /** The job in DataX's format. It needs the reply to `match`, which has the SQL for each constant. */
  job() {
    /** @param {string} sql */
    const statements = (sql) => (sql.trim() ? [sql.trim()] : undefined);
    const reader = this.source.plugin("reader", {
      column: this.match.value?.pairs.map((pair) => pair.source),
      where: this.filter.trim() || undefined,
      splitPk: this.splitKey || undefined,
    });
    const writer = this.target.plugin("writer", {
      column: this.filled.map(({ target }) => target.sql),
      writeMode: this.writeMode,
      preSql: statements(this.preSql),
      postSql: statements(this.postSql),
    });
    const [rate, limit] = [Number(this.rate), Number(this.errorLimit)];
    const cap = { rows: { record: rate }, megabytes: { byte: Math.ceil(rate * 1e6) } }[this.rateUnit];
    const percentage = Number((limit / 100).toPrecision(12));
    const errorLimit = { rows: { record: limit }, percent: { percentage } }[this.errorUnit] ?? { record: 0 };
    const setting = { speed: { channel: Number(this.channels), ...cap }, errorLimit };
    return { job: { setting, content: [{ reader, writer }] } };
  }
}
