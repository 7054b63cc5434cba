//! Plans the comparisons of an ordinary job.

use std::collections::HashSet;
use std::ops::Range as Places;

use arrow::datatypes::{FieldRef, SchemaRef};
use drover_common::job::Verify;
use drover_common::work::{Comparison, Split};
use drover_common::{Error, Result};
use drover_connector_api::convert::source_type;
use drover_connector_api::database::{Access, Catalog, Checksum, Database, Habits, Probe, RenewingSession};
use drover_connector_api::folder::FileSet;
use drover_connector_api::migration::notes_on;
use drover_connector_api::schema::{Column, TableSchema};
use drover_connector_api::sql::{Relation, TargetTable, WriterKeys};
use drover_connector_api::{SourceSession, columns};

use super::cutting::{Cutting, KeyColumn};
use super::hashes::Clock;
use super::ranges::LEAST_ROWS;
use super::{Comparisons, Pairing, Range, Rows, SideQuery, Verifier, Written};
use crate::Route;
use crate::route::Checked;

/// For deciding which tables are small enough to share a task.
const GUESSED_ROW_BYTES: u64 = 100;

pub struct ComparisonPlanner<'a> {
    verifier: &'a Verifier,
    route: &'a Route,
    checked: &'a Checked,
    /// Those of each of the source's tables.
    splits: Vec<Vec<&'a Split>>,
    source: Probe<'a>,
    pub notes: Vec<String>,
    /// Columns that are in no comparison, as `table.column`.
    unseen: Vec<String>,
}

/// A database that the job writes.
struct Target<'a> {
    access: &'a Access,
    catalog: &'static dyn Catalog,
    keys: &'a WriterKeys<()>,
    session: RenewingSession,
    /// Of each connection, with the checksum that it shares with the source.
    servers: Vec<(Habits, Option<Checksum>)>,
}

impl<'a> ComparisonPlanner<'a> {
    pub fn new(
        verifier: &'a Verifier,
        route: &'a Route,
        checked: &'a Checked,
        all_splits: &'a [Split],
        session: &'a mut dyn SourceSession,
    ) -> Self {
        let mut splits = vec![Vec::new(); checked.tables.len()];
        all_splits.iter().for_each(|split| splits[split.table].push(split));
        let source = Probe { session, table: 0 };
        Self { verifier, route, checked, splits, source, notes: Vec::new(), unseen: Vec::new() }
    }

    pub async fn comparisons(&mut self) -> Result<Vec<Comparison>> {
        let (all, mut comparisons) = (0..self.checked.tables.len(), Comparisons::default());
        if let Written::Database(access, Some((writer, catalog))) = &self.verifier.target {
            let (keys, catalog) = (&writer.keys, *catalog);
            let mut target = Target { access, catalog, keys, session: access.session(&[])?, servers: Vec::new() };
            target.keys.check_pairing(all.len())?;
            let ours = match &self.verifier.source {
                Some((_, catalog)) => catalog.checksum(&mut self.source).await?.map(|checksum| checksum.name),
                None => None,
            };
            for table in 0..target.keys.connections.len() {
                let mut probe = Probe::new(&mut target.session, table);
                let checksum = catalog.checksum(&mut probe).await?.filter(|theirs| Some(theirs.name) == ours);
                target.servers.push((catalog.habits(&mut probe).await?, checksum));
            }
            let tables = &keys.tables;
            for (place, table) in tables.iter().enumerate() {
                // Only `drover check` plans before the tables are made.
                if keys.create_table && self.route.settings.verify != Verify::Only {
                    let mut probe = Probe::new(&mut target.session, table.connection);
                    if catalog.describe(&mut probe, &table.name).await?.columns.is_empty() {
                        continue;
                    }
                }
                let sources = if tables.len() == 1 { all.clone() } else { place..all.end.min(place + 1) };
                let pairing = self.pair_with_table(&mut target, table, sources).await;
                self.add(&pairing.map_err(|error| error.context(&table.place))?, &mut comparisons).await?;
            }
        } else {
            if !all.is_empty() {
                self.source_table(0).await?;
            }
            let files = Range {
                table: "the files".to_owned(),
                target: vec![Rows::Files(FileSet::default())],
                ..Range::default()
            };
            self.add(&self.pairing(files, all)?, &mut comparisons).await?;
        }
        self.notes.extend(notes_on("not compared, since the job does not copy them", &self.unseen));
        comparisons.finish()
    }

    async fn add(&mut self, pairing: &Pairing, comparisons: &mut Comparisons) -> Result<()> {
        let ranges = pairing.ranges(&mut self.source, self.checked.channels).await?;
        comparisons.add(ranges, pairing.estimated_rows.saturating_mul(GUESSED_ROW_BYTES));
        Ok(())
    }

