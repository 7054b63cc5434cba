//! A job whose writer has the `writeMode` overwrite or mirror, or whose incremental reader asks for deletes.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::job::{Findings, Plugin, Verify};
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Split};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::locate::{Arrival, Timing};
use drover_connector_api::sql::{NamedTarget, Relation};
use drover_connector_api::{
    Connector, Connectors, Moment, Plan, PlanRequest, Query, Reader, Reads, Sink, SinkSession, Snapshot, Source,
    SourceSession, Table, Target, Writes,
};
use serde::{Deserialize, Serialize};

use super::comparing::{Comparing, rows_of};
use super::{Load, MirroredRange, Mode, RefreshedTable, Request, SourceQuery};
use crate::assembly::Parts;
use crate::end::{self, End, ReadDatabase, WrittenDatabase};
use crate::transform::Transformers;
use crate::verify::ranges::LEAST_ROWS;
use crate::verify::written_columns;

/// What a job's text asks for.
pub struct Refreshing {
    mode: Mode,
    /// As written in `mirror (a, b)`.
    key: Vec<String>,
    allow_shrink: bool,
    place: String,
}

/// For the job's schema.
pub fn ask_for_reader_keys(reader: &Connector, params: &Params) {
    if reader.cursors.is_some() {
        params.object("incremental").flag("deletes");
    }
}

pub fn ask_for_writer_keys(writer: &Connector, params: &Params) {
    if writer.database.is_some() {
        params.flag("allowShrink");
    }
}

impl Refreshing {
    /// `None` for any other job. Problems are noted in `findings`.
    pub fn read(job: &Job, connectors: Connectors, findings: &Findings) -> Option<Self> {
        let is_database =
            connectors.writers().any(|(name, connector, _)| name == job.writer.name && connector.database.is_some());
        let incremental = job.reader.parameter.get("incremental").filter(|value| !value.is_null());
        let reader = end::params(&job.reader, findings);
        let deletes = incremental.is_some() && reader.object("incremental").flag("deletes") == Some(true);
        if !is_database {
            if deletes {
                reader.object("incremental").refuse("deletes", "rows can be deleted only from a database's table");
            }
            return None;
        }
        let writer = end::params(&job.writer, findings);
        let text = writer.text("writeMode").unwrap_or_default();
        let (word, key) = text.split_once('(').unwrap_or((&text, ""));
        let mode = match word.trim().to_lowercase().as_str() {
            "overwrite" => Mode::Overwrite,
            "mirror" => Mode::Mirror,
            _ if deletes => Mode::Deletes,
            _ => return None,
        };
        if mode != Mode::Deletes && incremental.is_some() {
            writer.refuse("writeMode", "an incremental run reads only new rows, and this would remove all others; use update, with incremental.deletes");
        }
        for key in ["conflictMode", "updateColumn"]
            .into_iter()
            .filter(|key| mode != Mode::Deletes && writer.value(key).is_some())
        {
            writer.refuse(key, format!("has no meaning with the writeMode {}", word.trim()));
        }
        let key = key.trim().trim_end_matches(')').split(',').map(str::trim).filter(|name| !name.is_empty());
        Some(Self {
            mode,
            key: key.map(str::to_owned).collect(),
            allow_shrink: writer.flag("allowShrink").unwrap_or(false),
            place: writer.place("writeMode"),
        })
    }

    /// The job's writer as its connector is to see it: one that inserts, if it writes only staging tables.
    pub fn writer(&self, job: &Job) -> Plugin {
        let mut writer = job.writer.clone();
        if self.mode != Mode::Deletes {
            writer.parameter.remove("writeMode");
        }
        writer
    }

    pub fn wrap(self, parts: Parts, job: &Job, (reader, writer): (End, End)) -> Result<Parts> {
        if job.settings.verify == Verify::Only {
            return Ok(parts);
        }
        super::staging_of(&*parts.sink).map_err(|error| error.context(&self.place))?;
        let written = writer.as_written_database().ok_or_else(|| Error::internal("staging in no database"))?;
        let read = reader.as_read_database().filter(|read| read.access.connector.catalog.is_some());
        let sink = super::sink(parts.sink, read.as_ref().map(|read| read.access.clone()), written.access.clone());
        let source = parts.source;
        // The route reports the transformers' problems.
        let transformers = Transformers::new(&job.transformers, &Findings::default(), reader.context);
        let refresh = Refresh(Arc::new(Shared { asked: self, source, sink, read, written, transformers }));
        Ok(Parts { source: Box::new(refresh.clone()), sink: Box::new(refresh), ..parts })
    }
}

/// Both ends of the job.
#[derive(Clone)]
struct Refresh(Arc<Shared>);

struct Shared {
    asked: Refreshing,
    source: Box<dyn Source>,
    sink: Box<dyn Sink>,
    read: Option<ReadDatabase>,
    written: WrittenDatabase,
    transformers: Transformers,
}

/// The spec of a split. It is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StagedSplit {
    into: NamedTarget,
    mirror: Option<Comparing>,
    rows: Rows,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Rows {
    /// One of the source's own.
    Split(Split),
    Query(String),
}

/// A target that exists, with the places of its sources and the columns that take each one's.
struct Found {
    table: RefreshedTable,
    sources: Vec<(usize, Vec<String>)>,
}

