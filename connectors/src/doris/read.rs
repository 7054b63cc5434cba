//! `dorisreader` and `starrocksreader`. Sessions share no snapshot, so a table is read by one query.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Spec, Split};
use drover_common::{Error, Params, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{
    Input, Login, Name, ReaderKeys, Relation, Resolution, Resolver, SplitKey, Syntax, first_reachable, tables_read,
};
use drover_connector_api::{Context, Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table};

use super::address::Address;
use super::rows::Rows;
use super::{System, locate};
use crate::mysql::wire::Client;

/// A query gives NULL for each value of these types.
const SHOWN_AS_NULL: [&str; 4] = ["bitmap", "hll", "percentile", "quantile_state"];

struct QuerySource(Arc<ReaderKeys<Address>>);

pub fn source(system: System, params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let parse = |url: &str| Address::parse(system, url, &context.files);
    let keys = ReaderKeys::read(params, Syntax::Mysql, Login::read(params), parse);
    if keys.split_key.value != SplitKey::Unset {
        params.warn("splitPk", "ignored: a table is read by one query, at one point in time");
    }
    Ok(source_of(keys))
}

pub fn source_of(keys: ReaderKeys<Address>) -> Box<dyn Source> {
    Box::new(QuerySource(Arc::new(keys)))
}

async fn connect(keys: &ReaderKeys<Address>, connection: usize) -> Result<Client> {
    let addresses = &keys.connections[connection];
    let reached = first_reachable(&addresses.value, |address| address.connect(&keys.login)).await;
    reached.map_err(|error| error.context(&addresses.place))
}

impl QuerySource {
    fn new_session(&self) -> Session {
        Session { keys: self.0.clone(), kept: self.0.connections.iter().map(|_| None).collect() }
    }

    fn address(&self, connection: usize) -> Result<&Address> {
        self.0.connections[connection].value.first().ok_or_else(|| Error::internal("a connection has no URL"))
    }

    async fn describe(&self, probe: &mut Probe<'_>, input: &Input) -> Result<Table> {
        let schema = probe.schema(format!("SELECT * FROM ({}\n) drover LIMIT 0", self.0.select(input, None))).await?;
        let tables: Vec<String> = match &input.relation {
            Relation::Table(table) => vec![table.clone()],
            Relation::Query(sql) => {
                tables_read(&Syntax::Mysql.tokens(sql)).into_iter().map(|table| table.name).collect()
            }
        };
        for table in &tables {
            let columns = self.address(input.connection)?.system.definition(probe, table).await?.columns;
            let mut unreadable = columns.iter().filter(|column| SHOWN_AS_NULL.contains(&column.declared.as_str()));
            if let Some(column) = unreadable.find(|column| schema.index_of(&column.name).is_ok()) {
                return Err(Error::user(format!(
                    "{} has the type {}, which a query shows as NULL; leave it out or list it in exclude, or convert \
                     it under another name",
                    column.name, column.declared
                )));
            }
        }
        Ok(Table { name: input.name.clone(), schema })
    }
}

#[async_trait]
impl Resolver for QuerySource {
    fn syntax(&self) -> Syntax {
        Syntax::Mysql
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        locate::resolve(self.address(connection)?, connect(&self.0, connection).await?, names).await
    }
}

#[async_trait]
impl Source for QuerySource {
    async fn locate(&self) -> Result<Reads> {
        self.0.locate(self).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (mut session, mut tables) = (self.new_session(), Vec::new());
        for (place, input) in self.0.inputs.iter().enumerate() {
            let table = self.describe(&mut Probe::new(&mut session, place), input).await;
            tables.push(table.map_err(|error| error.context(&input.place))?);
        }
        Ok(tables)
    }

    async fn plan(&self, _: &PlanRequest<'_>) -> Result<Plan> {
        let mut plan = Plan { rows_stay_put: true, ..Plan::default() };
        for (table, input) in self.0.inputs.iter().enumerate() {
            let spec = Spec::new(&serde_json::Map::new())?;
            plan.splits.push(Split { table, label: input.name.clone(), estimated_rows: 0, spec });
        }
        plan.notes.push("each table is read as one split, at its own point in time".to_owned());
        Ok(plan)
    }

    async fn hold(&self, _: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(self.new_session()))
    }
}

struct Session {
    keys: Arc<ReaderKeys<Address>>,
    /// One for each connection.
    kept: Vec<Option<Client>>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let input = self.keys.inputs.get(split.table).ok_or_else(|| Error::internal("a split has no table"))?;
        let sql = self.keys.select(input, None);
        self.query(split.table, sql.into()).await
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let connection = self.keys.inputs[table].connection;
        let home = &mut self.kept[connection];
        let client = match home.take() {
            Some(client) => client,
            None => connect(&self.keys, connection).await?,
        };
        Ok(Box::new(Rows::open(client, home, &query.sql()).await?))
    }
}
