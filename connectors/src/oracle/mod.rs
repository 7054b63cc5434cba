//! `oraclereader` and `oraclewriter`, on Oracle's own Rust driver.
//!
//! A snapshot is a system change number (SCN). Oracle keeps old rows for as long as its undo lasts, whoever is
//! connected, so holding one takes no session.

mod abilities;
mod catalog;
mod connection;
mod decode;
mod lobs;
mod locate;
mod names;
mod new_table;
mod planner;
mod reader;
mod schema;
mod url;
mod write;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Zone;
use drover_connector_api::sql::{Input, Login, ReaderKeys, Relation, SplitKey, Syntax, first_reachable};
use drover_connector_api::{Context, Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table};

pub use self::abilities::ORACLE;
use self::connection::Connection;
use self::decode::Decoder;
use self::planner::{Planner, SplitSpec, current_scn};
use self::reader::SplitReader;
use self::url::Address;

type Keys = ReaderKeys<Address>;

const PROGRAM: &str = "drover";
/// A query may sort for long before its first row, and nothing tells that from a stalled connection.
const USUAL_SOCKET_TIMEOUT: Duration = Duration::from_secs(3600);

fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let mut keys = Keys::read(params, Syntax::Oracle, Login::read(params), |url| Address::parse(url, &context.files));
    if let Some(hint) = params.text("hint") {
        // DataX takes `table#hint` too, for that table alone.
        if hint.contains('#') {
            params.warn("hint", "ignored: only a hint for all tables is used");
        } else {
            keys.columns.value = format!("/*+ {hint} */ {}", keys.columns.value);
        }
    }
    Ok(Box::new(Oracle::new(keys, socket_timeout(params), context)?))
}

fn socket_timeout(params: &Params) -> Option<Duration> {
    params.number("socketTimeout").filter(|millis| *millis > 0).map(Duration::from_millis)
}

#[derive(Clone)]
struct Oracle {
    keys: Arc<Keys>,
    zone: Option<Zone>,
    socket_timeout: Duration,
}

impl Oracle {
    fn new(keys: Keys, socket_timeout: Option<Duration>, context: &Context) -> Result<Self> {
        let zone = context.settings.column.time_zone.as_deref().map(Zone::new).transpose()?;
        Ok(Self { keys: Arc::new(keys), zone, socket_timeout: socket_timeout.unwrap_or(USUAL_SOCKET_TIMEOUT) })
    }

    /// `index` is the place among the job's connections. The server shows `program` in its list of sessions.
    async fn connect(&self, index: usize, program: &str) -> Result<Connection> {
        let addresses = &self.keys.connections[index];
        let open =
            |address| Connection::open(address, &self.keys.login, program, self.zone.as_ref(), self.socket_timeout);
        first_reachable(&addresses.value, open).await.map_err(|error| error.context(&addresses.place))
    }

    fn session_at(&self, scns: Scns) -> Session {
        Session { source: self.clone(), scns, connections: HashMap::new() }
    }

    /// Takes the SCN of every connection.
    async fn session_now(&self) -> Result<Session> {
        let mut session = self.session_at(Scns::default());
        for index in 0..self.keys.connections.len() {
            let scn = current_scn(session.connection(index).await?).await?;
            session.scns.0.push(scn);
        }
        Ok(session)
    }
}

#[async_trait]
impl Source for Oracle {
    async fn locate(&self) -> Result<Reads> {
        self.keys.locate(self).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (keys, mut session) = (&self.keys, self.session_at(Scns::default()));
        let mut tables = Vec::new();
        for input in &keys.inputs {
            let connection = session.connection(input.connection).await?;
            let place = |error: Error| error.context(format!("{}: {}", input.place, input.name));
            let sql = keys.select(input, None);
            let columns = connection.describe(sql.clone()).await.map_err(place)?;
            let Decoder { schema, lobs, .. } = Decoder::new(&columns, &connection.zones).map_err(place)?;
            if !lobs.is_empty() {
                connection.describe(lobs::with_marks(sql, &columns, &lobs)).await.map_err(place)?;
            }
            if let (Relation::Table(table), SplitKey::Column(key)) = (&input.relation, &keys.split_key.value) {
                let described = connection.describe(keys.select_from(key, table, None)).await;
                described.map_err(|error| error.context(&keys.split_key.place))?;
            }
            tables.push(Table { name: input.name.clone(), schema });
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let mut session = self.session_now().await?;
        let mut plan = Plan { rows_stay_put: true, ..Plan::default() };
        let mut flashback = false;
        for (index, input) in self.keys.inputs.iter().enumerate() {
            let scn = session.scns.of(input);
            let planner =
                Planner { keys: &self.keys, connection: session.connection(input.connection).await?, index, input };
            let table = planner.plan(request, scn).await.map_err(|error| error.context(&input.name))?;
            plan.splits.extend(table.splits);
            plan.notes.push(table.note);
            plan.rows_stay_put &= table.rows_stay_put;
            flashback |= table.flashback;
        }
        // One query is consistent by itself.
        if flashback && plan.splits.len() > 1 {
            plan.snapshot = Some(Box::new(session.scns));
        }
        Ok(plan)
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        let scns = if tokens.is_empty() { self.session_now().await?.scns } else { Scns::parse(tokens) };
        Ok(scns.0.iter().any(Option::is_some).then(|| Box::new(scns) as Box<dyn Snapshot>))
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(self.session_at(Scns::parse(tokens))))
    }
}

/// One for each connection of the job, if its account can tell.
#[derive(Default)]
struct Scns(Vec<Option<u64>>);

impl Scns {
    fn parse(tokens: &[String]) -> Self {
        Self(tokens.iter().take(1).flat_map(|token| token.split(',')).map(|scn| scn.parse().ok()).collect())
    }

    fn of(&self, input: &Input) -> Option<u64> {
        *self.0.get(input.connection)?
    }
}

#[async_trait]
impl Snapshot for Scns {
    fn token(&self) -> String {
        self.0.iter().map(|scn| scn.map_or("-".to_owned(), |scn| scn.to_string())).collect::<Vec<_>>().join(",")
    }

    async fn lost(&self) {
        std::future::pending().await
    }
}

struct Session {
    source: Oracle,
    scns: Scns,
    connections: HashMap<usize, Connection>,
}

impl Session {
    async fn connection(&mut self, index: usize) -> Result<&Connection> {
        Ok(match self.connections.entry(index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.source.connect(index, PROGRAM).await?),
        })
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let keys = self.source.keys.clone();
        let input = keys.inputs.get(split.table).ok_or_else(|| Error::internal("a split of an unknown table"))?;
        let SplitSpec { condition, flashback } = split.spec.decode()?;
        let sql = match (&input.relation, self.scns.of(input).filter(|_| flashback)) {
            (Relation::Table(table), Some(scn)) => {
                keys.select_from(&keys.columns.value, &format!("{table} AS OF SCN {scn}"), condition.as_deref())
            }
            _ => keys.select(input, condition.as_deref()),
        };
        self.query(split.table, sql.into()).await
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let (connection, fetch_size) = (self.source.keys.inputs[table].connection, self.source.keys.fetch_size);
        Ok(Box::new(SplitReader::open(self.connection(connection).await?, query.sql(), fetch_size).await?))
    }
}
