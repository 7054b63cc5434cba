//! `sqlserverreader`. Sessions cannot share a snapshot, so each split is read at its own point in time.

mod arrays;
mod describe;
mod plan;
mod rows;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Params, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{
    Input, Login, Name, ReaderKeys, Relation, Resolution, Resolver, SplitKey, Syntax, TablePlanner, first_reachable,
};
use drover_connector_api::{Context, Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table};

pub use self::plan::SplitSpec;
use self::rows::Rows;
pub use self::rows::{UNDESCRIBED, WITH_OFFSETS};
use super::address::Address;
use super::connection::Connection;
use super::{SYNTAX, concealment, locate};

type Keys = ReaderKeys<Address>;

const NO_ROWS: Option<&str> = Some("1 = 0");

pub fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    Ok(source_of(Keys::read(params, SYNTAX, Login::read(params), |url| Address::parse(url, &context.files))))
}

pub fn source_of(keys: Keys) -> Box<dyn Source> {
    Box::new(SqlServerSource(Arc::new(keys)))
}

struct SqlServerSource(Arc<Keys>);

impl SqlServerSource {
    fn new_session(&self) -> Session {
        Session { keys: self.0.clone(), open: None }
    }

    async fn check_input(&self, connection: &mut Connection, input: &Input) -> Result<Table> {
        let (keys, at_input) = (&self.0, |error: Error| error.context(&input.place));
        let sql = keys.select(input, NO_ROWS);
        // A query is run only if the server cannot describe it, since it may be slow or call a procedure.
        let described = match input.relation {
            Relation::Query(_) => describe::ask(connection, &sql).await.map_err(at_input)?,
            Relation::Table(_) => None,
        };
        let schema = match (described, &input.relation) {
            (Some(columns), _) => describe::schema(&columns),
            (None, Relation::Query(_)) => Rows::start(connection, &sql).await.map_err(at_input)?.layout().schema,
            (None, Relation::Table(_)) => connection.probe().schema(sql).await.map_err(at_input)?,
        };
        if let (Relation::Table(table), SplitKey::Column(key)) = (&input.relation, &keys.split_key.value) {
            let tried = connection.execute(&keys.select_from(key, table, NO_ROWS)).await;
            tried.map_err(|error| error.context(&keys.split_key.place))?;
        }
        Ok(Table { name: input.name.clone(), schema })
    }
}

#[async_trait]
impl Resolver for SqlServerSource {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        let mut session = self.new_session();
        let probe = Probe::new(session.connection(connection).await?, 0);
        locate::resolve(&self.0.connections[connection].value, probe, names).await
    }
}

#[async_trait]
impl Source for SqlServerSource {
    async fn locate(&self) -> Result<Reads> {
        self.0.locate(self).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (mut session, mut tables) = (self.new_session(), Vec::new());
        for inputs in self.0.inputs.chunk_by(|one, next| one.connection == next.connection) {
            let (place, mut queries) = (inputs[0].connection, Vec::new());
            for input in inputs {
                tables.push(self.check_input(session.connection(place).await?, input).await?);
                queries.push(self.0.select(input, None));
            }
            let probe = &mut session.connection(place).await?.probe();
            concealment::refuse(probe, &self.0.connections[place].value, &queries).await?;
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        self.0.plan(self.new_session(), request).await
    }

    async fn hold(&self, _: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(self.new_session()))
    }
}

struct Session {
    keys: Arc<Keys>,
    /// The connection that was used last, and its place among the job's.
    open: Option<(usize, Connection)>,
}

impl Session {
    async fn connection(&mut self, place: usize) -> Result<&mut Connection> {
        let connection = match self.open.take() {
            Some((open, connection)) if open == place && !connection.closer.is_closed => connection,
            _ => {
                let (addresses, login) = (&self.keys.connections[place], &self.keys.login);
                let opened = first_reachable(&addresses.value, |address| Connection::for_reading(address, login));
                opened.await.map_err(|error| error.context(&addresses.place))?
            }
        };
        Ok(&mut self.open.insert((place, connection)).1)
    }

    fn input(&self, table: usize) -> Result<&Input> {
        self.keys.inputs.get(table).ok_or_else(|| Error::internal("the plan is another job's"))
    }
}

#[async_trait]
impl TablePlanner for Session {
    async fn add_splits(&mut self, place: usize, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<()> {
        let keys = self.keys.clone();
        plan::add_splits(&keys, place, self.connection(keys.inputs[place].connection).await?, request, plan).await
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let SplitSpec { condition } = split.spec.decode()?;
        let sql = self.keys.select(self.input(split.table)?, condition.as_deref());
        self.query(split.table, sql.into()).await
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let place = self.input(table)?.connection;
        self.connection(place).await?.query(table, query).await
    }
}

#[async_trait]
impl SourceSession for Connection {
    async fn open<'a>(&'a mut self, _: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        Err(Error::internal("a split for a session that takes only queries"))
    }

    async fn query<'a>(&'a mut self, _: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        Ok(Box::new(Rows::start(self, &query.sql()).await?))
    }
}
