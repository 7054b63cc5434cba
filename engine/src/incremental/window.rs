//! Chooses the rows that one run copies from one table, and the position that it leaves.
//!
//! An *edge* divides a table's rows: below it nothing should appear any more, while above it rows may yet commit.
//! A run moves the edge up. It copies the rows that the edge passes over, and lists those above the new edge, which
//! it copies too. The listed rows are remembered, so the next run can read them again and skip them. All other rows
//! are counted, so the next run notices one that has appeared among them after all.
//!
//! So a run need not wait for the lag to pass. It does so only when there would be too many rows to remember.

use aws_lc_rs::digest::{SHA256, digest};
use drover_common::{Error, Result};
use drover_connector_api::convert::type_name;
use drover_connector_api::database::cursor::{Kind, Value};
use drover_connector_api::database::{CursorSql, Database, Probe};
use drover_connector_api::sql::name_parts;

use super::column::{ALWAYS, Column, Edge, NEVER, any};
use super::options::Options;
use super::relation::Relation;
use super::session::PausingSession;
use super::sieve::Identity;
use super::watermark::{Fingerprints, Nulls, Position, watermark_arguments};

/// With more rows within the lag, a run waits for it to pass.
const USUAL_REMEMBERED: u64 = 4000;
/// More rows than this with one value are counted, not remembered. Both limits are for all tables of a job.
const MOST_REMEMBERED: u64 = 40_000;

pub struct Window<'a> {
    pub column: Column<'a>,
    /// The first column of the key, if it holds numbers.
    pub key: Option<String>,
    pub identity: Identity,
    /// The table's first run, unless that has a start.
    pub is_first: bool,
    /// The job's filter has changed, and picks none of the rows that the last run remembered.
    pub has_other_rows: bool,
    /// The server's time when the run began.
    pub now: Value,
    pub old_edge: Option<Edge>,
    pub new_edge: Option<Edge>,
    /// As in the new position.
    pub far: Option<Value>,
    /// Conditions for the rows that are copied and counted.
    pub counted: Vec<String>,
    /// A row that has come since the count and fails this condition is left for the next run, which finds it by it.
    pub was_counted: Option<String>,
    /// Conditions for the rows that are remembered. Of those, this run copies the ones in `wanted`.
    pub listed: Vec<String>,
    pub wanted: Fingerprints,
    /// Conditions, never unknown, for the rows that earlier runs may have remembered. They are in `seen`.
    pub revisited: Vec<String>,
    pub seen: Fingerprints,
    pub highest_seen: Option<Value>,
    pub position: Position,
    pub notes: Vec<String>,
}

impl Window<'_> {
    /// The rows that are copied without being listed, unless they are in `seen`.
    pub fn copied(&self) -> String {
        format!("({} AND {})", any(&self.counted), self.was_counted.as_deref().unwrap_or(ALWAYS))
    }

    /// Where the rows in `seen` lie, until those without a value have been placed.
    pub fn remembered(&self) -> String {
        let mut places = self.revisited.clone();
        places.extend((self.position.nulls == Nulls::Remembered).then(|| self.column.is_null()));
        any(&places)
    }

    /// The rows above an edge that are not far ahead.
    pub fn near(&self, edge: Option<Edge>) -> String {
        let above = self.column.above(edge);
        self.far.map_or(above.clone(), |far| format!("{above} AND {}", self.column.is("<", far)))
    }

    /// The rows above an edge that are not dated ahead.
    pub fn so_far(&self, edge: Option<Edge>) -> String {
        match self.column.kind {
            Kind::Number => self.column.above(edge),
            kind => format!("{} AND {}", self.column.above(edge), self.column.is("<=", kind.floor(self.now))),
        }
    }

    pub fn is_ahead(&self, value: Value) -> bool {
        self.column.kind != Kind::Number && value > self.now
    }
}

