//! Takes the snapshot, and makes the splits of all tables.

use std::cmp::Reverse;

use drover_common::job::Verify;
use drover_common::job::sync::Mode;
use drover_common::work::{Split, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Counters, ListedTable};
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::migration::{bundles, notes_on};
use drover_connector_api::{Plan, PlanRequest, Source};

use super::Shared;
use super::ends::TargetDatabase;
use super::order::{Order, refers_to_itself};
use super::part::Rows;
use super::reading::ReadTable;
use super::sink::{merges_on, refuse_filled, refuse_problems};
use super::splits::{Move, in_one_split};
use super::survey::Pair;
use crate::incremental::Watermark;
use crate::refresh::{self, Load, RefreshedTable, Request, SourceQuery};
use crate::verify;

const COUNTERS_PER_STEP: usize = 50;

impl Shared {
    /// Without a watermark, as for `drover check`, incremental tables get no splits.
    pub async fn plan(
        &self,
        request: &PlanRequest<'_>,
        start: Option<(&str, &Watermark)>,
    ) -> Result<(Plan, Watermark)> {
        let pairs = self.pairs().await?;
        self.refuse_unready(&pairs)?;
        let mut plan = Plan { rows_stay_put: true, ..Plan::default() };
        let mut next = start.map(|(_, watermark)| watermark.clone()).unwrap_or_default();
        let mut splits: Vec<Vec<Split>> = vec![Vec::new(); pairs.len()];
        if self.verify != Verify::Only {
            for (place, &(table, pair)) in pairs.iter().enumerate() {
                if table.choice.mode() == Mode::Incremental {
                    let one = Move { table, pair, staging: None };
                    let planned = self.new_rows(one, request, start, &mut next, &mut plan.notes).await;
                    splits[place] = planned.map_err(|error| error.context(&table.choice.name))?;
                }
            }
        }
        // Taken after those, so that it holds every row that they have waited for or listed.
        plan.snapshot = self.hold(&[]).await?;
        let tokens: Vec<String> = plan.snapshot.iter().map(|snapshot| snapshot.token()).collect();
        if !self.origin.is_files() && pairs.len() > 1 {
            let consistency = match plan.snapshot {
                Some(_) => "all under one snapshot",
                None => "each split at its own point in time, since the source shares no snapshot",
            };
            plan.notes.insert(0, format!("{} tables are read, {consistency}", pairs.len()));
        }
        let notes = plan.snapshot.as_ref().map(|snapshot| snapshot.notes());
        plan.notes.extend(notes.unwrap_or_default());
        if self.verify != Verify::Only {
            self.add_copies(&pairs, splits, request, &tokens, &mut plan).await?;
        }
        if let Some(target) = self.receiver.database().filter(|_| self.verify != Verify::No) {
            let comparisons = self.comparisons(&target.access, &pairs, request, &tokens, &mut plan.notes).await?;
            verify::add_stage(&mut plan.after, comparisons);
        }
        Ok((plan, next))
    }

    /// The two ends may have changed since the check. A job that only verifies has had none.
    fn refuse_unready(&self, pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
        if self.verify != Verify::Only {
            refuse_problems(pairs)?;
            refuse_filled(pairs)?;
        }
        if self.receiver.database().is_none() || self.is_prepared.get().is_none() && self.verify != Verify::Only {
            return Ok(());
        }
        let advice = if self.verify == Verify::Only { "" } else { ", though it was prepared; run the job again" };
        Error::join(pairs.iter().filter_map(|(_, pair)| {
            let lack = match (&pair.found, pair.changes.added.first()) {
                (None, _) => format!("table {}", pair.target.shown),
                (_, column) => format!("column {} in {}", column?.name, pair.target.shown),
            };
            Some(Error::user(format!("the target has no {lack}{advice}")))
        }))
    }

