//! `mysqlreader`.

mod bits;
mod boundaries;
mod columns;
mod moments;
mod plan;
mod rows;
pub(super) mod types;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Params, Result};
use rows::{Query, Rows};
use serde::{Deserialize, Serialize};
use types::Zones;

use super::address::Address;
use super::server::{Connection, Server};
use super::wire::{Column, optional};
use crate::convert::Rules;
use crate::sql::{Input, ReaderKeys, Relation, name_parts};
use crate::{Context, Plan, PlanRequest, Reader, Snapshot, Source, SourceSession, Table};

#[derive(Clone)]
struct MysqlSource(Arc<Shared>);

struct Shared {
    keys: ReaderKeys<Address>,
    /// One for each of the keys' connections.
    servers: Vec<Arc<Server>>,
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
    let keys = ReaderKeys::read(params, |url| Ok(Address::parse(url, &context.files)?.or_patience(patience)));
    let rules = Rules::new(&context.settings.column)?;
    let servers = keys.connections.iter().map(|addresses| Server::new(addresses.clone(), &keys.login, rules.zone()));
    Ok(Box::new(MysqlSource(Arc::new(Shared { servers: servers.collect(), keys }))))
}

impl Shared {
    async fn connection(&self, input: &Input, kept: &mut Option<Connection>) -> Result<Connection> {
        let mut connection = self.servers[input.connection].reuse(kept).await?;
        // At the lowest level even one query sees rows change, and at the highest it may lock them.
        optional(connection.client.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await)?;
        Ok(connection)
    }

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

    /// `with` gives the query with more columns at the end of its select list, if it can take any.
    async fn query(
        input: &Input,
        columns: Vec<Column>,
        mut sql: String,
        with: impl Fn(String) -> Option<String>,
        connection: &mut Connection,
    ) -> Result<Query> {
        let zones = Zones::of(&columns, connection).await?;
        let mut resent = Vec::new();
        if let Relation::Table(table) = &input.relation
            && name_parts(table).is_some()
            && zones.session.fixed_offset().is_none()
        {
            let is_stored =
                |place: &usize| types::is_instant(&columns[*place]) && !columns[*place].org_name_ref().is_empty();
            let places: Vec<usize> = (0..columns.len()).filter(is_stored).collect();
            let extra = places.iter().map(|place| format!("\n, {}", rows::epoch_of(&columns[*place].org_name_str())));
            // The name of a view's column may be one that only its table knows.
            if let Some(exact) = with(extra.collect())
                && optional(connection.client.describe(&exact).await)?.is_some()
            {
                (sql, resent) = (exact, places);
            }
        }
        Ok(Query { sql, zones, resent, name: format!("reading {} from {}", input.name, connection.address) })
    }
}

#[async_trait]
impl Source for MysqlSource {
    async fn check(&self) -> Result<Vec<Table>> {
        let (mut tables, mut kept) = (Vec::new(), None);
        for input in &self.0.keys.inputs {
            let mut connection = self.0.servers[input.connection].reuse(&mut kept).await?;
            let columns = self.0.describe(input, &mut connection).await?;
            plan::check_key(&self.0.keys, input, &mut connection.client).await?;
            let zones = Zones::of(&columns, &mut connection).await?;
            let fields: Vec<_> = columns.iter().map(|column| types::describe(column, &zones).0).collect();
            tables.push(Table { name: input.name.clone(), schema: Arc::new(Schema::new(fields)) });
            kept = Some(connection);
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        plan::plan(&self.0, request).await
    }

    async fn hold(&self, _tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { source: self.0.clone(), kept: None }))
    }
}

struct Session {
    source: Arc<Shared>,
    kept: Option<Connection>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let SplitSpec { condition } = split.spec.decode()?;
        let input = self.source.keys.inputs.get(split.table).ok_or_else(|| Error::internal("a split has no table"))?;
        let mut connection = self.source.connection(input, &mut self.kept).await?;
        let (keys, condition) = (&self.source.keys, condition.as_deref());
        let columns = self.source.describe(input, &mut connection).await?;
        let with = |extra| Some(keys.select_from(&format!("{}{extra}", keys.columns.value), &input.name, condition));
        let query = Shared::query(input, columns, keys.select(input, condition), with, &mut connection).await?;
        Ok(Box::new(Rows::open(connection, &mut self.kept, query).await?))
    }

    async fn query<'a>(&'a mut self, table: usize, query: crate::Query) -> Result<Box<dyn Reader + 'a>> {
        let (input, sql) = (&self.source.keys.inputs[table], query.sql());
        let mut connection = self.source.connection(input, &mut self.kept).await?;
        let columns = connection.client.describe(&sql).await.map_err(|failure| failure.at(&input.place))?;
        let with = |extra| Some(format!("{}{extra}{}", query.head, query.tail.as_ref()?));
        let query = Shared::query(input, columns, sql, with, &mut connection).await?;
        Ok(Box::new(Rows::open(connection, &mut self.kept, query).await?))
    }
}
