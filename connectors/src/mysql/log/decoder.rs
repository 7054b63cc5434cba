//! Gives a table's logged rows as the copy would have, through the copy's own decoders.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::batch::WITH_RAW_TEXT;
use drover_connector_api::changes::{Cell, Row, RowDecoder};
use drover_connector_api::convert::Faults;
use drover_connector_api::{Batch, Layout, ReadRequest, Reader};
use mysql_common::constants::{ColumnFlags, ColumnType::*};
use mysql_common::io::ParseBuf;

use super::definitions::{Definition, LoggedColumn};
use super::events::unreadable;
use super::facts::Facts;
use crate::mysql::read::columns::{self, Decoder, Values, ZeroDates};
use crate::mysql::read::moments::{Form, Moments};
use crate::mysql::read::types::{Decoding, is_instant};
use crate::mysql::server::Connection;
use crate::mysql::wire::Column;

pub struct TableDecoder {
    columns: Vec<Column>,
    decoding: Decoding,
    refuses_zero_dates: bool,
}

impl TableDecoder {
    pub async fn new(definition: &Definition, facts: &Facts, connection: &mut Connection) -> Result<Self> {
        let columns: Vec<Column> =
            definition.columns.iter().map(|column| as_queried(column, facts)).collect::<Result<_>>()?;
        let decoding = Decoding::of(&columns, connection).await?;
        Ok(Self { columns, decoding, refuses_zero_dates: connection.address.refuses_zero_dates })
    }
}

/// As the result of a query would describe the column. Labels and MariaDB's own types are UTF-8 by now.
fn as_queried(column: &LoggedColumn, facts: &Facts) -> Result<Column> {
    let name = column.type_name();
    let size = column.size(0).unwrap_or_default();
    let scale = column.size(1).unwrap_or_default();
    let charset = match name {
        "enum" | "set" | "uuid" | "inet4" | "inet6" => "utf8mb4",
        _ if column.collation.is_empty() => "binary",
        _ => column.charset(),
    };
    let unknown = || Error::user(format!("the server does not list the character set of the column {}", column.name));
    let charset = facts.charsets.get(charset).ok_or_else(unknown)?;
    let (type_, length, decimals) = match name {
        "tinyint" => (MYSQL_TYPE_TINY, 0, 0),
        "smallint" => (MYSQL_TYPE_SHORT, 0, 0),
        "mediumint" => (MYSQL_TYPE_INT24, 0, 0),
        "int" => (MYSQL_TYPE_LONG, 0, 0),
        "bigint" => (MYSQL_TYPE_LONGLONG, 0, 0),
        "year" => (MYSQL_TYPE_YEAR, 0, 0),
        "float" => (MYSQL_TYPE_FLOAT, 0, 0),
        "double" => (MYSQL_TYPE_DOUBLE, 0, 0),
        "decimal" => (MYSQL_TYPE_NEWDECIMAL, size + u32::from(!column.is_unsigned()) + u32::from(scale > 0), scale),
        "bit" => (MYSQL_TYPE_BIT, size, 0),
        "date" => (MYSQL_TYPE_DATE, 0, 0),
        "time" => (MYSQL_TYPE_TIME, 0, size),
        "datetime" => (MYSQL_TYPE_DATETIME, 0, size),
        "timestamp" => (MYSQL_TYPE_TIMESTAMP, 0, size),
        "json" => (MYSQL_TYPE_JSON, 0, 0),
        "char" | "binary" => (MYSQL_TYPE_STRING, size * charset.widest, 0),
        "varchar" | "varbinary" => (MYSQL_TYPE_VAR_STRING, size * charset.widest, 0),
        _ if column.is_spatial() => (MYSQL_TYPE_GEOMETRY, 0, 0),
        _ => (MYSQL_TYPE_BLOB, 0, 0),
    };
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::UNSIGNED_FLAG, column.is_unsigned());
    flags.set(ColumnFlags::ENUM_FLAG, name == "enum");
    flags.set(ColumnFlags::SET_FLAG, name == "set");
    let stored = Column::new(type_).with_name(column.name.as_bytes()).with_org_table(b"logged").with_flags(flags);
    Ok(stored.with_character_set(charset.id).with_column_length(length).with_decimals(decimals as u8))
}

#[async_trait]
impl RowDecoder for TableDecoder {
    async fn reader(&self, columns: &[usize], rows: Vec<Row>) -> Result<Box<dyn Reader>> {
        let describe = |place: &usize| -> Result<(Field, Decoder)> {
            let column = &self.columns[*place];
            let (field, values) = self.decoding.describe(column)?;
            // The log has seconds since 1970, and so no hour that the clocks show twice.
            Ok((
                field,
                Decoder::new(if is_instant(column) { Values::Moments(Moments::new(Form::Epoch)) } else { values }),
            ))
        };
        let (fields, decoders): (Vec<_>, _) = columns.iter().map(describe).collect::<Result<_>>()?;
        let (schema, refuses_zero_dates) = (Arc::new(Schema::new(fields)), self.refuses_zero_dates);
        Ok(Box::new(LoggedRows { schema, decoders, refuses_zero_dates, rows: rows.into_iter() }))
    }
}

struct LoggedRows {
    schema: SchemaRef,
    decoders: Vec<Decoder>,
    refuses_zero_dates: bool,
    rows: std::vec::IntoIter<Row>,
}

#[async_trait]
impl Reader for LoggedRows {
    fn layout(&self) -> Layout {
        columns::layout(&self.schema)
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let (mut count, mut bytes) = (0, 0);
        while count < request.limit.rows
            && bytes < request.limit.bytes
            && let Some(row) = self.rows.next()
        {
            for (cell, decoder) in row.cells().zip(&mut self.decoders) {
                match cell {
                    Cell::Value(value) => {
                        decoder.push(count, &mut ParseBuf(value)).ok_or_else(|| unreadable("a value"))?
                    }
                    Cell::Null | Cell::Unchanged => decoder.push_null(count),
                }
            }
            (count, bytes) = (count + 1, bytes + row.size());
        }
        if count == 0 {
            return Ok(None);
        }
        let zero_dates = match (self.refuses_zero_dates, request.native) {
            (true, _) => ZeroDates::Dirty,
            (false, Some(_)) => ZeroDates::Keep,
            (false, None) => ZeroDates::Null,
        };
        let (mut faults, mut arrays) = (Faults::default(), Vec::new());
        for (field, decoder) in self.schema.fields().iter().zip(&mut self.decoders) {
            request.rejects.tally(columns::NULLED_DATES, decoder.settle(zero_dates, field.name(), &mut faults));
            arrays.push(decoder.finish(field, count, request.native == Some(WITH_RAW_TEXT), &mut faults)?);
        }
        Ok(Some(Batch::Arrow(columns::sound_rows(&self.schema, arrays, &faults, request.rejects)?)))
    }
}