    async fn new_rows(
        &self,
        one: Move<'_>,
        request: &PlanRequest<'_>,
        start: Option<(&str, &Watermark)>,
        next: &mut Watermark,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Split>> {
        let Move { table, pair, .. } = one;
        let Some(start) = start else {
            self.incremental(table, pair)?.check().await?;
            notes.push(format!("{} is incremental: each run plans its splits from the watermark", table.choice.name));
            return Ok(Vec::new());
        };
        let request = if refers_to_itself(pair) { in_one_split(request) } else { PlanRequest { ..*request } };
        let planned = self.plan_increment((table, pair), start, &request, next).await?;
        notes.extend(planned.notes);
        let (selection, options) =
            (table.selection(self.origin.database()?, &pair.read), &table.choice.options.incremental);
        self.wrap(one, planned.splits, |split| Rows::New {
            selection: selection.clone(),
            split,
            options: options.clone(),
        })
    }

    /// `None` unless the table is overwritten, mirrored or has rows deleted.
    pub fn refreshed(&self, table: &ReadTable, pair: &Pair) -> Option<RefreshedTable> {
        let options = &table.choice.options;
        let mode = match options.mode() {
            Mode::Overwrite => refresh::Mode::Overwrite,
            Mode::Mirror => refresh::Mode::Mirror,
            Mode::Incremental if options.deletes == Some(true) => refresh::Mode::Deletes,
            _ => return None,
        };
        let query = |source: &Access| {
            let selection = table.selection(source, &pair.read);
            SourceQuery {
                sql: selection.query().sql(),
                table: selection.table.unwrap_or_default(),
                connection: 0,
                columns: pair.read.clone(),
                edited: (0..pair.read.len()).filter(|place| table.masks.contains_key(&pair.read[*place])).collect(),
            }
        };
        Some(RefreshedTable {
            name: pair.target.address.clone(),
            connection: 0,
            columns: pair.written.clone(),
            key: if options.key.is_empty() { Vec::new() } else { pair.written_as(&table.schema().key) },
            mode,
            allow_shrink: options.allow_shrink == Some(true),
            estimated_rows: table.description.size.map_or(0, |size| size.rows),
            source: self.origin.database().ok().map(query),
        })
    }

    /// How each table is staged, if it is. The tables that `drover check` finds unprepared are not.
    async fn stage(
        &self,
        pairs: &[(&ReadTable, &Pair)],
        channels: u32,
        tokens: &[String],
        plan: &mut Plan,
    ) -> Result<Vec<Load>> {
        let mut loads: Vec<Load> = pairs.iter().map(|_| Load::Nothing).collect();
        let ready =
            pairs.iter().enumerate().filter(|(_, (_, pair))| pair.found.is_some() && pair.changes.added.is_empty());
        let (places, tables): (Vec<usize>, Vec<RefreshedTable>) =
            ready.filter_map(|(place, (table, pair))| Some((place, self.refreshed(table, pair)?))).unzip();
        let Some(target) = self.receiver.database().filter(|_| !tables.is_empty()) else { return Ok(loads) };
        let request =
            Request { source: self.origin.database().ok(), tokens, target: &target.access, tables: &tables, channels };
        let planned = refresh::plan(&request).await?;
        plan.before.extend(planned.before);
        plan.after.extend(planned.after);
        plan.notes.extend(planned.notes);
        places.into_iter().zip(planned.loads).for_each(|(place, load)| loads[place] = load);
        Ok(loads)
    }

    /// `splits` has those of each incremental table.
    async fn add_copies(
        &self,
        pairs: &[(&ReadTable, &Pair)],
        mut splits: Vec<Vec<Split>>,
        request: &PlanRequest<'_>,
        tokens: &[String],
        plan: &mut Plan,
    ) -> Result<()> {
        let order = Order::of(pairs)?;
        let loads = self.stage(pairs, request.channels, tokens, plan).await?;
        let schema_target = self.receiver.database().and_then(|target| target.access.connector.schema_target);
        let may_bundle = !order.is_needed && schema_target.is_some_and(|target| target.takes_tables_together());
        // A writer takes all tables of a split to be like its first.
        let (mut direct, mut staged) = (Vec::new(), Vec::new());
        for (place, (&(table, pair), load)) in pairs.iter().zip(&loads).enumerate() {
            let one = Move { table, pair, staging: if let Load::Whole(staging) = load { Some(staging) } else { None } };
            match load {
                _ if table.choice.mode() == Mode::Incremental => {}
                Load::Ranges(ranges) => splits[place] = self.mirrored(one, ranges)?,
                _ if !self.is_small(table) => {
                    let planned = self.cut(one, request, plan).await;
                    splits[place] = planned.map_err(|error| error.context(&table.choice.name))?;
                }
                Load::Whole(_) if may_bundle => staged.push(one),
                _ if may_bundle && pair.is_plain() && merges_on(table, pair).is_none() => direct.push(one),
                _ => splits[place] = vec![self.whole(&[one])?],
            }
        }
        for (are_staged, small) in [(true, staged), (false, direct)] {
            let places = order.places.iter().filter(|place| !matches!(loads[**place], Load::Nothing) == are_staged);
            let mut group: Vec<Split> = places.flat_map(|place| std::mem::take(&mut splits[*place])).collect();
            for bundle in bundles(small, |one| one.table.description.size.map_or(0, |size| size.bytes)) {
                group.push(self.whole(&bundle)?);
            }
            if !order.is_needed && !request.keep_order {
                group.sort_by_key(|split| Reverse(split.estimated_rows));
            }
            plan.staged_splits += if are_staged { group.len() } else { 0 };
            plan.splits.extend(group);
        }
        match self.receiver.database() {
            Some(target) => add_counters(target, pairs, plan).await,
            None => Ok(()),
        }
    }
}

async fn add_counters(target: &TargetDatabase, pairs: &[(&ReadTable, &Pair)], plan: &mut Plan) -> Result<()> {
    let may_count =
        |pair: &&Pair| pair.found.iter().any(|found| found.defaulted.iter().any(|name| pair.written.contains(name)));
    let tables: Vec<&ListedTable> =
        pairs.iter().map(|(_, pair)| *pair).filter(may_count).filter_map(|pair| pair.target.listed.as_ref()).collect();
    let Counters { statements, denied } =
        target.catalog.counters(&mut Probe::new(&mut target.access.session(&[])?, 0), &tables).await?;
    let scripts = statements.chunks(COUNTERS_PER_STEP).map(|statements| Script::new(statements.to_vec()));
    plan.after.extend(Script::stage(StageKind::Sequences, scripts)?);
    plan.notes.extend(notes_on("not advanced, for lack of the rights SELECT and UPDATE", &denied));
    Ok(())
}
