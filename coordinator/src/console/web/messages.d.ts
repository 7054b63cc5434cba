// The messages of drover.v1, as the console's API spells them. See proto/drover/v1 for what they mean.

import type { WizardCalls } from "./wizard/messages.js";

export type Counted<Name extends string> = Record<Name, number>;
export type Texts<Name extends string> = Record<Name, string>;

export type JobState = `JOB_STATE_${"QUEUED" | "RUNNING" | "STOPPING" | "SUCCEEDED" | "FAILED" | "CANCELLED"}`;
export type SplitState =
  `SPLIT_STATE_${"WAITING" | "RUNNING" | "COMMITTING" | "SETTLING" | "DONE" | "UNKNOWN" | "FAILED"}`;

export type Counts = Counted<"rowsRead" | "rowsWritten" | "rowsDirty" | "rowsFiltered" | "bytes"> &
  Counted<"sourceMicros" | "targetMicros" | "throttleMicros"> & {
    tallies: Record<string, number>;
    tables?: Record<string, TableCounts>;
  };
type TableCounts = Texts<"source" | "mode"> & Counted<"rowsRead" | "rowsWritten" | "rowsDirty">;

export interface Job extends Texts<"jobId" | "name" | "stage" | "waitingFor" | "error" | "reader" | "writer"> {
  state: JobState;
  notes: string[];
  counts: Counts;
  estimatedRows: number;
  splits: Counted<"total" | "waiting" | "running" | "done" | "retries">;
  channels: number;
  submittedAt: string;
  startedAt: string | null;
  endedAt: string | null;
  snapshotAt: string | null;
  verification: Counted<"ranges" | "rangesDone" | "rows" | "missing" | "extra" | "changed" | "unnamed"> | null;
  reads: string[];
  writes: string[];
  schedule: string;
  scheduledFor: string | null;
  rerunOf: string;
  hasExpired: boolean;
  following: Following | null;
  progress: number;
  copied: number;
  pausedSeconds: number;
  pausedAt: string | null;
  lostWorkers: string[];
  erases: string[];
  appendsTo: string[];
  mergesInto: string[];
}

export type StageProgress = Texts<"name"> & Counted<"tasks" | "done" | "running" | "failed">;
export type TableProgress = TableCounts &
  Counted<"splits" | "done" | "running" | "failed"> & { name: string; isStaged: boolean };
export interface Breakdown extends Counted<"allTables" | "copiedTables"> {
  stages: StageProgress[];
  tables: TableProgress[];
  unknownTasks: string;
}

export type Following = Counted<"changes" | "changesPerSecond" | "lagSeconds" | "lagBytes" | "heldBytes">;

export type Effects = Pick<Job, "writes" | "erases" | "appendsTo" | "mergesInto">;

export interface Schedule extends Texts<"name" | "cron" | "zone" | "waitingFor"> {
  paused: boolean;
  isLate: boolean;
  isFromFile: boolean;
  skipMissed: boolean;
  lateAfterSeconds: number;
  after: string[];
  queued: number;
  nextAt: string | null;
  lastSuccessAt: string | null;
  runs: { jobId: string; state: JobState }[];
}

export type Split = Texts<"label" | "worker" | "error"> & {
  state: SplitState;
  attempts: number;
  counts: Counts | null;
};
export type SplitCell = Counted<"firstTask" | "waiting" | "running" | "done" | "unknown" | "failed" | "retried"> & {
  pageToken: string;
  worker: number | null;
};
export type Reading = Counted<"unixMillis" | "pausedMillis" | "rows" | "bytes">;
export type Worker = Texts<"workerId" | "name"> & Counted<"slots" | "running"> & { draining: boolean };
export type DirtyRow = Texts<"split" | "reason"> & {
  column: string | null;
  row: (string | null)[];
  columns?: string[];
};

export type OfJob = { jobId: string };
type Paged = { pageToken: string; pageSize?: number };
type Page = { nextPageToken: string };
export type Nothing = Record<string, never>;

/** Each call's request and reply. */
export interface Calls extends WizardCalls {
  GetJob: [OfJob, Job];
  ListJobs: [
    Paged & Texts<"name" | "table" | "schedule" | "since" | "until"> & { state: number },
    Page & { jobs: Job[] },
  ];
  RerunJob: [OfJob & { requestId: string }, OfJob];
  GetJobText: [
    OfJob | { schedule: string; time?: string },
    { text: string; params: Record<string, string>; verify: boolean },
  ];
  GetAccess: [Nothing, { isReadOnly: boolean }];
  ListSchedules: [Nothing, { schedules: Schedule[] }];
  PauseSchedule: [{ name: string }, Schedule];
  ResumeSchedule: [{ name: string }, Schedule];
  RemoveSchedule: [{ name: string }, Schedule];
  RunSchedule: [
    Texts<"name" | "from" | "to" | "requestId"> & { dryRun: boolean; describe?: boolean },
    Effects & { runs: { time: string; dates: Record<string, string> }[]; describedRuns: number; problem: string },
  ];
  CancelJob: [OfJob, Job];
  ResumeJob: [OfJob & { assume: number }, Job];
  ListSplits: [OfJob & Paged, Page & { splits: Split[] }];
  ListDirtyRows: [OfJob & Paged, Page & { rows: string[] }];
  ListWorkers: [Nothing, { workers: Worker[] }];
  GetSplitMap: [OfJob, { cells: SplitCell[]; workers: string[] }];
  GetBreakdown: [OfJob & { table: string }, Breakdown];
  GetThroughput: [OfJob, { readings: Reading[] }];
}
