// What the user has chosen so far.

/** @import {Problem} from "./problems.js" */
import { Lookup } from "../api.js";
import { Confirmation } from "../confirm.js";
import { End } from "./end.js";

/** @typedef {"table" | "tables" | "database"} Kind */

/**
 * What fills one target column. `choice` is empty for nothing, `constant`, `expression`, or `column:SQL`.
 * `isOwn` says that the user chose it, and not the match of names.
 * @typedef {{target: import("./messages.js").TableColumn, choice: string, text: string, isOwn: boolean}} Filling
 */

/**
 * One of several tables. `sql` is its name as the source lists it.
 * @param {string} sql
 */
export const newEntry = (sql) => ({
  sql,
  mode: "none",
  to: "",
  column: "",
  filter: "",
  key: "",
  exclude: "",
  isUnfolded: false,
});

/** @typedef {ReturnType<typeof newEntry>} Entry */

export class Draft {
  step = 0;
  /** @type {Kind} */
  kind = "table";
  source = new End("source");
  target = new End("target");

  // One table
  filter = "";
  splitKey = "";
  /** The table that the split key was chosen for. */
  splitKeyFor = "";
  preview = new Lookup("PreviewRows");
  writeMode = "";
  preSql = [""];
  postSql = [""];
  /** @type {Filling[]} */
  fillings = [];
  /** The columns that the fillings were made for. */
  mappedFor = "";
  match = new Lookup("MatchColumns");
  /** @type {string[]} The source's columns that a new table does not get. */
  leftOut = [];

  // Several tables
  /** @type {Entry[]} */
  entries = [];
  /** Files are read as one table. */
  fileEntry = newEntry("");
  search = "";

  // A whole database
  include = "";
  exclude = "";
  overwrite = false;
  keepOwners = true;
  lowercase = false;
  follows = false;

  channels = "4";
  rateUnit = "none";
  rate = "";
  errorUnit = "none";
  errorLimit = "";
  verifies = false;

  name = "";
  /** The name and the text as the steps last made them, before any edit. */
  suggestedName = "";
  generated = "";
  text = "";
  /** What the steps now make, while the user has yet to choose between that and the edited text. */
  rival = "";
  /** @type {Record<string, string>} */
  variables = Object.create(null);

  cron = "";
  zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  after = "";
  skipsMissed = false;
  /** What a schedule that is edited has, and the wizard has no field for. */
  inherited = { verify: false, lateAfterSeconds: 0, after: /** @type {string[]} */ ([]) };
  /** The text is a copy of one run's, with its variables filled in. */
  hasFixedValues = false;

  check = new Lookup("CheckJob");
  /** @type {Problem[]} Each stays until its field is edited, or the job is checked again. */
  problems = [];
  /** The field that a problem's button has led to. */
  focus = "";
  confirmation = new Confirmation();
  submission = new Lookup("SubmitJob");
  scheduling = new Lookup("AddSchedule");
  /** The last job that was sent. Sent again, after a lost reply, it has the same id and so starts once. */
  sent = { job: "", requestId: "" };

  get hasEnded() {
    return Boolean(this.submission.value || this.scheduling.value);
  }

  get isScheduled() {
    return this.cron.trim() !== "";
  }

  get scheduleName() {
    return this.name.trim().replace(/[^\p{L}\p{N}._-]+/gu, "-");
  }

  get filled() {
    return this.fillings.filter(({ choice }) => choice !== "");
  }

  /** The entries of the source as it is now. The others are kept, in case the user goes back to theirs. */
  get chosen() {
    const listed = new Set(this.source.tables.value?.tables);
    return this.source.isFiles ? [this.fileEntry] : this.entries.filter(({ sql }) => listed.has(sql));
  }

  get canFollow() {
    return Boolean(this.source.system?.sourceOf.includes("follow") && this.target.system?.targetOf.includes("follow"));
  }

  get translatesSchema() {
    return !this.target.isFiles && this.source.system !== this.target.system;
  }

  get canVerify() {
    return !(this.kind === "tables" && this.target.isFiles);
  }

  /** The passwords that were typed at the first step, by their variables. */
  get passwords() {
    const ends = [this.source, this.target].filter(({ password }) => password);
    return Object.fromEntries(ends.map(({ passwordVariable, password }) => [passwordVariable, password]));
  }

  /** The job is no longer the one that was checked. */
  changed() {
    this.check.clear();
    this.confirmation.ask(null);
    this.submission.error = this.scheduling.error = "";
  }
}