pub struct WindowPlanner<'a, 'b> {
    pub probe: Probe<'b, PausingSession<'a>>,
    /// The watermark's, which may differ from the one that the job derives.
    pub name: &'a str,
    pub relation: &'a Relation,
    pub options: &'a Options,
    pub database: &'static dyn Database,
    pub cursors: &'static dyn CursorSql,
    /// The target replaces rows by key, so a row that is copied again does no harm.
    pub target_merges: bool,
    /// How many tables share the watermark's room.
    pub tables: u64,
}

impl<'a> WindowPlanner<'a, '_> {
    pub async fn column(&mut self) -> Result<Column<'a>> {
        let Options { column: sql, key, place, .. } = self.options;
        let columns = [sql].into_iter().chain(key).map(String::as_str).collect::<Vec<_>>().join(", ");
        let kind = self.kind_of(&columns).await.map_err(|error| error.context(place))?;
        let unfit = || Error::user(format!("{sql} is neither a timestamp, a date nor a whole number")).context(place);
        Ok(Column { sql, kind: kind.ok_or_else(unfit)?, cursors: self.cursors })
    }

    /// `start` counts only where there is no `old` position.
    pub async fn window(&mut self, old: Option<&Position>, start: Option<&str>) -> Result<Window<'a>> {
        let column = self.column().await?;
        let fresh = Position {
            column: column.sql.to_owned(),
            closed: start.is_some(),
            highest: start.map(str::to_owned),
            settled: start.map(str::to_owned),
            ..Position::default()
        };
        let has_start = old.is_none() && start.is_some();
        let is_first = old.is_none() && start.is_none();
        let old = old.unwrap_or(&fresh);
        if !old.column.eq_ignore_ascii_case(column.sql) {
            return Err(Error::user(format!(
                "the watermark is on {}, not {}; set or reset it",
                old.column, column.sql
            )));
        }
        let parse = |text: &Option<String>| text.as_deref().map(|text| column.parse(text)).transpose();
        let old_edge = parse(&old.settled)?.map(|value| Edge { value, closed: old.closed });
        let key = self.key().await?;
        let (identity, digest) = self.identity(&column, &key).await?;
        let mut window = Window {
            column,
            key: self.numeric(key.first()).await?,
            identity,
            is_first,
            has_other_rows: false,
            now: self.clock(column.kind).await?,
            old_edge,
            new_edge: old_edge,
            far: parse(&old.far)?,
            counted: Vec::new(),
            was_counted: None,
            listed: Vec::new(),
            wanted: Fingerprints::default(),
            revisited: Vec::new(),
            seen: old.seen.clone(),
            highest_seen: parse(&old.highest)?,
            position: Position { identity: digest, selection: self.relation.selection.clone(), ..old.clone() },
            notes: Vec::new(),
        };
        if !old.seen.0.is_empty() {
            let up_to_highest = window.highest_seen.map_or(ALWAYS.to_owned(), |highest| column.is("<=", highest));
            window.revisited.push(format!(
                "{} IS NOT NULL AND {} AND {up_to_highest}",
                column.sql,
                window.near(old_edge)
            ));
            if window.position.identity != old.identity && !self.target_merges {
                self.renew_fingerprints(&mut window).await?;
            }
        }
        self.compare_filters(&mut window, old).await?;
        self.check_witnesses(&mut window).await?;
        self.check_closed_rows(&mut window).await?;
        self.set_far_rows_apart(&mut window).await?;
        self.move_edge(&mut window).await?;
        window.counted.push(format!("{} AND {}", column.above(window.old_edge), column.below(window.new_edge)));
        window.listed.push(window.near(window.new_edge));
        let nulls = self.take_census(&mut window, old, start).await?;
        self.place_nulls(&mut window, nulls, has_start).await?;
        self.list(&mut window).await?;
        Ok(window)
    }

    /// How many rows within the lag, or without a value, are remembered.
    pub fn usual_room(&self) -> u64 {
        USUAL_REMEMBERED / self.tables
    }

    pub fn most_room(&self) -> u64 {
        MOST_REMEMBERED / self.tables
    }

    /// Whether a row that has changed would be taken for a new one, and be doubled.
    pub fn mistakes_changes(&self, window: &Window) -> bool {
        window.identity.whole_row && !self.target_merges
    }

    /// Advice for a job whose remembered rows are of no use any more.
    pub fn how_to_go_on(&self, window: &Window) -> String {
        let (name, kind) = (watermark_arguments(self.name, Some(&window.position)), window.column.kind);
        match window.highest_seen.filter(|highest| !window.is_ahead(*highest)) {
            Some(highest) => format!("to go on after them, run: drover watermark set {name} '{}'", kind.show(highest)),
            None => format!(
                "to go on, remove the rows that are dated ahead from the target, and run: drover watermark set {name} \
                 VALUE, with the highest value that is left there"
            ),
        }
    }

    async fn key(&mut self) -> Result<Vec<String>> {
        let table = self.relation.table.as_deref().filter(|_| self.options.key.is_empty());
        let Some(table) = table.filter(|table| name_parts(table).is_some()) else {
            return Ok(self.options.key.clone());
        };
        let names = self.cursors.primary_key(&mut Probe::new(self.probe.session, self.probe.table), table).await?;
        Ok(names.iter().map(|name| self.database.quote(name)).collect())
    }

    async fn numeric(&mut self, column: Option<&String>) -> Result<Option<String>> {
        let Some(column) = column else { return Ok(None) };
        Ok((self.kind_of(column).await? == Some(Kind::Number)).then(|| column.clone()))
    }

    /// Of the first of `columns`.
    async fn kind_of(&mut self, columns: &str) -> Result<Option<Kind>> {
        Ok(Kind::of(self.probe.schema(self.relation.select(columns, NEVER)).await?.field(0)))
    }

    /// A target that merges should get a row that changed but kept its value. Any other would then hold it twice.
    async fn identity(&mut self, column: &Column<'_>, key: &[String]) -> Result<(Identity, String)> {
        let extras: Vec<String> = [column.measure()].into_iter().chain(key.iter().cloned()).collect();
        let whole_row = key.is_empty() || self.target_merges;
        let mut made_from = extras.clone();
        if whole_row {
            let columns = &self.relation.keys.columns.value;
            if !self.target_merges && self.relation.keys.syntax.why_unsteady(columns).is_some() {
                return Err(Error::user(
                    "without a primary key, rows are told apart by their columns, and these may differ each time they \
                     are read; name the columns that identify a row in incremental.key",
                ));
            }
            made_from.extend(self.shape().await?);
        }
        let digest = hex::encode(&digest(&SHA256, made_from.join("\0").as_bytes()).as_ref()[..8]);
        Ok((Identity { extras, whole_row }, digest))
    }

    /// The job's columns as it writes them, and then each one's name and type.
    pub async fn shape(&mut self) -> Result<Vec<String>> {
        let schema = self.probe.schema(self.relation.rows(&[], NEVER)).await?;
        let fields = schema.fields().iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
        let columns: String = self.relation.keys.written_columns.split_whitespace().collect();
        Ok([columns].into_iter().chain(fields).collect())
    }

    async fn clock(&mut self, kind: Kind) -> Result<Value> {
        // Ids have no zone, so their marks are timed in UTC.
        let now = self
            .probe
            .value(self.cursors.clock(if kind == Kind::Number { Kind::Instant } else { kind }).to_owned())
            .await?;
        now.and_then(|now| Kind::WallClock.parse(&now)).ok_or_else(|| Error::system("the server's clock is unreadable"))
    }
}

pub fn number(count: &Option<String>) -> Result<u64> {
    count.as_deref().and_then(|count| count.parse().ok()).ok_or_else(|| Error::internal("a count that is no number"))
}
