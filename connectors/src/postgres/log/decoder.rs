//! Gives logged rows, whose values are text, as the copy's reader gives a table's.
//!
//! For PostgreSQL the text is passed on as it is. For any other target it is put into its binary form, and then goes
//! through the copy's own decoder. The source's server does that for all but the simplest types, so that no second
//! parser can disagree with it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::BufMut;
use drover_common::{Error, Result};
use drover_connector_api::changes::{Cell, Row, RowDecoder};
use drover_connector_api::{Batch, BatchLimit, Layout, ReadRequest, Reader};
use tokio::sync::{Mutex, OnceCell};

use super::pgoutput::malformed;
use super::site::Site;
use super::tables::Table;
use crate::postgres::codec::{self, Format, WITH_RAW_TEXT, binary_cells, escape};
use crate::postgres::net::{Connection, Rows};
use crate::postgres::transaction::Locale;
use crate::postgres::types::{self, Column, Kind};
use crate::postgres::{identifier, literal};

/// A connection to the source that all tables' decoders share. It is made when it is first needed.
pub struct SourceCaster {
    site: Arc<Site>,
    connection: Mutex<Option<Connection>>,
}

struct Described {
    columns: Vec<Column>,
    locale: Locale,
    has_raw_text: bool,
}

impl SourceCaster {
    pub fn new(site: Arc<Site>) -> Self {
        Self { site, connection: Mutex::new(None) }
    }

    /// After an error, the next call has a new connection.
    async fn begin(&self) -> Result<Connection> {
        let kept = self.connection.lock().await.take();
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.site.connect().await?,
        };
        self.site.begin_reading(&mut connection);
        Ok(connection)
    }

    async fn end(&self, mut connection: Connection) {
        connection.roll_back();
        *self.connection.lock().await = Some(connection);
    }

    async fn describe(&self, query: &str) -> Result<Described> {
        let mut connection = self.begin().await?;
        let locale = Locale::read(connection.query(&format!("SELECT {}", Locale::COLUMNS)).await?.last()?);
        let described = connection.describe(&[query.to_owned()]).await?.remove(0)?;
        let columns = Column::all_of(&described, connection.endpoint().dialect(), &locale);
        let has_raw_text = connection.has_raw_text();
        self.end(connection).await;
        Ok(Described { columns, locale, has_raw_text })
    }

    /// The binary rows of a query.
    async fn cast(&self, query: &str) -> Result<Vec<Rows>> {
        let (mut connection, mut all) = (self.begin().await?, Vec::new());
        connection.send_copy_out(&format!("COPY ({query}) TO STDOUT{}", Format::Binary.clause()), Format::Binary);
        while let Some(rows) = connection.rows(BatchLimit::default()).await? {
            all.push(rows);
        }
        connection.query("").await?;
        self.end(connection).await;
        Ok(all)
    }
}

pub struct Decoder {
    /// It has the table's columns, but names no table, whose DDL might hold it up.
    query: String,
    described: OnceCell<Described>,
    caster: Arc<SourceCaster>,
}

impl Decoder {
    pub fn new(table: &Table, caster: Arc<SourceCaster>) -> Self {
        let columns =
            table.logged_columns().map(|column| format!("NULL::{} AS {}", column.declared, identifier(&column.name)));
        Self { query: format!("SELECT {}", columns.collect::<Vec<_>>().join(", ")), described: OnceCell::new(), caster }
    }
}

#[async_trait]
impl RowDecoder for Decoder {
    async fn reader(&self, places: &[usize], rows: Vec<Row>) -> Result<Box<dyn Reader>> {
        let described = self.described.get_or_try_init(|| self.caster.describe(&self.query)).await?;
        let columns: Vec<Column> = places.iter().map(|place| described.columns[*place].clone()).collect();
        let native = [Format::Text.name()].into_iter().chain(described.has_raw_text.then_some(WITH_RAW_TEXT)).collect();
        let layout = Layout { schema: types::schema(&columns, &described.locale), native };
        let (caster, has_raw_text) = (self.caster.clone(), described.has_raw_text);
        Ok(Box::new(LoggedRows { rows: rows.into_iter(), columns, layout, caster, has_raw_text }))
    }
}

struct LoggedRows {
    rows: std::vec::IntoIter<Row>,
    columns: Vec<Column>,
    layout: Layout,
    caster: Arc<SourceCaster>,
    has_raw_text: bool,
}

