//! Takes the snapshot, and makes the splits of all tables.

use std::cmp::Reverse;

use drover_common::job::Verify;
use drover_common::job::sync::Mode;
use drover_common::work::{Spec, Split, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Counters, ListedTable};
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::migration::{BUNDLE_BYTES, SourceTable, bundle_label, bundles, notes_on};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::{Plan, PlanRequest, Query};

use super::Shared;
use super::ends::{Origin, TargetDatabase};
use super::order::{Order, is_staged, refers_to_itself};
use super::part::{Part, Rows};
use super::reading::ReadTable;
use super::sink::{merges_on, refuse_filled, refuse_problems};
use super::survey::Pair;
use crate::incremental::Watermark;
use crate::refresh::{self, Load, RefreshedTable, Request, SourceQuery};
use crate::verify;

/// The readers' planners split no smaller table.
const SPLIT_BYTES: u64 = 2 * BUNDLE_BYTES;
const COUNTERS_PER_STEP: usize = 50;

/// A table, its target, and the table that its rows are loaded into if that is another.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub table: &'a ReadTable,
    pub pair: &'a Pair,
    pub staging: Option<&'a NamedTarget>,
}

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
            drover_connector_api::Source::check(&self.incremental(table, pair)?).await?;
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
            plan.splits.extend(group);
        }
        match self.receiver.database() {
            Some(target) => add_counters(target, pairs, plan).await,
            None => Ok(()),
        }
    }

    /// Whether a table is read by one query, in a session that it shares with others.
    fn is_small(&self, table: &ReadTable) -> bool {
        let Origin::Database(source) = &self.origin else { return false };
        // Only a guard keeps such a session from reading a table that was emptied since the snapshot.
        let has_guard = source.connector.schema_source.is_some();
        table.choice.listed.is_none()
            || has_guard && table.description.size.is_some_and(|size| size.bytes < SPLIT_BYTES)
    }

    pub fn part(&self, Move { table, pair, staging }: Move, rows: Rows) -> Part {
        let database = self.receiver.database().map(|target| target.access.database);
        let quoted = |name: &String| database.map(|database| database.quote(name));
        let into = match staging {
            Some(staging) => NamedTarget { table: staging.table.clone(), columns: staging.columns.clone() },
            None => NamedTarget {
                table: pair.target.address.clone(),
                columns: pair.written.iter().filter_map(quoted).collect(),
            },
        };
        let mut masks = table.masks.clone();
        masks.retain(|name, _| pair.read.contains(name));
        Part {
            source: table.choice.name.clone(),
            target: pair.target.shown.clone(),
            mode: table.choice.mode(),
            rows,
            masks,
            into,
            merges_on: merges_on(table, pair).filter(|_| database.is_some()),
            mirror: None,
        }
    }

    pub fn guard(&self, moves: &[Move]) -> Result<Option<String>> {
        let source = self.origin.database()?;
        let listed = |Move { table, .. }: &Move| {
            let (sql, from) = (table.selection(source, &[]).table?, table.description.from.clone());
            Some(SourceTable { sql, from, ..SourceTable::default() })
        };
        let tables: Vec<SourceTable> = moves.iter().filter_map(listed).collect();
        let schema = source.connector.schema_source.filter(|_| !tables.is_empty());
        Ok(schema.and_then(|schema| schema.guard(&tables.iter().collect::<Vec<_>>())))
    }

    /// One split for all rows of these tables.
    fn whole(&self, moves: &[Move]) -> Result<Split> {
        let (source, mut guard) = (self.origin.database()?, self.guard(moves)?);
        let part =
            |one: &Move| self.part(*one, Rows::of(one.table.selection(source, &one.pair.read).query(), guard.take()));
        let spec = Spec::new(&moves.iter().map(part).collect::<Vec<_>>())?;
        let estimated_rows = moves.iter().filter_map(|one| one.table.description.size).map(|size| size.rows).sum();
        Ok(Split { table: 0, label: bundle_label(&moves[0].table.choice.name, moves.len()), estimated_rows, spec })
    }

    fn mirrored(&self, one: Move, ranges: &[refresh::MirroredRange]) -> Result<Vec<Split>> {
        let split = |range: &refresh::MirroredRange| {
            let rows = Rows::of(Query::from(range.sql.clone()), self.guard(&[one])?);
            let part = self.part(Move { staging: Some(&range.into), ..one }, rows);
            let spec = Spec::new(&[Part { mirror: Some(range.mirror.clone()), ..part }])?;
            Ok(Split { table: 0, label: range.label.clone(), estimated_rows: range.estimated_rows, spec })
        };
        ranges.iter().map(split).collect()
    }

    /// Has the table's own reader plan it. Any ranges hold every row once, so its snapshot does not matter.
    async fn cut(&self, one: Move<'_>, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<Vec<Split>> {
        let Move { table, pair, .. } = one;
        let request = PlanRequest { tables: std::slice::from_ref(&table.table), ..*request };
        let request = if refers_to_itself(pair) && !is_staged(table) { in_one_split(&request) } else { request };
        let Origin::Database(source) = &self.origin else {
            return self.file_splits(one, &request, &mut plan.notes).await;
        };
        let selection = table.selection(source, &pair.read);
        let reader = source.database.source(selection.keys(source, &table.choice.name), &source.context)?;
        let mut planned = reader.plan(&request).await?;
        // The next run of a job with a watermark finishes this one first, under another snapshot.
        if self.claim.is_some() && one.staging.is_none() && !planned.rows_stay_put {
            planned = reader.plan(&in_one_split(&request)).await?;
        }
        plan.rows_stay_put &= planned.rows_stay_put;
        self.wrap(one, planned.splits, |split| Rows::Planned { selection: selection.clone(), split })
    }

    pub async fn file_splits(
        &self,
        one: Move<'_>,
        request: &PlanRequest<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Split>> {
        let Origin::Files(source) = &self.origin else { return Err(Error::internal("files in a database")) };
        let planned = source.plan(&PlanRequest { tables: &source.check().await?, ..*request }).await?;
        notes.extend(planned.notes);
        self.wrap(one, planned.splits, |split| Rows::File { split, columns: one.pair.read.clone() })
    }

    /// Makes each of a reader's splits one of the job's.
    fn wrap(&self, one: Move, splits: Vec<Split>, rows: impl Fn(Split) -> Rows) -> Result<Vec<Split>> {
        let count = splits.len();
        let wrapped = |(place, mut split): (usize, Split)| {
            // A label may show values of the key.
            if !one.table.masks.is_empty() {
                split.label = format!("{}, part {} of {count}", one.table.choice.name, place + 1);
            }
            let (label, estimated_rows) = (split.label.clone(), split.estimated_rows);
            Ok(Split { table: 0, label, estimated_rows, spec: Spec::new(&[self.part(one, rows(split))])? })
        };
        splits.into_iter().enumerate().map(wrapped).collect()
    }
}

fn in_one_split<'a>(request: &PlanRequest<'a>) -> PlanRequest<'a> {
    PlanRequest { tables: request.tables, channels: 1, keep_order: true }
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
