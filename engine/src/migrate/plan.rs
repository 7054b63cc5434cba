//! From an inventory of the source to the stages that make its tables, and the splits that copy them.

use drover_common::Result;
use drover_common::job::Verify;
use drover_common::work::{Spec, Split, Stage, StageKind, Work};
use drover_connector_api::migration::{
    BUNDLE_BYTES, Conversion, Inventory, SPLIT_BYTES, SourceTable, bundle_label, bundles,
};
use drover_connector_api::schema::decimals::MICROSECONDS;
use drover_connector_api::sql::{NamedTarget, Size};
use drover_connector_api::{Plan, PlanRequest};
use serde::{Deserialize, Serialize};

use super::ends::{Ends, MigrationTarget, conversions};
use crate::mask::Masks;
use crate::rounding::Scales;
use crate::verify;

/// One table, or a range of one. A split's spec is a list of these.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// For people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub sql: String,
    pub into: NamedTarget,
    /// Locks all the split's tables, and lists those whose rows the snapshot no longer sees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
    /// Each with its column's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conversions: Vec<(usize, Conversion)>,
    #[serde(default, skip_serializing_if = "Masks::is_empty")]
    pub masks: Masks,
    #[serde(default, skip_serializing_if = "Scales::is_empty")]
    pub scales: Scales,
}

/// The tables that a split writes, as SQL for the target.
pub fn target_tables(split: &Split) -> Result<Vec<String>> {
    Ok(split.spec.decode::<Vec<Part>>()?.into_iter().map(|part| part.into.table).collect())
}

/// Only tables that are found equal replace the old ones, and nothing may change their rows before that.
fn take_late_stages(stages: &mut Vec<Stage>) -> Vec<Stage> {
    let triggers: Vec<Stage> = stages.extract_if(.., |stage| stage.kind == StageKind::Triggers).collect();
    let late = stages.iter().position(|stage| [StageKind::Swap, StageKind::Cleanup].contains(&stage.kind));
    stages.drain(late.unwrap_or(stages.len())..).chain(triggers).collect()
}

impl Ends {
    pub(super) async fn plan_all(&self, channels: u32) -> Result<Plan> {
        let inventory = self.schema.inventory(&self.migration()).await?;
        // A snapshot that no session can join is lost with its workers, so a resume is no rare case.
        let proves_resume = inventory.snapshot.is_some() && !self.source.database.shares_snapshots();
        self.plan_with(inventory, channels, proves_resume).await
    }

    /// For a follower, whose log makes up for a resume.
    pub(crate) async fn plan_from(&self, inventory: Inventory, channels: u32) -> Result<Plan> {
        self.plan_with(inventory, channels, false).await
    }

    async fn plan_with(&self, mut inventory: Inventory, channels: u32, proves_resume: bool) -> Result<Plan> {
        let is_translated = self.target_database().is_some() && !self.is_within_one_system();
        if is_translated || self.reshaping.is_asked_for() {
            self.reshaping.apply(&mut inventory, self.schema_target())?;
        }
        self.masks.check(&self.source, &inventory.tables).await?;
        if self.verify != Verify::Only {
            self.add_stages(&mut inventory).await?;
        }
        let Inventory { mut tables, snapshot, before, mut after, losses, mut notes, .. } = inventory;
        let losses = if self.verify == Verify::Only { Default::default() } else { losses };
        let leftovers = if is_translated { losses.leftovers() } else { String::new() };
        tables.sort_by_key(|table| std::cmp::Reverse(table.size.bytes));
        let consistency = match snapshot {
            Some(_) => "all under one snapshot",
            None => "each split at its own point in time, since the source shares no snapshot",
        };
        notes.insert(0, format!("{} tables are read, {consistency}", tables.len()));
        notes.splice(1..1, snapshot.iter().flat_map(|snapshot| snapshot.notes()));
        notes.extend(losses.notes());
        let after_verifying = take_late_stages(&mut after);
        let mut plan = Plan { snapshot, before, after, notes, leftovers, rows_stay_put: true, ..Plan::default() };
        plan.made_tables = tables.iter().map(|table| self.target_table(table)).collect();
        let tables: Vec<&SourceTable> = tables.iter().filter(|table| self.copied(table).next().is_some()).collect();
        if self.verify != Verify::Only {
            self.add_splits(&tables, channels, &mut plan).await?;
        }
        if self.verify != Verify::No {
            let comparisons = self.comparisons(&tables, channels, &plan).await?;
            verify::add_stage(&mut plan.after, comparisons);
        } else if proves_resume && plan.splits.len() > 1 {
            plan.after.push(self.reverification(&tables, &plan).await?);
        }
        plan.after.extend(after_verifying);
        Ok(plan)
    }

