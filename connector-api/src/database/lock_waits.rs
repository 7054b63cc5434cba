//! Says who holds up an attempt in its target.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Attempt;

use super::Probe;

#[async_trait]
pub trait LockWaits: Send + Sync {
    /// The sessions whose locks the attempt waits for, such as `process 81 (user app, psql)`.
    /// Never a statement's text, which may quote a row.
    async fn blockers(&self, probe: &mut Probe<'_>, attempt: &Attempt) -> Result<Vec<String>>;
}
