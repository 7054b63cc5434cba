//! The incremental tables of a job. They share one watermark, in which each has a position.

use drover_common::checkpoint::CheckpointClaim;
use drover_common::job::sync::{Mode, SyncTables};
use drover_common::{Error, Job, Result};
use drover_connector_api::{Plan, PlanRequest};

use super::continuation::{Continuation, own_start};
use super::reading::ReadTable;
use super::survey::Pair;
use super::{Shared, SyncJob};
use crate::Checked;
use crate::incremental::{Incremental, Position, TableRun, Watermark, is_name};

/// Without a stated name, a watermark is found by what it tracks, and this is only what a new one is called.
pub fn claim(job: &Job, tables: &SyncTables) -> Result<CheckpointClaim> {
    let name = tables.watermark.clone().unwrap_or_else(|| format!("sync-{:.12}", job.fingerprint()));
    match is_name(&name) {
        true => Ok(CheckpointClaim { name, is_read_only: job.settings.dry_run }),
        false => Err(Error::user("watermark: takes up to 128 letters, digits, dots, - and _")),
    }
}

impl SyncJob {
    pub(crate) fn claim(&self) -> Option<&CheckpointClaim> {
        self.0.claim.as_ref()
    }

    pub(crate) fn stated_watermark(&self) -> Option<String> {
        self.0.tables.watermark.clone()
    }

    /// Plans the job, and returns the watermark that holds once it has succeeded.
    pub(crate) async fn plan_from(
        &self,
        name: &str,
        watermark: &Watermark,
        checked: &Checked,
    ) -> Result<(Plan, Watermark)> {
        let Checked { tables, target, channels } = checked;
        let request = PlanRequest { tables, channels: *channels, keep_order: target.keep_order };
        let (mut plan, next) = self.0.plan(&request, Some((name, watermark))).await?;
        plan.after.extend(target.after.iter().cloned());
        Ok((plan, next))
    }
}

impl Shared {
    pub fn incremental(&self, table: &ReadTable, pair: &Pair) -> Result<Incremental> {
        let (source, choice) = (self.origin.database()?, &table.choice);
        let keys = table.selection(source, &pair.read).keys(source, &choice.name);
        // Without one, the source's own primary key counts, even if it is not copied.
        let key = if choice.options.key.is_empty() { &[][..] } else { &table.schema().key[..] };
        Incremental::of_table(source, keys, (&choice.place, &choice.options.incremental), key)
    }

    /// Plans one table's new rows, and moves its position in `next`.
    pub async fn plan_increment(
        &self,
        (table, pair): (&ReadTable, &Pair),
        (name, watermark): (&str, &Watermark),
        request: &PlanRequest<'_>,
        next: &mut Watermark,
    ) -> Result<Plan> {
        let shown = &table.choice.name;
        let Continuation { position, start, why_anew, copied_as } =
            self.continuation((table, pair), (name, watermark))?;
        let tables = self.choices().await?.iter().filter(|choice| choice.mode() == Mode::Incremental).count();
        let run = TableRun { name, position, start, target_merges: self.merges(table), tables };
        let (mut plan, moved) = self.incremental(table, pair)?.plan_table(run, request).await?;
        let from = position.map_or(start.or(own_start(table)), |position| position.highest.as_deref());
        let from = from.unwrap_or("its start");
        let range =
            format!("watermark {name}: {shown} is read from {from} to {}", moved.highest.as_deref().unwrap_or(from));
        let reason = why_anew.map(|why| format!("{shown} is read from its start again, since {why}"));
        plan.notes.splice(..0, reason.into_iter().chain([range]));
        next.tables.insert(shown.clone(), Position { copied_as, ..moved });
        Ok(plan)
    }
}