#[async_trait]
impl Reader for LoggedRows {
    fn layout(&self) -> Layout {
        self.layout.clone()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < request.limit.bytes
            && rows.len() < request.limit.rows
            && let Some(row) = self.rows.next()
        {
            bytes += row.size();
            rows.push(row);
        }
        if rows.is_empty() {
            return Ok(None);
        }
        if request.native == Some(Format::Text.name()) {
            return Ok(Some(Batch::Native { bytes: as_text(&rows, bytes).into(), rows: rows.len() }));
        }
        let (binary, keeps_raw_text) = (self.as_binary(&rows).await?, request.native == Some(WITH_RAW_TEXT));
        let decode = |rows: &Rows| codec::decode(rows, &self.columns, &self.layout.schema, keeps_raw_text);
        Ok(Some(Batch::Arrow(match decode(&binary) {
            Err(_) if self.has_raw_text => {
                decode(&codec::without_invalid_text(&binary, &self.columns, keeps_raw_text, request.rejects)?)?
            }
            batch => batch?,
        })))
    }
}

fn as_text(rows: &[Row], bytes: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes);
    for row in rows {
        for cell in row.cells() {
            match cell {
                Cell::Value(value) => escape(value, &mut text),
                Cell::Null | Cell::Unchanged => text.extend_from_slice(br"\N"),
            }
            text.push(b'\t');
        }
        text.pop();
        text.push(b'\n');
    }
    text
}

fn needs_server(column: &Column) -> bool {
    !matches!(column.kind, Kind::Text | Kind::Other | Kind::Jsonb | Kind::Bool | Kind::Int2 | Kind::Int4 | Kind::Int8)
}

impl LoggedRows {
    async fn as_binary(&self, rows: &[Row]) -> Result<Rows> {
        let cast = match self.columns.iter().any(needs_server) {
            true => self.caster.cast(&self.casting(rows)?).await?,
            false => Vec::new(),
        };
        let mut cast_rows = cast.iter().flat_map(|some| {
            [0].iter().chain(&some.ends).zip(&some.ends).map(|(start, end)| binary_cells(&some.bytes[*start..*end]))
        });
        let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(rows.len()));
        for row in rows {
            let mut cast_cells = cast_rows.next().transpose()?.unwrap_or_default().into_iter();
            bytes.put_u16(self.columns.len() as u16);
            for (cell, column) in row.cells().zip(&self.columns) {
                match (needs_server(column), cell) {
                    (true, _) => {
                        put_cell(cast_cells.next().ok_or_else(|| malformed("a value is missing"))?, &mut bytes)
                    }
                    (false, Cell::Value(text)) => {
                        put_parsed(&column.kind, text, &mut bytes).ok_or_else(|| malformed("a number is none"))?
                    }
                    (false, _) => put_cell(None, &mut bytes),
                }
            }
            ends.push(bytes.len());
        }
        Ok(Rows { bytes: bytes.into(), ends })
    }

    /// A query for the values that the server must parse. It leaves their types unlimited, since they fit already.
    fn casting(&self, rows: &[Row]) -> Result<String> {
        let cast = || self.columns.iter().filter(|column| needs_server(column)).enumerate();
        let value = |(place, column): (usize, &Column)| {
            column.decodable(&format!("column{}::text::pg_catalog.{}", place + 1, identifier(column.type_.name())))
        };
        let constant = |(cell, column): (Cell, &Column)| match cell {
            Cell::Value(text) => str::from_utf8(text)
                .map(literal)
                .map_err(|_| Error::user(format!("a value of {} is not UTF-8", column.name))),
            Cell::Null | Cell::Unchanged => Ok("NULL".to_owned()),
        };
        let tuple = |row: &Row| {
            let cells = row.cells().zip(&self.columns).filter(|(_, column)| needs_server(column));
            Ok(format!("({})", cells.map(constant).collect::<Result<Vec<_>>>()?.join(",")))
        };
        let tuples = rows.iter().map(tuple).collect::<Result<Vec<_>>>()?;
        Ok(format!(
            "SELECT {} FROM (VALUES {}) AS logged",
            cast().map(value).collect::<Vec<_>>().join(", "),
            tuples.join(",")
        ))
    }
}

fn put_cell(cell: Option<&[u8]>, out: &mut Vec<u8>) {
    out.put_i32(cell.map_or(-1, |cell| cell.len() as i32));
    out.put_slice(cell.unwrap_or_default());
}

fn put_parsed(kind: &Kind, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let number = || str::from_utf8(text).ok()?.parse::<i64>().ok().map(i64::to_be_bytes);
    match kind {
        Kind::Bool => put_cell(Some(&[u8::from(text == b"t")]), out),
        Kind::Int2 => put_cell(Some(&number()?[6..]), out),
        Kind::Int4 => put_cell(Some(&number()?[4..]), out),
        Kind::Int8 => put_cell(Some(&number()?), out),
        Kind::Jsonb => put_cell(Some(&[codec::JSONB_VERSION, text].concat()), out),
        _ => put_cell(Some(text), out),
    }
    Some(())
}
