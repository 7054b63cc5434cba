//! The incremental tables of a job. They share one watermark, in which each has a position.

use drover_common::footprint::digest;
use drover_common::job::sync::{Mode, SyncTables};
use drover_common::{Error, Job, Result};
use drover_connector_api::{Plan, PlanRequest};

use super::changes::needs_key;
use super::reading::ReadTable;
use super::survey::Pair;
use super::{Shared, SyncJob};
use crate::Checked;
use crate::incremental::{Claim, Incremental, TableRun, Watermark, is_name};

/// Without a stated name, a watermark is found by what it tracks, and this is only what a new one is called.
pub fn claim(job: &Job, tables: &SyncTables) -> Result<Claim> {
    let name = tables.watermark.clone().unwrap_or_else(|| format!("sync-{:.12}", job.fingerprint()));
    match is_name(&name) {
        true => Ok(Claim { name, test: job.settings.dry_run }),
        false => Err(Error::user("watermark: takes up to 128 letters, digits, dots, - and _")),
    }
}

impl SyncJob {
    pub(crate) fn claim(&self) -> Option<&Claim> {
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
        let (choice, target) = (&table.choice, &pair.target.shown);
        let target_merges = self.receiver.database().is_some() && needs_key(table);
        let selection = table.selection(self.origin.database()?, &pair.read);
        let rows = serde_json::json!([selection.table, selection.query, selection.filter, pair.target.shown]);
        let values = serde_json::json!([pair.written, table.masks]);
        let copied_as = digest([rows.to_string(), if target_merges { values.to_string() } else { String::new() }]);

        let (stored, mut notes) = (watermark.tables.get(&choice.name), Vec::new());
        let has_start = watermark.start.is_some() || choice.options.incremental.contains_key("start");
        let why_anew = stored.and_then(|stored| match () {
            () if stored.copied_as != copied_as => Some("its columns, masks, filter or target have changed"),
            () if pair.found.is_some() && !pair.has_rows && stored.highest.is_some() => Some("its target is empty"),
            () => None,
        });
        notes.extend(why_anew.map(|why| format!("{} is read from its start again, since {why}", choice.name)));
        let position = stored.filter(|_| why_anew.is_none());
        if position.is_none() && pair.has_rows && !target_merges && (stored.is_some() || !has_start) {
            return Err(Error::user(format!(
                "{target} has rows that no watermark accounts for, and without a key they would come twice. Empty it, \
                 name a `key`, or give the value up to which it is complete as `start`"
            )));
        }
        let tables = self.choices().await?.iter().filter(|choice| choice.mode() == Mode::Incremental).count();
        let run = TableRun { name, watermark, position, target_merges, tables };
        let (mut plan, mut moved) = self.incremental(table, pair)?.plan_table(run, request).await?;
        let from = position.and_then(|position| position.highest.as_deref()).unwrap_or("its start");
        let to = moved.highest.as_deref().unwrap_or(from);
        notes.push(format!("watermark {name}: {} is read from {from} to {to}", choice.name));
        plan.notes.splice(..0, notes);
        moved.copied_as = copied_as;
        next.tables.insert(choice.name.clone(), moved);
        Ok(plan)
    }
}
