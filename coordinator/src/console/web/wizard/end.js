// The source or the target: a database, or files.

/** @import {Database} from "./messages.js" */
import { Lookup } from "../api.js";

export const known = new Lookup("ListDatasources");

export class End {
  /** `datasource:NAME`, `system:NAME` for a URL and login typed by hand, or `files`. */
  choice = "";
  jdbcUrl = "";
  /** Of a database, or of a store of files. */
  username = "";
  password = "";
  /** It was typed before a reload, which does not keep it. */
  hadPassword = false;
  tables = new Lookup("ListTables");

  /** For a job of one table. */
  table = "";
  description = new Lookup("DescribeTable");
  /** The job is to make the table. */
  isNew = false;

  path = "";
  fileType = "";
  endpoint = "";
  region = "";
  hostKey = "";

  /** @param {"source" | "target"} side */
  constructor(side) {
    this.side = side;
  }

  get datasource() {
    return known.value?.datasources.find(({ name }) => this.choice === `datasource:${name}`);
  }

  get system() {
    return known.value?.systems.find(
      ({ name }) => this.choice === `system:${name}` || this.datasource?.system === name,
    );
  }

  get isFiles() {
    return this.choice === "files";
  }

  /** The kind of store that the files are in, if it has logins. */
  get store() {
    const stores = { s3: /^\s*s3a?:/i, sftp: /^\s*sftp:/i, ftp: /^\s*ftps?:/i };
    return this.isFiles ? Object.entries(stores).find(([, start]) => start.test(this.path))?.[0] : undefined;
  }

  get takesLogin() {
    return this.isFiles ? this.store !== undefined : !this.datasource && this.system?.hasLogins === true;
  }

  get lacksPassword() {
    return this.takesLogin && this.hadPassword && !this.password;
  }

  /** Stands for the password in the job, so that the job can be shown and saved. */
  get passwordVariable() {
    return `${this.side}Password`;
  }

  /** @returns {Database} */
  get database() {
    if (this.datasource) return { datasource: this.datasource.name };
    const [username, password] = this.takesLogin ? [this.username.trim(), this.password] : ["", ""];
    return { system: this.system?.name ?? "", jdbcUrl: this.jdbcUrl.trim(), username, password };
  }

  get columns() {
    return this.description.value?.columns ?? [];
  }

  /** For people. It has no login. */
  get title() {
    const address = this.isFiles ? this.path : this.jdbcUrl.split(/[?;]/)[0];
    return this.datasource?.name ?? address.split(/[/@]/).findLast(Boolean)?.trim() ?? "";
  }

  disconnect() {
    this.tables.clear();
    this.description.clear();
  }
}
