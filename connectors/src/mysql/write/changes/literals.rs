//! Changed rows as SQL constants, which stand for just what loading them would store.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use drover_common::Result;
use drover_connector_api::changes::ChangedRows;
use drover_connector_api::{Batch, BatchLimit, ReadRequest, Reader, Rejects};

use super::named_columns;
use crate::mysql::quote;
use crate::mysql::write::Shared;
use crate::mysql::write::chunk::{Chunk, EXPRESSION, NULL, push_quoted};
use crate::mysql::write::column::{Kind, TargetColumn};
use crate::mysql::write::link::Link;
use crate::mysql::write::raw_text::has_same_charset;
use crate::mysql::write::table::Table;
use crate::mysql::write::writer::Part;

/// SQL for each value, which may hold any bytes. `None` is NULL.
pub type Constants = Vec<Option<Vec<u8>>>;

pub struct Literals {
    reader: Box<dyn Reader>,
    pub part: Part,
    pub columns: Vec<Operand>,
}

pub struct Operand {
    pub column: TargetColumn,
    /// Its text comes in the column's own character set.
    is_raw: bool,
}

impl Literals {
    pub async fn open(sink: &Shared, link: &mut Link, table: &Table, rows: ChangedRows) -> Result<Self> {
        let (layout, columns) = (rows.reader.layout(), named_columns(table, &rows.columns)?);
        let part = sink.part(link, table, columns.iter().cloned().enumerate().collect(), &layout).await?;
        let operand = |(place, column): (usize, TargetColumn)| Operand {
            is_raw: part.encoder.raw_text.is_some() && has_same_charset(layout.schema.field(place), &column),
            column,
        };
        let columns = columns.into_iter().enumerate().map(operand).collect();
        Ok(Self { reader: rows.reader, part, columns })
    }

    pub async fn next(&mut self, rejects: &mut Rejects) -> Result<Option<Vec<Constants>>> {
        let batch = self.next_batch(rejects).await?;
        batch.map(|batch| self.constants(batch, self.columns.len(), rejects)).transpose()
    }

    pub async fn next_batch(&mut self, rejects: &mut Rejects) -> Result<Option<RecordBatch>> {
        let request = ReadRequest { native: self.part.native, limit: BatchLimit::default(), rejects };
        self.reader.next(request).await?.map(Batch::into_arrow).transpose()
    }

    /// Of the first `width` columns.
    pub fn constants(&mut self, batch: RecordBatch, width: usize, rejects: &mut Rejects) -> Result<Vec<Constants>> {
        let mut chunk = Chunk::default();
        self.part.encoder.encode(batch, &mut chunk, rejects)?;
        let row = |line: &[u8]| -> Constants {
            let cells = self.columns[..width].iter().zip(line.split(|byte| *byte == b'\t'));
            cells.map(|(column, cell)| column.constant(cell)).collect()
        };
        Ok(chunk.text.split(|byte| *byte == b'\n').take(chunk.rows()).map(row).collect())
    }
}

impl Operand {
    pub fn name(&self) -> String {
        quote::name(&self.column.name)
    }

    /// `cell` is as `LOAD DATA` takes it. A quoted number would be compared as a double.
    fn constant(&self, cell: &[u8]) -> Option<Vec<u8>> {
        if cell == NULL {
            return None;
        }
        let quoted = |start: &str, text: &[u8], end: &str| {
            let mut sql = format!("{start}'").into_bytes();
            push_quoted(text, &mut sql);
            [&sql[..], &b"'"[..], end.as_bytes()].concat()
        };
        // A `CHAR` is read without the spaces that pad it.
        let spaces =
            cell.iter().rev().take_while(|byte| **byte == b' ' && self.column.declared.starts_with("char")).count();
        let text = &cell[..cell.len() - spaces];
        let number = || String::from_utf8_lossy(cell);
        Some(match &self.column.kind {
            _ if let Some(expression) = cell.strip_prefix(EXPRESSION) => expression.to_vec(),
            Kind::Number(DataType::Float32) => {
                format!("{:e}", f64::from(number().parse::<f64>().unwrap_or_default() as f32)).into_bytes()
            }
            Kind::Number(DataType::Float64) => {
                format!("{:e}", number().parse::<f64>().unwrap_or_default()).into_bytes()
            }
            Kind::Number(_) | Kind::Year | Kind::Bits => cell.to_vec(),
            Kind::Bytes => quoted("_binary", cell, ""),
            Kind::Json => quoted("CAST(", cell, " AS JSON)"),
            _ if self.is_raw => quoted(&format!("_{}", self.column.charset), text, ""),
            _ => quoted("", text, ""),
        })
    }

    /// SQL for the column or for one of its constants, under which `a` differs from `A`.
    pub fn exact(&self, sql: &[u8]) -> Vec<u8> {
        let (start, end) = match self.column.kind {
            _ if self.is_raw || self.column.kind == Kind::Bytes => ("CAST(", " AS BINARY)"),
            Kind::Text(_) | Kind::Labels(_) | Kind::Json | Kind::Other => {
                ("CAST(CONVERT(", " USING utf8mb4) AS BINARY)")
            }
            _ => ("", ""),
        };
        [start.as_bytes(), sql, end.as_bytes()].concat()
    }
}

/// The condition that each of the columns has its value.
pub fn all_equal(columns: &[Operand], row: &[Option<Vec<u8>>]) -> Vec<u8> {
    let equal = |(column, value): (&Operand, &Option<Vec<u8>>)| match value {
        Some(value) => [column.name().as_bytes(), &b" = "[..], &value[..]].concat(),
        None => format!("{} IS NULL", column.name()).into_bytes(),
    };
    columns.iter().zip(row).map(equal).collect::<Vec<_>>().join(&b" AND "[..])
}
