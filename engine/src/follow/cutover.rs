//! Ends the following: makes sure that the source is at rest, sets the target's counters, and releases the log.

use std::collections::HashSet;
use std::time::Duration;

use drover_common::{Error, Result, failpoint};
use drover_connector_api::changes::{Counter, Event, LogReader};
use drover_connector_api::database::{Probe, Script};
use drover_connector_api::migration::{SourceTable, bundle_label};
use drover_connector_api::schema::Column;

use super::batches::Batches;
use super::{BatchGate, Ending, Follower, Goal, Run};
use crate::sync::with_rows;

/// How long a source must take no write to count as at rest.
const QUIET: Duration = Duration::from_secs(1);
const MOST_NAMED_WRITERS: usize = 5;
const MOST_NAMED_CHANGES: usize = 20;
const COUNTERS_PER_SCRIPT: usize = 200;
/// In place of a position: the log has been read to its end, and may be gone.
const RELEASED: &str = "released";

impl Batches<'_> {
    /// For a target that has just caught up. False if the log is to be opened again.
    pub(super) async fn cut_over(&mut self) -> Result<bool> {
        let changes_before = self.progress.borrow().changes;
        tokio::time::sleep(QUIET).await;
        // In this order, a transaction that ends in between is seen by one of the two.
        let mut writers = self.reader.lock().await.open_writers().await?;
        self.reader.lock().await.mark_end().await?;
        if !self.apply_to_mark().await? {
            return Ok(false);
        }
        writers.truncate(MOST_NAMED_WRITERS);
        let signs = match self.progress.borrow().changes - changes_before {
            0 => writers.join("; "),
            changes => format!("{changes} changes have come since the cutover began"),
        };
        if !signs.is_empty() {
            return Err(Error::user(format!(
                "the source is still being written: {signs}. The position is kept: stop what writes to it, and run \
                 --cutover again"
            )));
        }
        let tables = self.reader.lock().await.tables();
        self.run.follower.refuse_lost_tables(&tables).await?;
        let counters = self.reader.lock().await.counters().await?;
        self.run.advance(&counters).await.map(|()| true)
    }
}

impl Follower {
    /// For a source at rest: refuses a table that was dropped or emptied in the target. No change of it need have shown that.
    async fn refuse_lost_tables(&self, tables: &[SourceTable]) -> Result<()> {
        let (source, mut session) = (&self.ends.source, self.target.session(&[])?);
        let theirs: Vec<String> = tables.iter().map(|table| self.ends.target_table(table)).collect();
        let mut lost = Vec::new();
        match with_rows(&mut Probe::new(&mut session, 0), self.target.database.syntax(), &theirs).await {
            Ok(filled) => {
                let filled: HashSet<usize> = filled.into_iter().collect();
                let empty: Vec<usize> = (0..tables.len()).filter(|place| !filled.contains(place)).collect();
                let ours: Vec<String> = empty.iter().map(|place| tables[*place].from.clone()).collect();
                let found =
                    with_rows(&mut Probe::new(&mut source.session(&[])?, 0), source.database.syntax(), &ours).await?;
                lost.extend(found.into_iter().map(|place| &theirs[empty[place]]));
            }
            Err(error) if error.is_retryable() => return Err(error),
            // A table is missing, or its rows are hidden from this user.
            Err(_) => {
                let mut session = self.target.session(&[])?;
                for table in &theirs {
                    lost.extend((!self.target_has(&mut Probe::new(&mut session, 0), table).await?).then_some(table));
                }
            }
        }
        if lost.is_empty() {
            return Ok(());
        }
        Err(Error::user(format!(
            "{} was dropped or emptied in the target, and the log cannot bring it back. Use --release, and then migrate \
             again with --overwrite",
            bundle_label(lost)
        )))
    }
}

impl Run<'_> {
    async fn advance(self, counters: &[Counter]) -> Result<()> {
        let (ends, target) = (&self.follower.ends, self.follower.change_target);
        let statements = |Counter { table, column, next }: &Counter| {
            let column = ends.target_column(table, &Column { name: column.clone(), ..Column::default() });
            target.advance_counter(&ends.target_table(table), &column, *next)
        };
        let scripts =
            counters.chunks(COUNTERS_PER_SCRIPT).map(|some| Script::new(some.iter().flat_map(statements).collect()));
        let advanced = self.follower.run_scripts(self.attempt, scripts.collect()).await;
        advanced.map_err(|error| error.context("setting the target's counters"))
    }

    /// The stages since the last change may have taken long, so the source is looked at once more.
    pub(super) async fn release_after(self, position: &str) -> Result<Ending> {
        let follower = self.follower;
        if follower.goal != Goal::Cutover {
            return Err(Error::user("a cutover has begun, so no more changes can be applied. End it with --cutover"));
        }
        if position != RELEASED {
            self.gate.check().await?;
            let mut reader = follower.log.open(&follower.ends.migration(), self.log_spec, position).await?;
            if is_written_after(reader.as_mut(), position).await? {
                return Err(Error::user(
                    "the source was written during the cutover, after the last change had been applied, so the target \
                     lacks those writes. --verify-only lists them. Make them in the target and use --release; or use \
                     --release, and migrate again with --overwrite",
                ));
            }
            if reader.has_late_counters() {
                self.advance(&reader.counters().await?).await?;
            }
            drop(reader);
            let mut drift = follower.log.drift(&follower.ends.migration(), self.log_spec).await?;
            if drift.len() > MOST_NAMED_CHANGES {
                let more = drift.drain(MOST_NAMED_CHANGES..).count();
                drift.push(format!("and {more} more"));
            }
            if !drift.is_empty() {
                let advice = match follower.ends.is_within_one_system() {
                    true => {
                        "Keep the application stopped, make them there and run --cutover again; or do without them by \
                         --release"
                    }
                    false => {
                        "Drover cannot see them in another system, so make those that you need there, and then end with \
                         --release. The rest of the cutover is done"
                    }
                };
                return Err(Error::user(format!(
                    "the target has every logged row, but lacks changes that were made to the source's schema since the \
                     copy: {}. {advice}",
                    drift.join("; ")
                )));
            }
            self.gate.pass(None, RELEASED, 0).await?;
        }
        self.gate.remove().await;
        follower.log.release(&follower.ends.migration(), self.log_spec).await?;
        failpoint::reach("after-release");
        Ok(Ending::Done)
    }
}

async fn is_written_after(reader: &mut dyn LogReader, position: &str) -> Result<bool> {
    reader.mark_end().await?;
    loop {
        for event in reader.next().await? {
            match event {
                Event::Commit(commit) if commit.is_at_mark => return Ok(false),
                Event::Commit(_) | Event::Table(..) => {}
                Event::Restart => return Err(Error::transient("the source's tables are being altered")),
                _ => return Ok(true),
            }
        }
        reader.confirm(position).await?;
    }
}
