//! Finds the tables that a job refreshes, and turns its source's plan into one that stages them.

use std::collections::HashSet;
use std::sync::Arc;

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{NamedTarget, Relation};
use drover_connector_api::{Plan, PlanRequest, Sink, Source, Table};
use serde::{Deserialize, Serialize};

use super::comparing::Comparing;
use super::keys::Refreshing;
use super::{Load, MirroredRange, Mode, RefreshedTable, Request, SourceQuery};
use crate::end::{ReadDatabase, WrittenDatabase};
use crate::transform::Transformers;
use crate::verify::ranges::LEAST_ROWS;
use crate::verify::written_columns;

pub(super) struct Shared {
    pub asked: Refreshing,
    pub source: Box<dyn Source>,
    pub sink: Box<dyn Sink>,
    pub read: Option<Arc<ReadDatabase>>,
    pub written: Arc<WrittenDatabase>,
    pub transformers: Transformers,
}

/// The spec of a split. It is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StagedSplit {
    pub into: NamedTarget,
    mirror: Option<Comparing>,
    pub rows: Rows,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Rows {
    /// One of the source's own.
    Split(Split),
    Query(String),
}

/// A target that exists, with the places of its sources and the columns that take each one's.
pub(super) struct Found {
    pub table: RefreshedTable,
    sources: Vec<(usize, Vec<String>)>,
}

impl Shared {
    /// `tables` are the source's, after the transformers.
    pub async fn find(&self, tables: &[Table], splits: &[Split]) -> Result<Vec<Found>> {
        let WrittenDatabase { access, keys } = &*self.written;
        let catalog = access.connector.catalog.ok_or_else(|| Error::internal("staging without a catalog"))?;
        let mut rows = vec![0_u64; keys.tables.len()];
        for split in splits {
            let rows = &mut rows[keys.target_of(split.table)];
            *rows = rows.saturating_add(split.estimated_rows);
        }
        let (mut session, mut found) = (access.session(&[])?, Vec::new());
        for (place, target) in keys.tables.iter().enumerate().take(tables.len()) {
            let all = catalog.describe(&mut Probe::new(&mut session, target.connection), &target.name).await?.columns;
            if all.is_empty() {
                continue;
            }
            let columns_of = |source: usize| {
                let given = (&tables[source].schema, access.context.reader_lists_no_columns);
                let columns =
                    written_columns(access.database, (&target.name, &all), keys.columns.value.as_deref(), given)?;
                Ok((source, columns.into_iter().map(|column| column.name.clone()).collect()))
            };
            let places = if keys.tables.len() == 1 { 0..tables.len() } else { place..place + 1 };
            let sources: Vec<(usize, Vec<String>)> = places.map(columns_of).collect::<Result<_>>()?;
            let table = RefreshedTable {
                name: target.name.clone(),
                connection: target.connection,
                columns: sources[0].1.clone(),
                key: self.asked.key.iter().map(|name| access.database.column_name(name)).collect(),
                mode: self.asked.mode,
                allow_shrink: self.asked.allow_shrink,
                estimated_rows: rows[place],
                source: self.query(place, &tables[place]).filter(|_| sources.len() == 1),
            };
            found.push(Found { table, sources });
        }
        Ok(found)
    }

    /// `None` if the source's SQL cannot be a part of other queries, or might give other rows in each.
    fn query(&self, place: usize, table: &Table) -> Option<SourceQuery> {
        let keys = &self.read.as_ref()?.keys;
        let input = keys.inputs.get(place)?;
        let columns: Vec<String> = table.schema.fields().iter().map(|field| field.name().clone()).collect();
        let name = match (&input.relation, self.asked.mode) {
            (Relation::Table(name), _) if keys.why_unsteady(input).is_none() => name.clone(),
            (_, Mode::Deletes) => String::new(),
            _ => return None,
        };
        let mut seen = HashSet::new();
        columns.iter().all(|name| seen.insert(name.to_lowercase())).then(|| SourceQuery {
            table: name,
            connection: input.connection,
            sql: keys.select(input, None),
            columns: columns.clone(),
            edited: self.transformers.edited_columns(),
        })
    }

    pub fn request<'a>(&'a self, tables: &'a [RefreshedTable], tokens: &'a [String], channels: u32) -> Request<'a> {
        Request {
            source: self.read.as_ref().map(|read| &read.access),
            tokens,
            target: &self.written.access,
            tables,
            channels,
        }
    }

    /// Stages the rows of the source's plan, in place of writing them to their targets.
    pub async fn stage(&self, mut plan: Plan, request: &PlanRequest<'_>) -> Result<Plan> {
        let transformed =
            |table: &Table| Ok(Table { schema: self.transformers.schema(&table.schema)?, ..table.clone() });
        let found =
            self.find(&request.tables.iter().map(transformed).collect::<Result<Vec<_>>>()?, &plan.splits).await?;
        if found.is_empty() && request.tables.is_empty() {
            return Err(Error::user("the source has nothing to read, so the target is left as it is"));
        }
        if found.len() < self.written.keys.tables.len() {
            // Only `drover check` plans before the tables are made. No session would take these splits.
            return Ok(plan);
        }
        let are_ranges_wanted =
            found.iter().any(|one| one.table.source.is_some() && one.table.estimated_rows >= 2 * LEAST_ROWS);
        let notes_before = plan.notes.len();
        if self.asked.mode == Mode::Mirror && are_ranges_wanted && plan.snapshot.is_none() {
            // Some sources take a snapshot only for several splits, and without one a table is not cut into ranges.
            let own = plan.splits.len();
            plan.splits.extend(Vec::from_iter(plan.splits.iter().cycle().take(request.channels as usize).cloned()));
            self.source.add_snapshot(&mut plan).await?;
            plan.splits.truncate(own);
        }
        let tokens = plan.snapshot_tokens();
        let tables: Vec<RefreshedTable> = found.iter().map(|one| one.table.clone()).collect();
        let planned = super::plan(&self.request(&tables, &tokens, request.channels)).await?;
        let (mut splits, mut staging) = (Vec::new(), vec![None; request.tables.len()]);
        for (Found { sources, .. }, load) in found.iter().zip(planned.loads) {
            match load {
                Load::Whole(NamedTarget { table, .. }) => {
                    for (source, columns) in sources {
                        let columns = columns.iter().map(|name| self.written.access.database.quote(name)).collect();
                        staging[*source] = Some(NamedTarget { table: table.clone(), columns });
                    }
                }
                Load::Ranges(ranges) => {
                    for MirroredRange { label, estimated_rows, sql, into, mirror } in ranges {
                        let spec = Spec::new(&StagedSplit { into, mirror: Some(mirror), rows: Rows::Query(sql) })?;
                        splits.push(Split { table: sources[0].0, label, estimated_rows, spec });
                    }
                }
                Load::Nothing => {}
            }
        }
        if staging.iter().all(Option::is_none) {
            plan.rows_stay_put = true;
            plan.notes
                .splice(..notes_before, [format!("compared with the target in {} ranges of the key", splits.len())]);
        }
        for split in std::mem::take(&mut plan.splits) {
            splits.extend(staging[split.table].clone().map(|into| staged(split, into)).transpose()?);
        }
        plan.before.extend(planned.before);
        plan.after.splice(..0, planned.after);
        plan.notes.extend(planned.notes);
        Ok(Plan { staged_splits: splits.len(), splits, ..plan })
    }
}

pub(super) fn staged(split: Split, into: NamedTarget) -> Result<Split> {
    Ok(Split { spec: Spec::new(&StagedSplit { into, mirror: None, rows: Rows::Split(split.clone()) })?, ..split })
}
