//! What is stored of a schedule. Later releases must read this: add fields with a default, and rename none.

use std::collections::VecDeque;

use drover_common::work::JobId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::scheduler::records::{Sealed, Status};

/// What the user said. It is stored apart from the state, which changes with each run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub cron: String,
    pub zone: String,
    /// The `JobSource`, with its dates still to be filled in.
    pub source: Sealed,
    /// Those dates, as it writes them.
    pub dates: Vec<String>,
    pub skips_missed: bool,
    pub after: Vec<String>,
    pub late_after_seconds: Option<u32>,
    pub starts_paused: bool,
    pub is_from_file: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// Tells it from an earlier schedule of the same name.
    pub id: u64,
    pub is_paused: bool,
    /// Every time up to this one has been run or left out.
    pub done_until: Timestamp,
    /// The times that a user asked for and that have not begun, and how many others have.
    pub asked: VecDeque<Timestamp>,
    pub asked_before: u64,
    pub last_request_id: String,
    /// The latest, oldest first.
    pub runs: VecDeque<Run>,
    pub last_success_at: Option<Timestamp>,
    /// The latest time whose run has succeeded.
    pub succeeded_until: Option<Timestamp>,
    /// The operator has been told so.
    pub is_late: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// It stands for all times from this one to `time`, which would have given the same job.
    pub first_time: Timestamp,
    pub time: Timestamp,
    pub was_asked_for: bool,
    pub job: JobId,
    pub status: Status,
    pub ended_at: Option<Timestamp>,
}
