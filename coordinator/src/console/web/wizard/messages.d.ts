// The messages that only the wizard uses. See proto/drover/v1/authoring.proto for what they mean.

import type { Counted, Nothing, OfJob, Schedule, Texts } from "../messages.js";

export type Doubt = `FIT_${"NARROWER" | "SHORTER" | "PARSED" | "ROUNDED" | "INEXACT" | "ZONED" | "IMPOSSIBLE"}`;
export type Database = { datasource: string } | Texts<"system" | "jdbcUrl" | "username" | "password">;
export type TableColumn = Texts<"name" | "sql" | "type"> & { required: boolean; generated: boolean };
export type Mapping = Texts<"target" | "source"> & { constant: boolean };
export type ColumnPair = Texts<"source" | "sourceType" | "target" | "targetType" | "problem"> & {
  fit: Doubt | "FIT_EXACT" | "FIT_UNSPECIFIED";
};
export type Excerpt = { first: string[]; total: number };

export type System = Texts<"name" | "title" | "exampleUrl"> &
  Record<"sourceOf" | "targetOf", string[]> & { hasLogins: boolean; createsTables: boolean };
export type Report = Texts<"reader" | "writer"> &
  Counted<"channels" | "estimatedRows"> &
  Record<"before" | "splits" | "after" | "notes", Excerpt> &
  Record<"preSql" | "postSql" | "ddlBefore" | "ddlAfter", Excerpt | null> &
  Record<"emptied" | "replaced" | "reduced" | "atRisk" | "dropped" | "merged" | "appended", Excerpt | null> & {
    warnings: string[];
    columns: ColumnPair[];
  };

type JobText = { jobText: string; params: Record<string, string> };

export interface WizardCalls {
  SubmitJob: [JobText & Texts<"name" | "requestId">, OfJob];
  AddSchedule: [
    JobText &
      Texts<"name" | "cron" | "zone"> &
      Record<"skipMissed" | "verify" | "replace" | "paused", boolean> & { after: string[]; lateAfterSeconds: number },
    Schedule,
  ];
  ListDatasources: [Nothing, { datasources: Texts<"name" | "system">[]; systems: System[] }];
  ListTables: [{ database: Database }, { tables: string[] }];
  DescribeTable: [{ database: Database; table: string }, { columns: TableColumn[]; splitKey: string }];
  PreviewRows: [
    { database: Database; table: string; filter: string },
    { columns: string[]; rows: { values: { text: string | null }[] }[] },
  ];
  MatchColumns: [
    { source: Database; target: Database; mappings: Mapping[] } & Texts<"sourceTable" | "targetTable">,
    { pairs: ColumnPair[] },
  ];
  CheckJob: [(JobText & Texts<"cron" | "zone">) | OfJob, Report];
}