impl Shared {
    /// `tables` are the source's, after the transformers.
    async fn find(&self, tables: &[Table], splits: &[Split]) -> Result<Vec<Found>> {
        let WrittenDatabase { access, keys } = &self.written;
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

    fn request<'a>(&'a self, tables: &'a [RefreshedTable], tokens: &'a [String], channels: u32) -> Request<'a> {
        Request {
            source: self.read.as_ref().map(|read| &read.access),
            tokens,
            target: &self.written.access,
            tables,
            channels,
        }
    }

    /// Stages the rows of the source's plan, in place of writing them to their targets.
    async fn stage(&self, mut plan: Plan, request: &PlanRequest<'_>) -> Result<Plan> {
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
        let tokens: Vec<String> = plan.snapshot.iter().map(|snapshot| snapshot.token()).collect();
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

fn staged(split: Split, into: NamedTarget) -> Result<Split> {
    Ok(Split { spec: Spec::new(&StagedSplit { into, mirror: None, rows: Rows::Split(split.clone()) })?, ..split })
}

#[async_trait]
impl Source for Refresh {
    async fn locate(&self) -> Result<Reads> {
        self.0.source.locate().await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        self.0.source.check().await
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let plan = self.0.source.plan(request).await?;
        if self.0.asked.mode == Mode::Deletes { Ok(plan) } else { self.0.stage(plan, request).await }
    }

    async fn add_snapshot(&self, plan: &mut Plan) -> Result<()> {
        if plan.snapshot.is_some() { Ok(()) } else { self.0.source.add_snapshot(plan).await }
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        if self.0.asked.mode == Mode::Deletes {
            return self.0.source.unplanned(planned).await;
        }
        let mut own = Vec::new();
        for split in planned {
            let Rows::Split(split) = split.spec.decode::<StagedSplit>()?.rows else { return Ok(None) };
            own.push(split);
        }
        self.0.source.unplanned(&Vec::from_iter(&own)).await
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.0.source.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        let inner = self.0.source.session(tokens).await?;
        Ok(if self.0.asked.mode == Mode::Deletes { inner } else { Box::new(Session { inner, split: None }) })
    }

    fn parts(&self, split: &Split) -> Result<Vec<Split>> {
        if self.0.asked.mode == Mode::Deletes {
            return self.0.source.parts(split);
        }
        let StagedSplit { into, rows: Rows::Split(own), .. } = split.spec.decode()? else {
            return Ok(vec![split.clone()]);
        };
        self.0.source.parts(&own)?.into_iter().map(|part| staged(part, into.clone())).collect()
    }
}

struct Session {
    inner: Box<dyn SourceSession>,
    /// The one that `inner` is reading.
    split: Option<Split>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        match split.spec.decode::<StagedSplit>()?.rows {
            Rows::Split(own) => self.inner.open(self.split.insert(own)).await,
            Rows::Query(sql) => self.inner.query(split.table, rows_of(&sql)).await,
        }
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.inner.query(table, query).await
    }
}

#[async_trait]
impl Sink for Refresh {
    async fn locate(&self) -> Result<Writes> {
        let writes = Writes { is_exclusive: true, ..self.0.sink.locate().await? };
        Ok(match self.0.asked.mode {
            Mode::Deletes => writes,
            _ => Writes { arrival: Arrival::Published, ..writes }.emptied(Timing::OnPublishing, &self.0.asked.place),
        })
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let shared = &*self.0;
        let (keys, mut target) = (&shared.written.keys, shared.sink.check(tables, moment).await?);
        if keys.tables.iter().any(|table| keys.may_be_altered(table, moment)) && shared.asked.mode != Mode::Deletes {
            return Ok(target);
        }
        let channels = shared.written.access.context.settings.channels;
        // An incremental run is planned from its watermark, so its deletes are stages of the target.
        let splits = match &shared.read {
            Some(read) if shared.asked.mode == Mode::Deletes && !tables.is_empty() => sizes(read).await?,
            _ => Vec::new(),
        };
        let tables: Vec<RefreshedTable> =
            shared.find(tables, &splits).await?.into_iter().map(|one| one.table).collect();
        let request = shared.request(&tables, &[], channels);
        if shared.asked.mode != Mode::Deletes {
            super::check(&request).await.map_err(|error| error.context(&shared.asked.place))?;
            return Ok(target);
        }
        let mut planned = super::plan(&request).await.map_err(|error| error.context("incremental.deletes"))?;
        // What precedes the copy is planned at the first moment, and what follows it at the last. So each stands alone.
        if planned.after.is_empty() {
            target.before.append(&mut planned.before);
        }
        target.after.splice(..0, planned.before.into_iter().chain(planned.after));
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        self.0.sink.session().await
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.0.sink.resolve(attempt, receipt).await
    }
}

/// A split for each of the reader's tables that says only how many rows it has.
async fn sizes(read: &ReadDatabase) -> Result<Vec<Split>> {
    let (mut session, mut splits) = (read.access.session(&[])?, Vec::new());
    for (table, input) in read.keys.inputs.iter().enumerate() {
        let Relation::Table(name) = &input.relation else { continue };
        let count = Probe::new(&mut session, input.connection).value(format!("SELECT count(*) FROM {name}")).await?;
        let estimated_rows = count.and_then(|count| count.parse().ok()).unwrap_or_default();
        splits.push(Split { table, label: String::new(), estimated_rows, spec: Spec::new(&())? });
    }
    Ok(splits)
}
