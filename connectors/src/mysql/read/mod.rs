//! `mysqlreader`.

mod bits;
mod boundaries;
pub(super) mod columns;
mod epochs;
mod loan;
pub(super) mod moments;
mod plan;
mod rows;
mod sites;
pub(super) mod types;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::sql::{Input, Located, Login, ReaderKeys, Relation, Syntax};
use drover_connector_api::{Context, Plan, PlanRequest, Reader, Reads, Snapshot, Source, SourceSession, Table};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::server::{Connection, Server};
use super::snapshot::{self, Pool};
use super::wire::Column;
use super::zone;
use loan::Loan;
use rows::{Query, Rows};
use types::Decoding;

#[derive(Clone)]
struct MysqlSource(Arc<Shared>);

struct Shared {
    keys: ReaderKeys<Address>,
    /// One for each of the keys' connections.
    servers: Vec<Arc<Server>>,
    channels: u32,
}

#[derive(Serialize, Deserialize)]
struct SplitSpec {
    /// SQL that picks the split's rows; `None` for all of them.
    condition: Option<String>,
}

/// What picks the rows of a split that `mysqlreader` planned.
pub fn condition(split: &Split) -> Result<Option<String>> {
    Ok(split.spec.decode::<SplitSpec>()?.condition)
}

pub fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let patience = params.number("socketTimeout").filter(|millis| *millis > 0).map(Duration::from_millis);
    let parse = |url: &str| Ok(Address::parse(url, &context.files)?.or_patience(patience));
    source_of(ReaderKeys::read(params, Syntax::Mysql, Login::read(params), parse), context)
}

pub fn source_of(keys: ReaderKeys<Address>, context: &Context) -> Result<Box<dyn Source>> {
    let rules = Rules::new(&context.settings.column)?;
    let servers =
        keys.connections.iter().map(|addresses| Server::new(addresses.clone(), &keys.login, rules.stated_zone()));
    Ok(Box::new(MysqlSource(Arc::new(Shared {
        servers: servers.collect(),
        keys,
        channels: context.settings.channels,
    }))))
}

impl Shared {
    async fn describe(&self, input: &Input, connection: &mut Connection) -> Result<Vec<Column>> {
        let columns = match connection.client.describe(&self.keys.select(input, None)).await {
            Ok(columns) => columns,
            Err(failure) => return Err(failure.at(self.place_at_fault(input, connection).await)),
        };
        if columns.is_empty() {
            return Err(Error::user("the statement is not a query that returns rows").context(&input.place));
        }
        Ok(columns)
    }

    /// Finds the key that makes a query fail, by leaving out the others.
    async fn place_at_fault<'a>(&'a self, input: &'a Input, connection: &mut Connection) -> &'a str {
        let Relation::Table(table) = &input.relation else { return &input.place };
        let columns = &self.keys.columns;
        for (list, place) in [("1", &input.place), (&columns.value, &columns.place)] {
            if connection.client.describe(&format!("SELECT {list}\nFROM {table}")).await.is_err() {
                return place;
            }
        }
        self.keys.filter.as_ref().map_or(&input.place, |filter| &filter.place)
    }

    async fn query(input: &Input, columns: &[Column], sql: String, connection: &mut Connection) -> Result<Query> {
        let decoding = Decoding::of(columns, connection).await?;
        let exact = match decoding.session_zone.is_fixed() {
            true => None,
            false => epochs::add(&sql, columns, &mut connection.client).await?,
        };
        let (sql, resent) = exact.unwrap_or((sql, Vec::new()));
        let name = format!("reading {} from {}", input.name, connection.address);
        Ok(Query { sql, decoding, resent, takes_second_pass: false, name })
    }

    async fn check_zone(&self, input: &Input, connection: &mut Connection) -> Result<()> {
        let (Relation::Table(from) | Relation::Query(from)) = &input.relation;
        let own = Located { value: from.clone(), place: input.place.clone() };
        let pieces = match input.relation {
            Relation::Table(_) => [&own, &self.keys.columns].into_iter().chain(&self.keys.filter).collect(),
            Relation::Query(_) => vec![&own],
        };
        zone::refuse_inexact_sql(connection, from, &pieces).await
    }
}

#[async_trait]
impl Source for MysqlSource {
    async fn locate(&self) -> Result<Reads> {
        self.0.keys.locate(&super::locate::Servers(&self.0.servers)).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (mut tables, mut kept) = (Vec::new(), None);
        for input in &self.0.keys.inputs {
            let mut connection = self.0.servers[input.connection].reuse(&mut kept).await?;
            let columns = self.0.describe(input, &mut connection).await?;
            plan::check_key(&self.0.keys, input, &mut connection.client).await?;
            self.0.check_zone(input, &mut connection).await?;
            let decoding = Decoding::of(&columns, &mut connection).await?;
            let fields: Vec<_> =
                columns.iter().map(|column| Ok(decoding.describe(column)?.0)).collect::<Result<_>>()?;
            tables.push(Table { name: input.name.clone(), schema: Arc::new(Schema::new(fields)) });
            kept = Some(connection);
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        plan::plan(&self.0, request).await
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        snapshot::hold(&self.0.sites(), tokens, self.0.channels).await
    }

    async fn add_snapshot(&self, plan: &mut Plan) -> Result<()> {
        self.0.add_snapshot(plan).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { source: self.0.clone(), pools: snapshot::pools(tokens)?, kept: None }))
    }
}

struct Session {
    source: Arc<Shared>,
    /// One for each server, or none without a snapshot.
    pools: Vec<Arc<Pool>>,
    kept: Option<Connection>,
}

async fn borrow<'a>(
    source: &Shared,
    pools: &[Arc<Pool>],
    kept: &'a mut Option<Connection>,
    input: &Input,
) -> Result<Loan<'a>> {
    match pools.get(input.connection) {
        Some(pool) => Loan::of_snapshot(pool.clone()).await,
        None if pools.is_empty() => Loan::of_session(&source.servers[input.connection], kept).await,
        None => Err(Error::internal("a server is not in the job's snapshot")),
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let SplitSpec { condition } = split.spec.decode()?;
        let input = self.source.keys.inputs.get(split.table).ok_or_else(|| Error::internal("a split has no table"))?;
        let mut loan = borrow(&self.source, &self.pools, &mut self.kept, input).await?;
        let (keys, condition, connection) = (&self.source.keys, condition.as_deref(), loan.connection()?);
        let columns = self.source.describe(input, connection).await?;
        let query = Shared::query(input, &columns, keys.select(input, condition), connection).await?;
        Ok(Box::new(Rows::open(loan, query).await?))
    }

    async fn query<'a>(&'a mut self, table: usize, query: drover_connector_api::Query) -> Result<Box<dyn Reader + 'a>> {
        let (input, sql) = (&self.source.keys.inputs[table], query.sql());
        let mut loan = borrow(&self.source, &self.pools, &mut self.kept, input).await?;
        let connection = loan.connection()?;
        let columns = connection.client.describe(&sql).await.map_err(|failure| failure.at(&input.place))?;
        // A query without a tail asks for a bound, such as a column's greatest value, and not for rows to copy.
        let takes_second_pass = query.tail.is_none();
        let query = Query { takes_second_pass, ..Shared::query(input, &columns, sql, connection).await? };
        Ok(Box::new(Rows::open(loan, query).await?))
    }
}
