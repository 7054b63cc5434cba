//! What the scheduler knows of every job, even of one whose tasks are only in the store.

use std::sync::Arc;

use drover_common::footprint::Footprint;

use super::records::JobRecord;

pub struct Summary<'a> {
    pub record: &'a JobRecord,
    pub footprint: Option<&'a Arc<Footprint>>,
    pub tasks: TaskSummary,
}

#[derive(Clone, Copy)]
pub struct TaskSummary {
    pub count: usize,
    pub work_bytes: usize,
    pub rows_written: u64,
    /// Whether a step before the copy is, or may be, committed.
    pub has_begun_preparing: bool,
    /// The same, for a split.
    pub has_begun_copying: bool,
    /// The same, for a step after the copy.
    pub has_begun_finishing: bool,
    /// Whether its first stream has ended for good.
    pub has_begun_cutover: bool,
    /// Whether some task has a grant, but is not known to be done.
    pub has_open_grant: bool,
    pub must_start_over: bool,
}
