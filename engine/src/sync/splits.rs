//! Makes the splits of one table, or of a few small ones.

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::migration::{SPLIT_BYTES, SourceTable, bundle_label};
use drover_connector_api::schema::Type;
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::{Moment, Plan, PlanRequest, Query, sizing, untyped};

use super::ends::{Origin, Receiver};
use super::order::{is_staged, refers_to_itself};
use super::part::{Part, Rows};
use super::reading::ReadTable;
use super::sink::{exact_texts, merges_on};
use super::survey::Pair;
use super::{Shared, numbers, times};
use crate::refresh;
use crate::rounding::Scales;

/// A table, its target, and the table that its rows are loaded into if that is another.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub table: &'a ReadTable,
    pub pair: &'a Pair,
    pub staging: Option<&'a NamedTarget>,
}

impl Shared {
    /// Whether a table is read by one query, in a session that it shares with others.
    pub fn is_small(&self, table: &ReadTable) -> bool {
        let Origin::Database(source) = &self.origin else { return false };
        if self.needs_measuring(table) {
            return false;
        }
        // Only a guard keeps such a session from reading a table that was emptied since the snapshot.
        let has_guard = source.connector.schema_source.is_some();
        table.choice.listed.is_none()
            || has_guard && table.description.size.is_some_and(|size| size.bytes < SPLIT_BYTES)
    }

    /// Files may need a size for a number that has none, which the table's own reader finds as it plans.
    fn needs_measuring(&self, table: &ReadTable) -> bool {
        self.receiver.database().is_none() && table.table.schema.fields().iter().any(|field| sizing::is_unsized(field))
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
        let mut scales = database.map(|database| numbers::scales(table, pair, database)).unwrap_or_default();
        if let Some(database) = database.filter(|_| self.origin.is_files()) {
            scales.extend(times::scales(database, table, pair));
        }
        Part {
            source: table.choice.name.clone(),
            target: pair.target.shown.clone(),
            mode: table.choice.mode(),
            rows,
            masks,
            scales,
            into,
            merges_on: merges_on(table, pair).filter(|_| database.is_some()),
            exact_texts: exact_texts(table, pair),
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
    pub fn whole(&self, moves: &[Move]) -> Result<Split> {
        let (source, mut guard) = (self.origin.database()?, self.guard(moves)?);
        let part =
            |one: &Move| self.part(*one, Rows::of(one.table.selection(source, &one.pair.read).query(), guard.take()));
        let spec = Spec::new(&moves.iter().map(part).collect::<Vec<_>>())?;
        let estimated_rows = moves.iter().filter_map(|one| one.table.description.size).map(|size| size.rows).sum();
        let label = bundle_label(moves.iter().map(|one| &one.table.choice.name));
        Ok(Split { table: 0, label, estimated_rows, spec })
    }

    pub fn mirrored(&self, one: Move, ranges: &[refresh::MirroredRange]) -> Result<Vec<Split>> {
        let split = |range: &refresh::MirroredRange| {
            let rows = Rows::of(Query::from(range.sql.clone()), self.guard(&[one])?);
            let part = self.part(Move { staging: Some(&range.into), ..one }, rows);
            let spec = Spec::new(&[Part { mirror: Some(range.mirror.clone()), ..part }])?;
            Ok(Split { table: 0, label: range.label.clone(), estimated_rows: range.estimated_rows, spec })
        };
        ranges.iter().map(split).collect()
    }

    /// Has the table's own reader plan it. Any ranges hold every row once, so its snapshot does not matter.
    pub async fn cut(&self, one: Move<'_>, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<Vec<Split>> {
        let Move { table, pair, .. } = one;
        let mut tables = [table.table.clone()];
        if let Receiver::Files(files) = &self.receiver
            && self.needs_measuring(table)
        {
            let target = files.sink(&pair.target.address)?.check(&tables, Moment::AfterPreparing).await?;
            sizing::ask(&mut tables, &target);
        }
        let request = PlanRequest { tables: &tables, ..*request };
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

    /// The parts that give all of a table's rows as its target gets them.
    pub async fn all_rows(&self, one: Move<'_>, request: &PlanRequest<'_>) -> Result<Vec<Split>> {
        let splits = match &self.origin {
            Origin::Database(_) => vec![self.whole(&[one])?],
            Origin::Files(_) => self.file_splits(one, request, &mut Vec::new()).await?,
        };
        let parts = splits.iter().map(|split| split.spec.decode()).collect::<Result<Vec<Vec<Part>>>>()?;
        parts.iter().flatten().map(Part::as_split).collect()
    }

    async fn file_splits(
        &self,
        one: Move<'_>,
        request: &PlanRequest<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Split>> {
        let Origin::Files(source) = &self.origin else { return Err(Error::internal("files in a database")) };
        let mut tables = source.check().await?;
        let is_json = |name: &String| one.pair.found_for(name).is_some_and(|column| column.type_ == Type::Json);
        tables.iter_mut().for_each(|table| untyped::ask_for_json(table, |_, field| is_json(field.name())));
        let planned = source.plan(&PlanRequest { tables: &tables, ..*request }).await?;
        notes.extend(planned.notes);
        self.wrap(one, planned.splits, |split| Rows::File {
            split,
            columns: one.pair.read.clone(),
            scales: Scales::new(),
        })
    }

    /// Makes each of a reader's splits one of the job's.
    pub fn wrap(&self, one: Move, splits: Vec<Split>, rows: impl Fn(Split) -> Rows) -> Result<Vec<Split>> {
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

pub fn in_one_split<'a>(request: &PlanRequest<'a>) -> PlanRequest<'a> {
    PlanRequest { tables: request.tables, channels: 1, keep_order: true }
}