    /// It seldom runs, so no query is spent on cutting the tables into ranges.
    async fn reverification(&self, tables: &[&SourceTable], plan: &Plan) -> Result<Stage> {
        let uncut = |table: &&SourceTable| SourceTable { size: Size { rows: 0, ..table.size }, ..(*table).clone() };
        let uncut: Vec<SourceTable> = tables.iter().map(uncut).collect();
        let comparisons = self.comparisons(&uncut.iter().collect::<Vec<_>>(), 1, plan).await?;
        Ok(Stage { kind: StageKind::Reverify, tasks: comparisons.into_iter().map(Work::Compare).collect() })
    }

    /// The source has planned them already for a target of its own system.
    async fn add_stages(&self, inventory: &mut Inventory) -> Result<()> {
        let target = match &self.target {
            MigrationTarget::Folders(folders) => return folders.add_stages(inventory).await,
            MigrationTarget::Database(_) if self.is_within_one_system() => return Ok(()),
            MigrationTarget::Database(target) => target,
        };
        target.schema_target()?.add_stages(target, self.overwrite, inventory).await
    }

    fn split(
        &self,
        place: usize,
        label: String,
        rows: u64,
        tables: &[&SourceTable],
        range: Option<String>,
    ) -> Result<Split> {
        let target = self.target_database().unwrap_or(&self.source).database;
        let mut guard = self.schema.guard(tables);
        let filter = range.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        let part = |table: &&SourceTable| Part {
            name: Some(table.name.clone()),
            sql: self.select_of(&self.source, table, self.written(table)) + &filter,
            into: NamedTarget {
                table: self.loaded_table(table),
                columns: self.written(table).map(|column| target.quote(&self.target_column(table, column))).collect(),
            },
            guard: table.guard.clone().or_else(|| guard.take()),
            conversions: conversions(self.written(table)),
            masks: self.masks.of_columns(table, self.written(table)),
            scales: (self.written(table).filter(|column| column.is_cut_to_microseconds))
                .map(|column| (column.name.clone(), MICROSECONDS))
                .collect(),
        };
        let spec = Spec::new(&tables.iter().map(part).collect::<Vec<_>>())?;
        Ok(Split { table: place, label, estimated_rows: rows, spec })
    }

    /// For verifying a table that has casts: all its rows, converted as the copy converts them.
    pub(super) fn converted_rows(&self, table: &SourceTable) -> Result<Option<Split>> {
        let (sql, conversions) = (self.select(&self.source, table), conversions(self.copied(table)));
        let masks = self.masks.of_columns(table, self.copied(table));
        if conversions.is_empty() && masks.is_empty() {
            return Ok(None);
        }
        let into = NamedTarget { table: self.loaded_table(table), columns: Vec::new() };
        let spec = Spec::new(&Part { name: None, sql, into, guard: None, conversions, masks, scales: Scales::new() })?;
        Ok(Some(Split { table: 0, label: table.name.clone(), estimated_rows: table.size.rows, spec }))
    }

    async fn add_splits(&self, tables: &[&SourceTable], channels: u32, plan: &mut Plan) -> Result<()> {
        let (large, small) = tables.split_at(tables.partition_point(|table| table.size.bytes >= SPLIT_BYTES));
        if !large.is_empty() {
            // Any ranges hold every row once, so it does not matter that the planner has a snapshot of its own.
            let source = self.source.source_of(large.iter().map(|table| &table.sql))?;
            let cut = source.plan(&PlanRequest { tables: &[], channels, keep_order: false }).await?;
            plan.rows_stay_put = cut.rows_stay_put;
            for split in cut.splits {
                let (range, table) = (self.schema.condition(&split)?, &large[split.table..=split.table]);
                let label = self.masks.label(table[0], split.label, plan.splits.len() + 1);
                plan.splits.push(self.split(split.table, label, split.estimated_rows, table, range)?);
            }
        }
        let is_bundled = self.schema_target().is_some_and(|target| target.takes_tables_together());
        // An unlogged table needs a receipt of its own.
        let bytes =
            |table: &&SourceTable| table.size.bytes + if is_bundled && !table.is_unlogged { 0 } else { BUNDLE_BYTES };
        for (place, bundle) in bundles(small.to_vec(), bytes).iter().enumerate() {
            let label = bundle_label(bundle.iter().map(|table| &table.name));
            let rows = bundle.iter().map(|table| table.size.rows).sum();
            plan.splits.push(self.split(large.len() + place, label, rows, bundle, None)?);
        }
        Ok(())
    }
}
