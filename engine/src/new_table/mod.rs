//! A writer's `createTable`: makes a missing target table that holds every value of the source's columns.
//!
//! The writer checks the tables that exist. All that it would check of a new one is checked here, before any is made.

mod definition;
mod merging;
mod widening;

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use async_trait::async_trait;
use drover_common::job::Findings;
use drover_common::work::{Attempt, Outcome, Receipt, Stage, StageKind};
use drover_common::{Error, Job, Result};
use drover_connector_api::database::{Catalog, Probe, Script};
use drover_connector_api::migration::{NewTable, SchemaTarget};
use drover_connector_api::schema::decimals;
use drover_connector_api::{Connector, Connectors, Moment, Sink, SinkSession, Source, Table, Target, Writes, infer};

use self::definition::{SourceCatalog, define};
use self::merging::Merging;
use crate::end::{ReaderEnd, WriterEnd, WrittenDatabase, read_quietly};
use crate::transform::Transformers;

/// A sink whose first stage makes the missing tables.
struct Creating {
    sink: Box<dyn Sink>,
    source_catalog: Option<SourceCatalog>,
    /// A source without a catalog, whose values must show their types.
    files: Option<Box<dyn Source>>,
    target: Arc<WrittenDatabase>,
    catalog: &'static dyn Catalog,
    schema_target: &'static dyn SchemaTarget,
    merging: Merging,
    /// The places of the columns that transformers change.
    edited: Vec<usize>,
}

/// The job's sink, wrapped if its writer has `createTable`.
pub fn wrap(
    sink: Box<dyn Sink>,
    job: &Job,
    reader: &ReaderEnd,
    writer: &WriterEnd,
    connectors: Connectors,
) -> Result<Box<dyn Sink>> {
    if read_quietly(writer.plugin, |params| params.flag("createTable")) != Some(true) {
        return Ok(sink);
    }
    let (Some(target), Some(catalog), Some(schema_target)) =
        (writer.database.clone(), writer.connector.catalog, writer.connector.schema_target)
    else {
        let is_able = |other: &Connector| other.schema_target.is_some();
        return Err(connectors.lacking(writer.connector, "make tables", is_able).context("createTable"));
    };
    if let Some((table, place)) = target.keys.dropped_for_good() {
        return Err(Error::user(format!(
            "it drops {}, but createTable makes tables before preSql runs; empty the table with TRUNCATE instead",
            table.name
        ))
        .context(place));
    }
    let merging = read_quietly(writer.plugin, |params| Merging::read(params, target.access.database, schema_target));
    // The route reports the transformers' problems.
    let edited = Transformers::new(&job.transformers, &Findings::default(), reader.context).edited_columns();
    let source_catalog = SourceCatalog::of(reader);
    let files = reader.connector.reader.filter(|_| source_catalog.is_none());
    let files = files.map(|make| read_quietly(reader.plugin, |params| make(params, reader.context))).transpose()?;
    Ok(Box::new(Creating { sink, source_catalog, files, target, catalog, schema_target, merging, edited }))
}

impl Creating {
    /// The tables that the target lacks, each with its connection. `tables` are the source's, after the transformers.
    async fn missing(
        &self,
        probe: &mut Probe<'_>,
        tables: &[Table],
        notes: &mut Vec<String>,
    ) -> Result<Vec<(usize, NewTable)>> {
        let WrittenDatabase { access, keys } = &*self.target;
        let mut source = self.source_catalog.as_ref().map(SourceCatalog::session).transpose()?;
        let mut missing = Vec::new();
        for (place, (table, read)) in keys.tables.iter().zip(tables).enumerate() {
            probe.table = table.connection;
            if !self.catalog.describe(probe, &table.name).await?.columns.is_empty() {
                continue;
            }
            let mut known = match self.source_catalog.as_ref().zip(source.as_mut()) {
                Some((source_catalog, session)) => source_catalog.describe(session, place, read).await?,
                None => Default::default(),
            };
            let mut read = self.narrowed(tables, place).await?;
            // Shards, each with its own counter, may repeat each other's keys.
            if tables.len() != keys.tables.len() {
                known.key.clear();
                read = widening::widest(tables, &mut known, self.source_catalog.as_ref().zip(source.as_mut())).await?;
            }
            if keys.columns.value.is_none() {
                known = access.database.with_usual_names(known);
                let renamed =
                    |field: &FieldRef| field.as_ref().clone().with_name(access.database.usual_name(field.name()));
                read.schema = Arc::new(Schema::new(read.schema.fields().iter().map(renamed).collect::<Vec<_>>()));
            }
            let mut schema = define(&self.target, &self.merging, table, &read, &known, &self.edited)?;
            notes.extend(decimals::keep_all(&mut schema.columns, &read.schema, access.database, &table.name));
            missing.push((table.connection, NewTable { sql: access.database.table_sql(&table.name), schema }));
        }
        Ok(missing)
    }

    /// One of `tables`, with the types that its values show, if it comes from a file.
    async fn narrowed(&self, tables: &[Table], place: usize) -> Result<Table> {
        let Some(files) = &self.files else { return Ok(tables[place].clone()) };
        let (given, mut table) = (&tables[place].schema, infer::narrowed(&**files, tables).await?.swap_remove(place));
        let mut fields = table.schema.fields().to_vec();
        for &edited in &self.edited {
            fields[edited] = given.fields()[edited].clone();
        }
        let may_be_finer = |field: &Field| decimals::beyond_microseconds(field).is_some();
        table.schema = Arc::new(infer::with_time_decimals(&**files, &Schema::new(fields), may_be_finer).await?);
        Ok(table)
    }

    async fn stage(&self, tables: &[Table], notes: &mut Vec<String>) -> Result<Option<Stage>> {
        let mut session = self.target.access.session(&[])?;
        let mut probe = Probe::new(&mut session, 0);
        let (connections, missing): (Vec<usize>, Vec<NewTable>) =
            self.missing(&mut probe, tables, notes).await?.into_iter().unzip();
        let (mut scripts, mut rest) = (Vec::new(), &missing[..]);
        for group in connections.chunk_by(|one, next| one == next) {
            let (tables, later) = rest.split_at(group.len());
            (probe.table, rest) = (group[0], later);
            let statements = self.schema_target.create_statements(&mut probe, tables).await?;
            let script = |statements: &[String]| Script { connection: group[0], ..Script::new(statements.to_vec()) };
            scripts.extend(statements.chunks(Script::MOST_TABLES).map(script));
        }
        for script in &scripts {
            self.schema_target
                .rehearse(&self.target.access, script)
                .await
                .map_err(|error| error.context("createTable"))?;
        }
        Script::stage(StageKind::CreateTable, scripts)
    }
}

#[async_trait]
impl Sink for Creating {
    async fn locate(&self) -> Result<Writes> {
        self.sink.locate().await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let mut target = self.sink.check(tables, moment).await?;
        if moment == Moment::BeforePreparing {
            let stage = self.stage(tables, &mut target.notes).await?;
            target.before.splice(..0, stage);
        }
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        self.sink.session().await
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.sink.resolve(attempt, receipt).await
    }
}
