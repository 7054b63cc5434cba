//! Reads the result of one query.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::sql::{Token, TokenKind, tables_read};
use drover_connector_api::{Batch, Layout, Query, ReadRequest, Reader, SourceSession};

use crate::clickhouse::SYNTAX;
use crate::clickhouse::link::Link;
use crate::clickhouse::native::{Decoder, Input, WITH_RAW_STRINGS};
use crate::clickhouse::quote::{self, TableName};
use crate::clickhouse::settings::AS_IF_MERGED;
use crate::clickhouse::types::{BYTES_MARK, Type, TypedColumn};

impl Link {
    /// The columns of a query, which is not run. A result without rows would not tell them.
    pub async fn describe(&self, sql: &str) -> Result<Vec<TypedColumn>> {
        let described = self.rows(&format!("DESCRIBE ({sql}\n)")).await?;
        let mut columns: Vec<_> =
            described.into_iter().map(|[name, type_]| TypedColumn::new(name, &type_, false)).collect();
        let is_state = |type_: &Type| matches!(type_, Type::Other(name) if name == "AggregateFunction");
        if let Some(TypedColumn { name, .. }) = columns.iter().find(|column| column.type_.has(is_state)) {
            return Err(Error::user(format!(
                "column {name} holds the states of an aggregate function; select finalizeAggregation({name}) instead"
            )));
        }
        let tables: Vec<String> = tables_in(sql).iter().map(|table| table.condition("table")).collect();
        if !tables.is_empty() && columns.iter().any(|column| column.type_.has_strings()) {
            let marked =
                |table| format!("SELECT name FROM system.columns WHERE {table} AND comment LIKE '%{BYTES_MARK}%'");
            let marked = self.column(&tables.iter().map(marked).collect::<Vec<_>>().join(" UNION ALL ")).await?;
            columns.iter_mut().for_each(|column| column.is_bytes = marked.contains(&column.name));
        }
        Ok(columns)
    }

    /// The link to run a query by. SQL that may have a `FINAL` of its own means what it does to any other client.
    async fn for_query(&self, sql: &str) -> Result<Self> {
        let view = |table: &TableName| {
            format!("SELECT name FROM system.tables WHERE {} AND engine = 'View'", table.condition("name"))
        };
        let views = tables_in(sql).iter().map(view).collect::<Vec<_>>().join(" UNION ALL ");
        let mut link = self.clone();
        if has_final(sql) || !views.is_empty() && !self.column(&views).await?.is_empty() {
            link.settings
                .retain(|name, _| !AS_IF_MERGED.contains(&name.as_str()) || self.address.settings.contains_key(name));
        }
        Ok(link)
    }
}

/// Those that a query names, but for the server's own.
fn tables_in(sql: &str) -> Vec<TableName> {
    let tables = tables_read(&SYNTAX.tokens(sql)).into_iter().filter_map(|table| TableName::parse(&table.name));
    tables.filter(|table| table.database.as_deref() != Some("system")).collect()
}

/// The keyword follows a table's name or alias, where a column of that name follows a keyword or a symbol.
fn has_final(sql: &str) -> bool {
    let is_name = |token: &Token| {
        token.kind != TokenKind::Symbol
            && !token.is("select distinct as where prewhere having on and or not by when then else")
    };
    SYNTAX.tokens(sql).windows(2).any(|pair| pair[1].is("final") && is_name(&pair[0]))
}

pub fn schema(columns: &[TypedColumn], zone: &str) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.field(zone)).collect::<Vec<_>>()))
}

#[async_trait]
impl SourceSession for Link {
    async fn open<'a>(&'a mut self, _: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        Err(Error::internal("a split for a session that only takes queries"))
    }

    async fn query<'a>(&'a mut self, _: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let mut sql = query.sql();
        let mut columns = self.describe(&sql).await?;
        let (link, schema) = (self.for_query(&sql).await?, schema(&columns, &self.server.zone));
        if columns.iter().any(|column| column.type_.is_read_as_text()) {
            let list: Vec<String> = columns.iter_mut().map(make_readable).collect();
            sql = format!("SELECT {} FROM ({sql}\n)", list.join(", "));
        }
        Ok(Box::new(Rows { link, sql, columns, schema, decoder: None, rest: None }))
    }
}

/// Returns what to select, and makes the column that of the result.
fn make_readable(column: &mut TypedColumn) -> String {
    let name = quote::name(&column.name);
    if !column.type_.is_read_as_text() {
        return name;
    }
    let value = if column.type_.bare().children().is_empty() { name } else { format!("toJSONString({name})") };
    *column = TypedColumn::new(column.name.clone(), "Nullable(String)", false);
    format!("CAST({value} AS Nullable(String))")
}

/// Dropping it closes its connection, which stops the query.
struct Rows {
    link: Link,
    sql: String,
    columns: Vec<TypedColumn>,
    schema: SchemaRef,
    /// The query starts with the first call, so that its result does not wait for the target to get ready.
    decoder: Option<Decoder>,
    /// What is left of the last block, and the bytes of one of its rows.
    rest: Option<(RecordBatch, usize)>,
}

#[async_trait]
impl Reader for Rows {
    fn layout(&self) -> Layout {
        Layout { schema: self.schema.clone(), native: vec![WITH_RAW_STRINGS] }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => {
                let response = self.link.send(&self.sql, &[("default_format", "Native")]).await??;
                let input = Input::new(self.link.client.clone(), response);
                none.insert(Decoder { input, zone: self.link.server.zone.clone() })
            }
        };
        loop {
            if let Some((block, row_bytes)) = self.rest.take().filter(|(block, _)| block.num_rows() > 0) {
                let rows = (request.limit.bytes / row_bytes).min(request.limit.rows).clamp(1, block.num_rows());
                self.rest = Some((block.slice(rows, block.num_rows() - rows), row_bytes));
                return Ok(Some(Batch::Arrow(block.slice(0, rows))));
            }
            let Some((arrays, faults)) = decoder.block(&self.columns, request.native.is_some()).await? else {
                return Ok(None);
            };
            let typed = |(place, field): (usize, &FieldRef)| {
                Field::clone(field).with_data_type(arrays[place].data_type().clone())
            };
            let schema = Schema::new(self.schema.fields().iter().enumerate().map(typed).collect::<Vec<_>>());
            let block = RecordBatch::try_new(Arc::new(schema), arrays).map_err(Error::internal)?;
            faults.reject(&block, request.rejects)?;
            let row_bytes = Batch::Arrow(block.clone()).bytes() / block.num_rows().max(1);
            self.rest = Some((faults.drop_from(&block)?, row_bytes.max(1)));
        }
    }
}
