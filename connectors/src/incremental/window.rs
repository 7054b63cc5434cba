//! Chooses the rows that one run copies from one table, and the position that it leaves.
//!
//! An *edge* divides a table's rows: below it nothing can appear any more, while above it rows may yet commit.
//! A run moves the edge up. It copies the rows that the edge passes over, and lists those above the new edge, which
//! it copies too. The listed rows are remembered, so the next run can read them again and skip them.
//!
//! So a run need not wait for the lag to pass. It does so only when there would be too many rows to remember.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use drover_common::{Error, Result};

use super::dialect::Dialect;
use super::options::Options;
use super::probe::{Probe, texts};
use super::relation::Relation;
use super::sieve::{Identity, Tally};
use super::transactions;
use super::value::{DAY, Kind, SECOND, Value};
use super::watermark::{Position, Prints};
use crate::convert::{parse, type_name};
use crate::sql::filter_is_steady;

const DEFAULT_LAG: Duration = Duration::from_secs(60);
/// With more rows within the lag, a run waits for it to pass.
const USUAL_REMEMBERED: u64 = 4000;
/// More rows than this with one value are counted, not remembered. Both limits are for all tables of a job.
const MOST_REMEMBERED: u64 = 40_000;

pub const ALWAYS: &str = "1 = 1";
pub const NEVER: &str = "1 = 0";

/// The rows at `value` are below the edge if it is `closed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub value: Value,
    pub closed: bool,
}

impl Edge {
    fn open(value: Value) -> Self {
        Self { value, closed: false }
    }
}

/// The incremental column of one table.
pub struct Column<'a> {
    pub sql: &'a str,
    pub kind: Kind,
    pub dialect: Dialect,
}

impl Column<'_> {
    pub fn is(&self, operator: &str, value: Value) -> String {
        self.dialect.compare(self.sql, operator, self.kind, value)
    }

    /// No edge lies below all values.
    pub fn above(&self, edge: Option<Edge>) -> String {
        edge.map_or(format!("{} IS NOT NULL", self.sql), |edge| {
            self.is(if edge.closed { ">" } else { ">=" }, edge.value)
        })
    }

    pub fn below(&self, edge: Option<Edge>) -> String {
        edge.map_or(NEVER.to_owned(), |edge| self.is(if edge.closed { "<=" } else { "<" }, edge.value))
    }

    /// What is selected to learn a value. MySQL shows an instant on a clock that repeats an hour each autumn.
    fn measure(&self) -> String {
        if self.is_measured_in_seconds() { format!("UNIX_TIMESTAMP({})", self.sql) } else { self.sql.to_owned() }
    }

    /// `None` for what is no point in time, such as `infinity` or a zero date.
    fn measured(&self, text: &str) -> Option<Value> {
        if self.is_measured_in_seconds() {
            parse::decimal(text.as_bytes(), 38, 9).filter(|at| *at > 0)
        } else {
            self.kind.parse(text)
        }
    }

    fn is_measured_in_seconds(&self) -> bool {
        (self.dialect, self.kind) == (Dialect::MySql, Kind::Instant)
    }

    pub fn parse(&self, text: &str) -> Result<Value> {
        let expected = self.kind.example();
        self.kind
            .parse(text)
            .ok_or_else(|| Error::user(format!("{text:?} is no value for {}: it takes {expected}", self.sql)))
    }
}

pub struct Window<'a> {
    pub column: Column<'a>,
    pub primary_key: Vec<String>,
    pub identity: Identity,
    /// The table's first run, which also takes the rows without a value.
    pub is_first: bool,
    pub old_edge: Option<Edge>,
    pub new_edge: Option<Edge>,
    /// What earlier runs copied from above the old edge, and the highest value among it.
    pub seen: Prints,
    pub highest_seen: Option<Value>,
    /// What this run copies from above the new edge.
    pub wanted: Prints,
    pub position: Position,
    pub notes: Vec<String>,
}

pub struct Survey<'a, 'b> {
    pub probe: &'b mut Probe<'a>,
    pub relation: &'a Relation,
    pub options: &'a Options,
    pub dialect: Dialect,
    /// The target replaces rows by key, so a row that is copied again does no harm.
    pub target_merges: bool,
    /// How many tables share the watermark's room.
    pub tables: u64,
}

