//! `clickhousereader`. Queries share no snapshot, so each split is read at its own point in time.

mod plan;
mod rows;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Params, Result};
use drover_connector_api::database::Url;
use drover_connector_api::sql::{
    Input, Login, Name, ReaderKeys, Relation, Resolution, Resolver, Syntax, TablePlanner, first_reachable,
};
use drover_connector_api::{Context, Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table};

pub use self::plan::SplitSpec;
use super::address::Address;
use super::link::Link;
use super::settings::Purpose;
use super::{SYNTAX, locate};

pub fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let login = Login::read(params);
    let keys = ReaderKeys::read(params, SYNTAX, login.clone(), |url| Address::parse(url, &login, &context.files));
    Ok(Box::new(ClickHouseSource(Arc::new(keys))))
}

pub fn source_for_features(keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
    let login = keys.login.clone();
    Ok(Box::new(ClickHouseSource(Arc::new(keys.parse(|url| Address::parse(url, &login, &context.files))?))))
}

struct ClickHouseSource(Arc<ReaderKeys<Address>>);

impl ClickHouseSource {
    fn new_session(&self) -> Session {
        Session { keys: self.0.clone(), links: HashMap::new() }
    }
}

struct Session {
    keys: Arc<ReaderKeys<Address>>,
    /// By their places among the connections.
    links: HashMap<usize, Link>,
}

impl Session {
    async fn link(&mut self, connection: usize) -> Result<&mut Link> {
        Ok(match self.links.entry(connection) {
            Entry::Occupied(link) => link.into_mut(),
            Entry::Vacant(room) => {
                let addresses = &self.keys.connections[connection];
                let link = first_reachable(&addresses.value, |address| Link::open(address, Purpose::Read)).await;
                room.insert(link.map_err(|error| error.context(&addresses.place))?)
            }
        })
    }
}

#[async_trait]
impl TablePlanner for Session {
    async fn add_splits(&mut self, place: usize, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<()> {
        let keys = self.keys.clone();
        plan::add_splits(&keys, place, self.link(keys.inputs[place].connection).await?, request, plan).await
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let SplitSpec { condition, adds_final } = split.spec.decode()?;
        let input = &self.keys.inputs[split.table];
        let sql = match &input.relation {
            Relation::Table(table) if adds_final => {
                self.keys.select_from(&self.keys.columns.value, &format!("{table} FINAL"), condition.as_deref())
            }
            _ => self.keys.select(input, condition.as_deref()),
        };
        self.query(split.table, sql.into()).await
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let connection = self.keys.inputs[table].connection;
        self.link(connection).await?.query(table, query).await
    }
}

#[async_trait]
impl Resolver for ClickHouseSource {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        locate::resolve(self.new_session().link(connection).await?, names).await
    }
}

#[async_trait]
impl Source for ClickHouseSource {
    async fn locate(&self) -> Result<Reads> {
        self.0.locate(self).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (mut session, mut tables) = (self.new_session(), Vec::new());
        for input @ Input { name, place, connection, .. } in &self.0.inputs {
            let link = session.link(*connection).await?;
            let columns = link.describe(&self.0.select(input, None)).await.map_err(|error| error.context(place))?;
            tables.push(Table { name: name.clone(), schema: rows::schema(&columns, &link.server.zone) });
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