    /// All rows of `sources`, as one range that is read in full.
    fn pairing(&self, mut whole: Range, sources: Places<usize>) -> Result<Pairing> {
        let splits = self.splits[sources.clone()].iter().flatten().copied();
        let estimated_rows = splits.clone().fold(0_u64, |rows, split| rows.saturating_add(split.estimated_rows));
        let source = match &self.verifier.source {
            Some(_) => Some(SideQuery {
                table: sources.start,
                sql: self.verifier.select(sources.start)?,
                sums: None,
                inputs: Some(sources),
            }),
            None => {
                whole.source = splits.cloned().map(Rows::Split).collect();
                None
            }
        };
        Ok(Pairing { whole, source, target: None, cutting: None, estimated_rows })
    }

    async fn pair_with_table(
        &mut self,
        target: &mut Target<'_>,
        table: &TargetTable,
        sources: Places<usize>,
    ) -> Result<Pairing> {
        let first = sources.clone().next().ok_or_else(|| Error::user("the source has nothing to compare"))?;
        let (database, (habits, checksum)) = (target.access.database, target.servers[table.connection]);
        let described =
            target.catalog.describe(&mut Probe::new(&mut target.session, table.connection), &table.name).await?;
        let all = &described.columns;
        let schema = self.route.transformers.schema(&self.checked.tables[first].schema)?;
        let (listed, by_name) = (target.keys.columns.value.as_deref(), self.verifier.reader_lists_no_columns);
        let (places, columns): (Vec<usize>, Vec<&Column>) =
            written_columns(database, (&table.name, all), listed, (&schema, by_name))?
                .into_iter()
                .enumerate()
                .filter(|(_, column)| !column.is_generated)
                .unzip();
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let left_out = all.iter().filter(|column| !column.is_generated && !names.contains(&column.name.as_str()));
        self.unseen.extend(left_out.map(|column| format!("{}.{}", table.name, column.name)));
        let sql = format!("SELECT {} FROM {}", database.quote_all(&names), database.table_sql(&table.name));
        let mut probe = Probe::new(&mut target.session, table.connection);
        let theirs = probe.schema(database.syntax().first_rows(&sql, 0)).await?;
        let ours: Vec<&FieldRef> = places.iter().map(|&place| &schema.fields()[place]).collect();

        let source_table = self.source_table(first).await?;
        let places_of = |key: &[String], names: &[&str]| {
            let places = key.iter().map(|part| names.iter().position(|name| name == part));
            places.collect::<Option<Vec<usize>>>().filter(|places| !places.is_empty())
        };
        let source_names: Vec<&str> = ours.iter().map(|field| field.name().as_str()).collect();
        let (target_key, source_key) = (places_of(&described.key, &names), places_of(&source_table.key, &source_names));
        let clocks = columns.iter().enumerate().filter_map(|(at, column)| Clock::of(at, &column.type_, habits));
        let whole = Range {
            table: table.name.clone(),
            places,
            key: target_key.or(source_key).unwrap_or_default(),
            clocks: clocks.collect(),
            empty_is_null: habits.empty_is_null,
            ..Range::default()
        };
        let queries_nest = !source_table.columns.is_empty() && self.queries_nest(sources.clone(), &schema);
        let mut pairing = self.pairing(whole, sources.clone())?;
        let sql = self.filtered(target, table, sql).await?;
        let mut selection = SideQuery { table: table.connection, sql, sums: None, inputs: None };

        if let Some(source) = pairing.source.as_mut().filter(|_| queries_nest) {
            let is_alike = ours.iter().zip(theirs.fields()).all(|(one, other)| source_type(one) == source_type(other));
            let checksum = checksum.filter(|_| is_alike && self.route.transformers.is_empty());
            let sums = |fields: &mut dyn Iterator<Item = &FieldRef>| {
                let columns = fields.map(|field| (field.name().as_str(), source_type(field).unwrap_or_default()));
                checksum.map(|checksum| (checksum.sums)(&columns.collect::<Vec<_>>()))
            };
            (selection.sums, source.sums) = (sums(&mut theirs.fields().iter()), sums(&mut ours.iter().copied()));
        }
        if let Some((read, _)) = &self.verifier.source
            && let Relation::Table(source_name) = &read.keys.inputs[first].relation
            && queries_nest
            && pairing.estimated_rows >= 2 * LEAST_ROWS
        {
            let (key, edited) = (pairing.whole.key.iter(), self.route.transformers.edited_columns());
            let key = key.take_while(|&&at| !edited.contains(&pairing.whole.places[at]));
            let (mut our_key, mut their_key): (Vec<_>, Vec<_>) = key
                .map(|&at| (KeyColumn::of(ours[at], &source_table), KeyColumn::of(theirs.field(at), &described)))
                .unzip();
            if sources.len() == 1 {
                KeyColumn::add_collations(&mut our_key, &read.access, &mut self.source, source_name).await?;
                let mut probe = Probe::new(&mut target.session, table.connection);
                KeyColumn::add_collations(&mut their_key, target.access, &mut probe, &table.name).await?;
            } else {
                // Only the first shard's definition is known.
                our_key.iter_mut().for_each(|column| column.is_nullable = true);
            }
            let indexed = KeyColumn::indexed(&our_key, &source_table).min(KeyColumn::indexed(&their_key, &described));
            pairing.cutting = Cutting::new((&read.access, &our_key), (target.access, &their_key), indexed);
        }
        pairing.target = Some(selection);
        Ok(pairing)
    }

