//! Reads the result of one query.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::convert::Faults;
use drover_connector_api::{Batch, BatchLimit, Layout, ReadRequest, Reader, originals};
use futures::TryStreamExt;
use tiberius::{ColumnType, QueryItem, QueryStream, TokenRow};

use super::arrays;
use super::describe::{self, ResultColumn};
use crate::sqlserver::connection::{Closer, Connection};
use crate::sqlserver::failure::{DriverError, error};
use crate::sqlserver::types::SqlType;
use crate::sqlserver::values;

/// Starts a query whose values are all that matters, which saves the round trip for its exact types.
pub const UNDESCRIBED: &str = "/* catalog */ ";
/// See [`originals`]. That of a `datetimeoffset` is its text, with its own offset.
pub const WITH_OFFSETS: &str = "sqlserver-with-originals";

pub struct Rows<'a> {
    stream: QueryStream<'a>,
    closer: &'a mut Closer,
    pub types: Vec<SqlType>,
    schema: SchemaRef,
    is_finished: bool,
}

impl<'a> Rows<'a> {
    pub async fn start(connection: &'a mut Connection, sql: &str) -> Result<Self> {
        let described = if sql.starts_with(UNDESCRIBED) { None } else { describe::ask(connection, sql).await? };
        let with_casts = describe::with_casts(connection, sql, described.as_deref().unwrap_or_default()).await?;
        let Connection { client, closer, .. } = connection;
        let stream = client.simple_query(with_casts.unwrap_or_else(|| sql.to_owned())).await.map_err(error)?;
        let mut rows =
            Self { stream, closer, types: Vec::new(), schema: Arc::new(Schema::empty()), is_finished: false };
        let Some(QueryItem::Metadata(result)) = rows.next_item().await? else {
            return Err(Error::user("the query gives no result"));
        };
        let columns = described.filter(|columns| columns.len() == result.columns().len());
        let columns = columns.unwrap_or_else(|| result.columns().iter().enumerate().map(ResultColumn::of).collect());
        for (column, sent) in columns.iter().zip(result.columns()) {
            let is_unicode = matches!(sent.column_type(), ColumnType::NVarchar | ColumnType::NChar);
            if column.has_unknown_encoding && !is_unicode {
                let name = &column.name;
                return Err(Error::user(format!("in this query, read {name} as CAST({name} AS nvarchar(max))")));
            }
        }
        (rows.types, rows.schema) = (columns.iter().map(|column| column.type_).collect(), describe::schema(&columns));
        Ok(rows)
    }

    /// The driver holds back the server's error until the reply has ended.
    async fn next_item(&mut self) -> Result<Option<QueryItem>> {
        let item = self.stream.try_next().await;
        self.is_finished = matches!(item, Ok(None) | Err(DriverError::Server(_)));
        item.map_err(error)
    }

    pub async fn take(&mut self, limit: BatchLimit) -> Result<Vec<TokenRow<'static>>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while !self.is_finished && rows.len() < limit.rows && bytes < limit.bytes {
            match self.next_item().await? {
                Some(QueryItem::Row(row)) => {
                    let row = row.into_token_row();
                    bytes += row.iter().map(values::size).sum::<usize>();
                    rows.push(row);
                }
                Some(QueryItem::Metadata(_)) => return Err(Error::user("the query gives more than one result")),
                None => {}
            }
        }
        Ok(rows)
    }
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.closer.close();
        }
    }
}

#[async_trait]
impl Reader for Rows<'_> {
    fn layout(&self) -> Layout {
        let has_offsets = self.types.iter().any(|type_| matches!(type_, SqlType::DateTimeOffset(_)));
        Layout { schema: self.schema.clone(), native: Vec::from_iter(has_offsets.then_some(WITH_OFFSETS)) }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let rows = self.take(request.limit).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (mut faults, mut fields, mut columns) = (Faults::default(), Vec::new(), Vec::new());
        let mut originals = Vec::new();
        for (place, (type_, field)) in self.types.iter().zip(self.schema.fields()).enumerate() {
            let cells: Vec<_> = rows.iter().filter_map(|row| row.get(place)).collect();
            let array = arrays::build(*type_, &cells).ok_or_else(|| {
                Error::transient(format!("column {} has changed its type while it was read", field.name()))
            })?;
            arrays::note_inexact_money(*type_, &cells, field.name(), &mut faults);
            fields.push(field.as_ref().clone().with_data_type(array.data_type().clone()));
            columns.push(array);
            originals.extend(request.native.map(|_| arrays::originals(*type_, &cells)));
        }
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)?;
        faults.reject(&batch, request.rejects)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&originals::attach(batch, originals)?)?)))
    }
}
