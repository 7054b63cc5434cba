//! Decides what is staged for each table, and cuts those that are compared into ranges.

use std::collections::HashSet;

use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Catalog, Probe, RenewingSession};
use drover_connector_api::schema::{Column, TableSchema};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::staging::{Contents, StagedTable};

use super::comparing::Comparing;
use super::sink::{KeyRange, RefreshStep};
use super::stages::{PreparedTable, around_splits};
use super::{Load, MirroredRange, Mode, Planned, RefreshedTable, Request, SourceQuery, staging_of};
use crate::verify::cutting::{Cutting, KeyColumn, Slice};
use crate::verify::hashes::Clock;
use crate::verify::ranges::{LEAST_ROWS, MOST_RANGES, ROWS_PER_RANGE, select_from};

/// Where each range costs a scan of the table, there are as few as a worker's memory allows.
const ROWS_PER_SCAN: u64 = 1_500_000;
/// A larger table that cannot be cut is staged whole, which the source's own splits do side by side.
const MOST_UNCUT_ROWS: u64 = 500_000;
/// Of the queries of one table's ranges.
const MOST_SQL_BYTES: u64 = 16 << 20;

/// Fails as [`plan`] would, for the tables that exist.
pub async fn check(request: &Request<'_>) -> Result<()> {
    let mut planner = Planner::new(request)?;
    let mut found = Vec::new();
    for table in request.tables {
        let described = planner.describe(table).await?;
        if !described.columns.is_empty() {
            found.push((table.connection, planner.staged(table, &described)?));
        }
    }
    planner.prepare(found).await.map(drop)
}

/// Changes nothing. The tables must exist.
pub async fn plan(request: &Request<'_>) -> Result<Planned> {
    let mut planner = Planner::new(request)?;
    let (mut staged, mut compared, mut planned) = (Vec::new(), Vec::new(), Planned::default());
    for table in request.tables {
        let described = planner.describe(table).await?;
        let mut one = planner.staged(table, &described)?;
        let slices = planner.slices(table, &described, &one).await.map_err(|error| error.context(&table.name))?;
        if table.mode == Mode::Mirror && slices.is_some() {
            one.contents = Contents::Differences;
        }
        staged.push((table.connection, one));
        compared.push((described, slices));
    }
    let mut prepared = planner.prepare(staged).await?;
    for ((table, one), (described, slices)) in request.tables.iter().zip(&mut prepared).zip(compared) {
        planned.loads.push(planner.load(table, one, &described, slices).await?);
        if let Some(why) = &one.setup.obstacle {
            planned.notes.push(format!("{} is overwritten row by row and not swapped, since {why}", table.name));
        }
    }
    // A new row may need a unique value of a deleted one. But a row that others refer to can go only after they change.
    let (early, late): (Vec<&PreparedTable>, Vec<&PreparedTable>) =
        prepared.iter().partition(|one| one.table.contents == Contents::Keys && !one.setup.is_referenced);
    let (before_early, after_early) = around_splits(&early)?;
    let (before_late, after_late) = around_splits(&late)?;
    planned.before = [before_early, after_early, before_late].concat();
    planned.after = after_late;
    Ok(planned)
}

struct Planner<'a> {
    request: &'a Request<'a>,
    catalog: &'static dyn Catalog,
    source: Option<(&'a Access, RenewingSession)>,
    target: RenewingSession,
    takes_differences: bool,
    run: String,
}

impl<'a> Planner<'a> {
    fn new(request: &'a Request<'a>) -> Result<Self> {
        let mut run = [0; 4];
        aws_lc_rs::rand::fill(&mut run).map_err(|_| Error::system("the system gives no random numbers"))?;
        let with_session = |access: &'a Access| access.session(request.tokens).map(|session| (access, session));
        Ok(Self {
            request,
            takes_differences: staging_of(&*request.target.sink()?)?.takes_differences(),
            catalog: request.target.connector.catalog.ok_or_else(|| Error::internal("staging without a catalog"))?,
            source: request.source.map(with_session).transpose()?,
            target: request.target.session(&[])?,
            run: hex::encode(run),
        })
    }

    async fn describe(&mut self, table: &RefreshedTable) -> Result<TableSchema> {
        self.catalog.describe(&mut Probe::new(&mut self.target, table.connection), &table.name).await
    }