    /// Empty unless the source is a table. Notes those that `*` passes over.
    async fn source_table(&mut self, source: usize) -> Result<TableSchema> {
        let Some((read, catalog)) = &self.verifier.source else { return Ok(TableSchema::default()) };
        let Relation::Table(table) = &read.keys.inputs[source].relation else { return Ok(TableSchema::default()) };
        self.source.table = source;
        let schema = catalog.describe(&mut self.source, table).await?;
        let hidden =
            schema.columns.iter().filter(|column| column.is_invisible && self.verifier.reader_lists_no_columns);
        self.unseen.extend(hidden.map(|column| format!("the source's {table}.{}", column.name)));
        Ok(schema)
    }

    /// Whether the source's queries can be part of others.
    fn queries_nest(&self, sources: Places<usize>, schema: &SchemaRef) -> bool {
        const LONGEST_NAME: usize = 64;
        let mut names = HashSet::new();
        let has_names = schema
            .fields()
            .iter()
            .map(|field| field.name().to_lowercase())
            .all(|name| name.len() <= LONGEST_NAME && names.insert(name));
        has_names && self.checked.tables[sources].windows(2).all(|pair| pair[0].schema == pair[1].schema)
    }

    /// A job that copies part of a table answers for the same part of the target.
    async fn filtered(&mut self, target: &mut Target<'_>, table: &TargetTable, sql: String) -> Result<String> {
        let Some(keys) = self.verifier.source.as_ref().map(|(source, _)| &source.keys) else { return Ok(sql) };
        let reads_tables = || keys.inputs.iter().all(|input| matches!(input.relation, Relation::Table(_)));
        let Some(filter) = keys.filter.as_ref().filter(|_| reads_tables()) else { return Ok(sql) };
        let filtered = format!("{sql} WHERE ({}\n)", filter.value);
        let no_rows = target.access.database.syntax().first_rows(&filtered, 0);
        let tried = Probe::new(&mut target.session, table.connection).rows(no_rows).await;
        let (sql, note) = match tried {
            Ok(_) => (filtered, "only its rows that pass the reader's where are verified"),
            Err(error) if error.is_retryable() => return Err(error),
            Err(_) => {
                target.session.close();
                (sql, "the reader's where does not apply to it, so all its rows are verified")
            }
        };
        self.notes.push(format!("{}: {note}", table.name));
        Ok(sql)
    }
}

/// The column of a table that takes each of the source's, though it may be generated. `names` are those that the
/// writer lists.
pub(crate) fn written_columns<'c>(
    database: &dyn Database,
    (table, all): (&str, &'c [Column]),
    names: Option<&[String]>,
    (source, reader_lists_no_columns): (&SchemaRef, bool),
) -> Result<Vec<&'c Column>> {
    if all.is_empty() {
        return Err(Error::user(format!("the target has no table {table}")));
    }
    let find = |written: &String| {
        let name = database.column_name(written);
        let found = all.iter().find(|column| database.is_same_column(&column.name, &name));
        found.ok_or_else(|| Error::user(format!("{written} is no column of {table}")))
    };
    let mut listed: Vec<&Column> = match names {
        Some(names) => names.iter().map(find).collect::<Result<_>>()?,
        None => all.iter().filter(|column| !column.is_invisible).collect(),
    };
    let (given, taken) = (source.fields().len(), listed.len());
    listed.retain(|column| given == taken || !column.is_generated);
    if listed.len() != given || listed.iter().all(|column| column.is_generated) {
        return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
    }
    let by_name = reader_lists_no_columns && names.is_none();
    let order = columns::order(by_name, source, &listed.iter().map(|column| &*column.name).collect::<Vec<_>>())?;
    Ok(order.into_iter().map(|at| listed[at]).collect())
}
