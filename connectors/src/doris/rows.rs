//! A query's result in the text protocol, since the servers prepare only a few kinds of statement.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::convert::{Parser, Rules, WALL_CLOCK, field, number_field};
use drover_connector_api::{Batch, DirtyRow, Layout, ReadRequest, Reader};
use mysql_common::constants::ColumnType::*;
use mysql_common::io::ParseBuf;

use crate::mysql::wire::{Client, Column, Failure};

/// Dropping it early closes the connection.
pub struct Rows<'a> {
    client: Option<Client>,
    /// Where the connection goes once the result is whole.
    home: &'a mut Option<Client>,
    schema: SchemaRef,
}

impl<'a> Rows<'a> {
    pub async fn open(mut client: Client, home: &'a mut Option<Client>, sql: &str) -> Result<Self> {
        client.send(sql.as_bytes()).await?;
        let count = client.row().await?.and_then(|packet| ParseBuf(packet).checked_eat_lenenc_int());
        if count.ok_or_else(Failure::garbled)? == 0 {
            return Err(Error::user("the statement is not a query that returns rows"));
        }
        let mut fields = Vec::new();
        while let Some(packet) = client.row().await? {
            fields.push(field_of(&ParseBuf(packet).parse::<Column>(()).map_err(|_| Failure::garbled())?));
        }
        Ok(Self { client: Some(client), home, schema: Arc::new(Schema::new(fields)) })
    }
}

/// The servers describe sizes loosely, so only the kind of each column is believed.
fn field_of(column: &Column) -> Field {
    let (data_type, declared) = match column.column_type() {
        MYSQL_TYPE_TINY => (DataType::Int8, "tinyint"),
        MYSQL_TYPE_SHORT => (DataType::Int16, "smallint"),
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => (DataType::Int32, "int"),
        MYSQL_TYPE_LONGLONG => (DataType::Int64, "bigint"),
        MYSQL_TYPE_FLOAT => (DataType::Float32, "float"),
        MYSQL_TYPE_DOUBLE => (DataType::Float64, "double"),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => return number_field(&column.name_str(), "decimal"),
        MYSQL_TYPE_DATE => (DataType::Date32, "date"),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => (WALL_CLOCK, "datetime"),
        _ => (DataType::Utf8, "text"),
    };
    field(&column.name_str(), data_type, declared)
}

fn cells(packet: &[u8], count: usize) -> Option<Vec<Option<&[u8]>>> {
    const NULL: u8 = 0xfb;
    let (mut rest, mut cells) = (ParseBuf(packet), Vec::with_capacity(count));
    while let Some(&first) = rest.0.first() {
        if first == NULL {
            rest.skip(1);
            cells.push(None);
        } else {
            cells.push(Some(rest.checked_eat_lenenc_str()?));
        }
    }
    (cells.len() == count).then_some(cells)
}

/// The column stays text if its type cannot hold one of the values.
fn typed(field: &Field, texts: StringArray) -> Result<ArrayRef> {
    if *field.data_type() == DataType::Utf8 {
        return Ok(Arc::new(texts));
    }
    let (mut parser, mut fits) = (Parser::new(field.data_type(), &Rules::default())?, true);
    parser.push_all(&texts, &mut |_, _| fits = false);
    Ok(if fits { parser.finish() } else { Arc::new(texts) })
}

#[async_trait]
impl Reader for Rows<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.schema.clone(), native: Vec::new() }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let fields = self.schema.fields();
        let mut columns: Vec<StringBuilder> = fields.iter().map(|_| StringBuilder::new()).collect();
        let (mut rows, mut bytes) = (0, 0);
        while rows < request.limit.rows && bytes < request.limit.bytes {
            let Some(client) = &mut self.client else { break };
            let Some(packet) = client.row().await? else {
                *self.home = self.client.take();
                break;
            };
            let cells = cells(packet, columns.len()).ok_or_else(Failure::garbled)?;
            let texts = || cells.iter().map(|cell| cell.map(String::from_utf8_lossy));
            if let Some(place) = cells.iter().position(|cell| cell.is_some_and(|cell| str::from_utf8(cell).is_err())) {
                let (column, values) = (Some(fields[place].name().clone()), texts().map(|text| text.map(Into::into)));
                request.rejects.add(DirtyRow {
                    column,
                    reason: "the text is not UTF-8".into(),
                    values: values.collect(),
                })?;
                continue;
            }
            columns.iter_mut().zip(texts()).for_each(|(column, text)| column.append_option(text));
            (rows, bytes) = (rows + 1, bytes + packet.len());
        }
        if rows == 0 {
            return Ok(None);
        }
        let (mut given, mut arrays) = (Vec::new(), Vec::new());
        for (field, column) in fields.iter().zip(&mut columns) {
            let array = typed(field, column.finish())?;
            given.push(field.as_ref().clone().with_data_type(array.data_type().clone()));
            arrays.push(array);
        }
        let batch = RecordBatch::try_new(Arc::new(Schema::new(given)), arrays).map_err(Error::internal)?;
        Ok(Some(Batch::Arrow(batch)))
    }
}