    fn column<'c>(&self, described: &'c TableSchema, name: &str) -> Option<&'c Column> {
        described.columns.iter().find(|column| self.request.target.database.is_same_column(&column.name, name))
    }

    /// The place among the source's columns of the one that the target's column takes.
    fn place(&self, table: &RefreshedTable, name: &str) -> Option<usize> {
        table.columns.iter().position(|given| self.request.target.database.is_same_column(given, name))
    }

    fn staged(&self, table: &RefreshedTable, described: &TableSchema) -> Result<StagedTable> {
        if described.columns.is_empty() {
            return Err(Error::user(format!("the target has no table {}", table.name)));
        }
        // A column that is missing is yet to be added.
        let spelled = |name: &String| self.column(described, name).map_or(name, |column| &column.name).clone();
        let is_generated = |name: &String| self.column(described, name).is_some_and(|column| column.is_generated);
        let (generated, columns): (Vec<String>, Vec<String>) =
            table.columns.iter().map(spelled).partition(is_generated);
        let mut staged = StagedTable {
            name: table.name.clone(),
            run: self.run.clone(),
            columns,
            generated,
            key: table.key.iter().map(spelled).collect(),
            may_replace: table.mode == Mode::Overwrite,
            allow_shrink: table.allow_shrink,
            estimated_rows: table.estimated_rows,
            ..StagedTable::default()
        };
        if staged.may_replace {
            let stored = described.columns.iter().filter(|column| !column.is_generated).map(|column| &column.name);
            staged.unwritten = stored.filter(|name| !staged.columns.contains(name)).cloned().collect();
        }
        if staged.key.is_empty() && !staged.may_replace && staged.writes(&described.key) {
            staged.key.clone_from(&described.key);
        }
        if table.mode == Mode::Deletes {
            if !self.has_plain_key(table, described, &staged) {
                return Err(Error::user(format!(
                    "deletes cannot be found for {}: that takes one source table or query, and a primary key of the \
                     target whose columns are NOT NULL and are copied unchanged",
                    table.name
                )));
            }
            (staged.contents, staged.columns, staged.generated) = (Contents::Keys, staged.key.clone(), Vec::new());
        }
        Ok(staged)
    }

    /// Whether the source can be asked for the very values that the target's key has.
    fn has_plain_key(&self, table: &RefreshedTable, described: &TableSchema, staged: &StagedTable) -> bool {
        let Some(query) = table.source.as_ref().filter(|_| self.source.is_some()) else { return false };
        let is_plain = |name: &String| {
            self.column(described, name).is_some_and(|column| !column.is_nullable)
                && self.place(table, name).is_some_and(|place| !query.edited.contains(&place))
        };
        !staged.key.is_empty() && staged.key.iter().all(is_plain)
    }

    /// `None` if all rows are to be staged.
    async fn slices(
        &mut self,
        table: &RefreshedTable,
        described: &TableSchema,
        staged: &StagedTable,
    ) -> Result<Option<Vec<Slice>>> {
        let is_compared = table.mode == Mode::Deletes || table.mode == Mode::Mirror && self.takes_differences;
        let Some(query) = table.source.as_ref().filter(|_| is_compared && self.has_plain_key(table, described, staged))
        else {
            return Ok(None);
        };
        // Without a snapshot, each range would be of another moment.
        let may_cut = table.mode == Mode::Deletes || !self.request.tokens.is_empty();
        let rows = table.estimated_rows;
        let cutting = if may_cut && rows >= 2 * LEAST_ROWS {
            self.cutting(table, query, described, &staged.key).await?
        } else {
            None
        };
        let (Some(cutting), Some((_, source))) = (cutting, &mut self.source) else {
            return Ok(
                (table.mode == Mode::Deletes || rows <= MOST_UNCUT_ROWS).then(|| vec![Slice::whole(&table.name)])
            );
        };
        let channels = u64::from(self.request.channels.max(1));
        let for_size = rows.div_ceil(if cutting.is_indexed() { ROWS_PER_RANGE } else { ROWS_PER_SCAN });
        let sql_bytes = (query.sql.len() + 3 * table.columns.iter().map(String::len).sum::<usize>()) as u64;
        let count = for_size
            .next_multiple_of(channels)
            .min(rows / LEAST_ROWS)
            .min(MOST_RANGES)
            .min(MOST_SQL_BYTES / sql_bytes.max(1));
        cutting.slices(&mut Probe::new(source, query.connection), &table.name, &query.sql, rows, count).await.map(Some)
    }

    async fn cutting(
        &mut self,
        table: &RefreshedTable,
        query: &SourceQuery,
        described: &TableSchema,
        key: &[String],
    ) -> Result<Option<Cutting>> {
        let (places, target): (Vec<usize>, _) =
            (key.iter().filter_map(|name| self.place(table, name)).collect(), self.request.target);
        let Some((source, session)) = &mut self.source else { return Ok(None) };
        let Some(catalog) = source.connector.catalog_for_comparing() else { return Ok(None) };
        let ours = &mut Probe::new(session, query.connection);
        let theirs = &mut Probe::new(&mut self.target, table.connection);
        let source_table = catalog.describe(ours, &query.table).await?;
        if source_table.columns.is_empty() {
            return Ok(None);
        }
        let no_rows = source.database.syntax().first_rows(&select_from("drover.*", &query.sql, None), 0);
        let fields = ours.schema(no_rows).await?;
        let mut our_key: Vec<_> =
            places.iter().map(|&place| KeyColumn::of(fields.field(place), &source_table)).collect();
        let (list, from) = (target.database.quote_all(key), target.database.table_sql(&table.name));
        let no_rows = target.database.syntax().first_rows(&format!("SELECT {list} FROM {from}"), 0);
        let fields = theirs.schema(no_rows).await?;
        let mut their_key: Vec<_> = fields.fields().iter().map(|field| KeyColumn::of(field, described)).collect();
        KeyColumn::add_collations(&mut our_key, source, ours, &query.table).await?;
        KeyColumn::add_collations(&mut their_key, target, theirs, &table.name).await?;
        Ok(Cutting::new((source, &our_key), (target, &their_key), KeyColumn::indexed(&our_key, &source_table)))
    }

    async fn prepare(&mut self, tables: Vec<(usize, StagedTable)>) -> Result<Vec<PreparedTable>> {
        self.target.close();
        let (sink, mut prepared) = (self.request.target.sink()?, Vec::new());
        for on_server in tables.chunk_by(|one, next| one.0 == next.0) {
            let (connection, mut tables): (_, Vec<_>) =
                (on_server[0].0, on_server.iter().map(|(_, table)| table.clone()).collect());
            let setups = staging_of(&*sink)?.prepare(connection, &mut tables).await?;
            let mut seen = HashSet::new();
            if let Some(table) = tables.iter().find(|table| !seen.insert(&table.target)) {
                return Err(Error::user(format!("{} is named twice, and the second would undo the first", table.name)));
            }
            let with_setup = |(table, setup)| PreparedTable { connection, table, setup, comparisons: Vec::new() };
            prepared.extend(tables.into_iter().zip(setups).map(with_setup));
        }
        Ok(prepared)
    }

    async fn load(
        &mut self,
        table: &RefreshedTable,
        prepared: &mut PreparedTable,
        described: &TableSchema,
        slices: Option<Vec<Slice>>,
    ) -> Result<Load> {
        let (staged, database) = (&prepared.table, self.request.target.database);
        let named = |table: &str, columns: &[String]| NamedTarget {
            table: table.to_owned(),
            columns: columns.iter().map(|name| database.quote(name)).collect(),
        };
        let Some((slices, query)) = slices.zip(table.source.as_ref()) else {
            return Ok(Load::Whole(named(&staged.rows, &table.columns)));
        };
        let habits = self.catalog.habits(&mut Probe::new(&mut self.target, table.connection)).await?;
        let clock = |(at, name): (usize, &String)| Clock::of(at, &self.column(described, name)?.type_, habits);
        let places: Vec<usize> = staged.columns.iter().filter_map(|name| self.place(table, name)).collect();
        let whole = Comparing {
            connection: table.connection,
            sql: format!("SELECT {} FROM {}", database.quote_all(&staged.columns), staged.target),
            places: if table.mode == Mode::Deletes { (0..places.len()).collect() } else { places.clone() },
            key: staged.key.iter().filter_map(|part| staged.columns.iter().position(|name| name == part)).collect(),
            clocks: staged.columns.iter().enumerate().filter_map(clock).collect(),
            stale: named(&staged.stale, &staged.key),
        };
        let (list, into) = match (table.mode, self.request.source) {
            (Mode::Deletes, Some(source)) => (
                source.database.quote_all(places.iter().map(|&place| &query.columns[place])),
                named(&staged.rows, &staged.key),
            ),
            _ => ("*".to_owned(), named(&staged.rows, &table.columns)),
        };
        let estimated_rows = table.estimated_rows / slices.len() as u64;
        let range = |Slice { label, conditions: [ours, theirs] }| MirroredRange {
            label,
            estimated_rows,
            sql: select_from(&list, &query.sql, ours.as_deref()),
            into: into.clone(),
            mirror: Comparing { sql: select_from("*", &whole.sql, theirs.as_deref()), ..whole.clone() },
        };
        let ranges = slices.into_iter().map(range);
        if table.mode == Mode::Mirror {
            return Ok(Load::Ranges(ranges.collect()));
        }
        let step = |MirroredRange { label, sql, into, mirror, .. }| {
            let range = KeyRange { connection: query.connection, sql, into, comparing: mirror };
            RefreshStep::CompareKeys(Box::new(range)).step(format!("the keys of {label}"))
        };
        prepared.comparisons = ranges.map(step).collect::<Result<_>>()?;
        Ok(Load::Nothing)
    }
}