impl<'a> Survey<'a, '_> {
    pub async fn column(&mut self) -> Result<Column<'a>> {
        let Options { column: sql, key, place, .. } = self.options;
        let columns = [sql].into_iter().chain(key).map(String::as_str).collect::<Vec<_>>().join(", ");
        let schema = self.probe.scan(self.relation.select(&columns, NEVER), |_, _| Ok(())).await;
        let kind = Kind::of(schema.map_err(|error| error.context(place))?.field(0));
        let unfit = || Error::user(format!("{sql} is neither a timestamp, a date nor a whole number")).context(place);
        Ok(Column { sql, kind: kind.ok_or_else(unfit)?, dialect: self.dialect })
    }

    /// `start` counts only where there is no `old` position.
    pub async fn window(&mut self, old: Option<&Position>, start: Option<&str>) -> Result<Window<'a>> {
        let column = self.column().await?;
        let is_first = old.is_none() && start.is_none();
        let start = start.map(str::to_owned);
        let fresh = Position {
            column: column.sql.to_owned(),
            closed: start.is_some(),
            highest: start.clone(),
            settled: start,
            ..Position::default()
        };
        let old = old.unwrap_or(&fresh);
        if !old.column.eq_ignore_ascii_case(column.sql) {
            return Err(Error::user(format!(
                "the watermark is on {}, not {}; set or reset it",
                old.column, column.sql
            )));
        }
        let parse = |text: &Option<String>| text.as_deref().map(|text| column.parse(text)).transpose();
        let highest_seen = parse(&old.highest)?;
        let old_edge = parse(&old.settled)?.map(|value| Edge { value, closed: old.closed });
        let primary_key = self.primary_key().await?;
        let (identity, digest) = self.identity(&column, &primary_key, old).await?;
        let mut window = Window {
            column,
            primary_key,
            identity,
            is_first,
            old_edge,
            new_edge: old_edge,
            seen: old.seen.clone(),
            highest_seen,
            wanted: Prints::default(),
            position: Position { identity: digest, ..old.clone() },
            notes: Vec::new(),
        };
        self.check_closed_rows(&mut window).await?;
        self.move_edge(&mut window).await?;
        self.list(&mut window).await?;
        Ok(window)
    }

    async fn primary_key(&mut self) -> Result<Vec<String>> {
        let Some(sql) = self.relation.table.as_deref().and_then(|table| self.dialect.primary_key(table)) else {
            return Ok(Vec::new());
        };
        Ok(self.probe.column(sql).await?.iter().map(|name| self.dialect.quote(name)).collect())
    }

    /// A target that merges should get a row that changed but kept its value. Any other would then hold it twice.
    async fn identity(
        &mut self,
        column: &Column<'_>,
        primary_key: &[String],
        old: &Position,
    ) -> Result<(Identity, String)> {
        let key = if self.options.key.is_empty() { primary_key } else { &self.options.key };
        let extras: Vec<String> = [column.measure()].into_iter().chain(key.iter().cloned()).collect();
        let whole_row = key.is_empty() || self.target_merges;
        let mut made_from = extras.clone();
        if whole_row {
            let columns = &self.relation.keys.columns.value;
            if !self.target_merges && !filter_is_steady(columns) {
                return Err(Error::user(
                    "without a primary key, rows are told apart by their columns, and these may differ each time they \
                     are read; name the columns that identify a row in incremental.key",
                ));
            }
            let schema = self.probe.scan(self.relation.rows(&[], NEVER), |_, _| Ok(())).await?;
            made_from.push(columns.split_whitespace().collect());
            made_from.extend(
                schema.fields().iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type()))),
            );
        }
        let digest = hex::encode(&digest(&SHA256, made_from.join("\0").as_bytes()).as_ref()[..8]);
        if digest != old.identity && !old.seen.0.is_empty() && !self.target_merges {
            return Err(Error::user(format!(
                "the columns that tell rows apart have changed, so the latest rows would be copied again; to go on after \
                 them, run: drover watermark set {} '{}'",
                self.options.claim.name,
                old.highest.as_deref().unwrap_or_default()
            )));
        }
        Ok((Identity { extras, whole_row }, digest))
    }

    /// Rows that were too many to remember must not have become more.
    async fn check_closed_rows(&mut self, window: &mut Window<'_>) -> Result<()> {
        let (Some(edge), Some(copied)) = (window.old_edge, window.position.closed_rows) else { return Ok(()) };
        let rows = self.count(&window.column.is("=", edge.value)).await?;
        if rows > copied && self.target_merges {
            window.old_edge = Some(Edge::open(edge.value));
            window.new_edge = window.old_edge;
            window.position.closed_rows = None;
        } else if rows > copied {
            let value = window.column.kind.show(edge.value);
            return Err(Error::user(format!(
                "{rows} rows have the value {value}, of which {copied} were copied: too many to tell which are new. \
                 Copy the others with a job of their own, then run: drover watermark set {} '{value}'",
                self.options.claim.name
            )));
        }
        Ok(())
    }

    async fn move_edge(&mut self, window: &mut Window<'_>) -> Result<()> {
        let Window { column, old_edge, new_edge, position, .. } = window;
        let kind = column.kind;
        let now = self.clock(kind).await?;
        // A row that is dated ahead must not take the edge past rows that are still to come.
        let so_far = if kind == Kind::Number { ALWAYS.to_owned() } else { column.is("<=", kind.floor(now)) };
        let highest = self
            .relation
            .select(&format!("MAX({})", column.measure()), &format!("{} AND {so_far}", column.above(*old_edge)));
        let Some(top) = self.probe.value(highest).await? else { return Ok(()) };
        // MySQL's zero dates and PostgreSQL's -infinity lie below every edge.
        let Some(top) = (if kind == Kind::Number { Some(column.parse(&top)?) } else { column.measured(&top) }) else {
            return Ok(());
        };

        let sees_transactions = self.dialect == Dialect::Postgres && transactions::are_visible(self.probe).await?;
        if sees_transactions && Some(Edge::open(top)) > *old_edge {
            transactions::wait_out(self.probe, self.options.max_wait).await?;
        }
        let lag = self.options.lag.unwrap_or(if sees_transactions { Duration::ZERO } else { DEFAULT_LAG }).as_nanos()
            as Value;
        let settled = match kind {
            Kind::Number if lag > 0 => ripe_mark(column, position, top, now, lag)?,
            Kind::Number => Some(top),
            Kind::Date => Some(top.min(kind.floor(now - lag))),
            Kind::WallClock | Kind::Instant => Some(top - lag),
        };
        *new_edge = settled.map(Edge::open).max(*old_edge);
        if self.count(&column.above(*new_edge)).await? <= USUAL_REMEMBERED / self.tables {
            return Ok(());
        }

        let is_crowded = self.count(&column.is("=", top)).await? > MOST_REMEMBERED / self.tables;
        // A column may hold whole seconds, and gets rows of one value for as long.
        let quiet_at = if kind == Kind::Number { now + lag } else { top + lag + if is_crowded { SECOND } else { 0 } };
        if quiet_at > now {
            let pause = Duration::from_nanos((quiet_at - now) as u64);
            if pause > self.options.max_wait {
                return Err(Error::user(
                    "too many rows lie within incremental.lag; raise incremental.maxWait above it",
                ));
            }
            tracing::info!("waiting {pause:.0?} for late rows, since too many lie within incremental.lag");
            self.probe.pause(pause).await;
        }
        let closed = is_crowded && (kind != Kind::Date || top + DAY + lag <= now);
        if closed {
            position.closed_rows = Some(self.count(&column.is("=", top)).await?);
        }
        *new_edge = Some(Edge { value: top, closed });
        Ok(())
    }

    /// Lists the rows above the new edge, and completes the new position.
    async fn list(&mut self, window: &mut Window<'_>) -> Result<()> {
        let Window { column, identity, new_edge, position, .. } = window;
        let mut seen = Tally::new(&window.seen);
        let room = (MOST_REMEMBERED / self.tables).max(1) as usize;
        let mut highest = window.highest_seen.max(new_edge.filter(|edge| edge.closed).map(|edge| edge.value));
        let (mut listed, mut unseen, mut deferred) = (Vec::new(), Vec::new(), 0);
        let sql = self.relation.rows(&identity.extras, &column.above(*new_edge));
        let take = |schema: &_, batch: &arrow::array::RecordBatch| {
            let end = batch.num_columns();
            let values = texts(schema, batch, end - identity.extras.len())?;
            for (print, value) in identity.prints(schema, batch, end, 0..batch.num_rows())?.into_iter().zip(values) {
                if seen.take(print) {
                    listed.push(print);
                } else if unseen.len() < room {
                    unseen.push((print, value.and_then(|value| column.measured(&value))));
                } else {
                    deferred += 1;
                }
            }
            Ok(())
        };
        self.probe.scan(sql, take).await?;
        deferred += unseen.split_off(unseen.len().min(room.saturating_sub(listed.len()))).len();
        for (print, value) in unseen {
            window.wanted.0.push(print);
            listed.push(print);
            highest = highest.max(value);
        }
        if deferred > 0 {
            window.notes.push(format!(
                "{deferred} rows of {} are left for a later run, since their {} is not yet past",
                self.relation.name, column.sql
            ));
        }
        position.seen = Prints(listed);
        position.highest = highest.map(|value| column.kind.show(value));
        position.settled = new_edge.map(|edge| column.kind.show(edge.value));
        position.closed = new_edge.is_some_and(|edge| edge.closed);
        position.closed_rows = position.closed_rows.filter(|_| position.closed);
        Ok(())
    }

    async fn clock(&mut self, kind: Kind) -> Result<Value> {
        // Ids have no zone, so their marks are timed in UTC.
        let now = self
            .probe
            .value(self.dialect.clock(if kind == Kind::Number { Kind::Instant } else { kind }).to_owned())
            .await?;
        now.and_then(|now| Kind::WallClock.parse(&now)).ok_or_else(|| Error::system("the server's clock is unreadable"))
    }

    async fn count(&mut self, condition: &str) -> Result<u64> {
        let count = self.probe.value(self.relation.select("COUNT(*)", condition)).await?;
        count.and_then(|count| count.parse().ok()).ok_or_else(|| Error::internal("a count that is no number"))
    }
}

/// The id that was the highest a lag ago, if a run noted one. `top` is noted in its place.
fn ripe_mark(column: &Column, position: &mut Position, top: Value, now: Value, lag: Value) -> Result<Option<Value>> {
    if position.mark.as_ref().is_some_and(|(_, seconds)| Value::from(*seconds) * SECOND + lag > now) {
        return Ok(None);
    }
    let ripe = position.mark.replace((top.to_string(), (now / SECOND + 1) as i64));
    ripe.map(|(id, _)| column.parse(&id)).transpose()
}
