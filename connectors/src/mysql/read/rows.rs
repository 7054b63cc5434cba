//! Reads one split with one query, which is one point in time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::batch::WITH_RAW_TEXT;
use drover_connector_api::convert::Faults;
use drover_connector_api::{Batch, BatchLimit, Layout, ReadRequest, Reader, Rejects};
use mysql_common::io::ParseBuf;

use super::columns::{self, Decoder, Values, ZeroDates};
use super::loan::Loan;
use super::moments::{Form, Moments};
use super::types::Decoding;
use crate::mysql::wire::{self, Failure};

pub struct Query {
    pub sql: String,
    pub decoding: Decoding,
    /// The `TIMESTAMP` columns that the query sends again at the end of each row, as microseconds since 1970.
    pub resent: Vec<usize>,
    /// Whether a time that could be either of two instants is taken as the second, and not made a dirty row.
    pub takes_second_pass: bool,
    /// For errors.
    pub name: String,
}

const AMBIGUOUS: &str = "is in an hour that the session's clocks showed twice, and this query does not tell which; \
    set common.column.timeZone to UTC, or cast it to DATETIME";

pub struct Rows<'a> {
    /// It is given back once the result has ended.
    loan: Loan<'a>,
    statement: u32,
    name: String,
    schema: SchemaRef,
    /// One for each cell of a row. Each field has its own, and there is one more for each resent column.
    decoders: Vec<Decoder>,
    /// The field that each of those extra decoders fills.
    resent: Vec<usize>,
    zero_dates: ZeroDates,
    takes_second_pass: bool,
}

impl<'a> Rows<'a> {
    pub async fn open(mut loan: Loan<'a>, query: Query) -> Result<Self> {
        let Query { sql, decoding, resent, takes_second_pass, name } = query;
        loan.make_stoppable().await.map_err(|failure| failure.at(&name))?;
        let connection = loan.connection()?;
        let zero_dates = if connection.address.refuses_zero_dates { ZeroDates::Dirty } else { ZeroDates::Null };
        let (statement, columns) = connection.client.start(&sql).await.map_err(|failure| failure.at(&name))?;
        let own = &columns[..columns.len().saturating_sub(resent.len())];
        let (fields, values): (Vec<_>, Vec<_>) =
            own.iter().map(|column| decoding.describe(column)).collect::<Result<_>>()?;
        let extra = resent.iter().map(|_| Values::Moments(Moments::new(Form::Epoch)));
        let decoders = values.into_iter().chain(extra).map(Decoder::new).collect();
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { loan, statement, name, schema, decoders, resent, zero_dates, takes_second_pass })
    }

    /// Decodes rows up to the limit, and returns their number.
    async fn fill(&mut self, limit: BatchLimit) -> wire::Result<usize> {
        if self.loan.is_given_back() {
            return Ok(0);
        }
        let connection = self.loan.connection().map_err(Failure::Broken)?;
        let (mut rows, mut bytes) = (0, 0);
        while rows < limit.rows && bytes < limit.bytes {
            let Some(packet) = connection.client.row().await? else {
                connection.client.close(self.statement).await?;
                self.loan.give_back().await?;
                return Ok(rows);
            };
            decode(packet, rows, &mut self.decoders).ok_or_else(Failure::garbled)?;
            (rows, bytes) = (rows + 1, bytes + packet.len());
        }
        Ok(rows)
    }

    fn finish(&mut self, rows: usize, native: Option<&str>, rejects: &mut Rejects) -> Result<RecordBatch> {
        let keeps_zero_dates = native.is_some() && self.zero_dates == ZeroDates::Null;
        let zero_dates = if keeps_zero_dates { ZeroDates::Keep } else { self.zero_dates };
        let (mut faults, mut arrays) = (Faults::default(), Vec::new());
        let (fields, width) = (self.schema.fields(), self.schema.fields().len());
        for (cell, decoder) in self.decoders.iter_mut().enumerate() {
            let place = cell.checked_sub(width).map_or(cell, |extra| self.resent[extra]);
            let field = &fields[place];
            let ambiguous = decoder.take_ambiguous();
            if !self.resent.contains(&cell) {
                let nulled = decoder.settle(zero_dates, field.name(), &mut faults);
                rejects.tally(columns::NULLED_DATES, nulled);
                if !self.takes_second_pass {
                    ambiguous.into_iter().for_each(|row| faults.add(row, field.name(), AMBIGUOUS));
                }
            }
            arrays.push(decoder.finish(field, rows, native == Some(WITH_RAW_TEXT), &mut faults)?);
            arrays.swap(place, cell);
        }
        arrays.truncate(width);
        columns::sound_rows(&self.schema, arrays, &faults, rejects)
    }
}

/// A row is a zero byte, a bit for each NULL from the third bit on, and the other cells.
#[inline]
fn decode(packet: &[u8], row: usize, decoders: &mut [Decoder]) -> Option<()> {
    let (nulls, cells) = packet.get(1..)?.split_at_checked((decoders.len() + 2).div_ceil(8))?;
    let mut cells = ParseBuf(cells);
    for (bit, decoder) in (2..).zip(decoders) {
        if nulls[bit / 8] >> (bit % 8) & 1 == 0 { decoder.push(row, &mut cells)? } else { decoder.push_null(row) }
    }
    cells.is_empty().then_some(())
}

#[async_trait]
impl Reader for Rows<'_> {
    fn layout(&self) -> Layout {
        columns::layout(&self.schema)
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let rows = self.fill(request.limit).await.map_err(|failure| failure.at(&self.name))?;
        if rows == 0 {
            return Ok(None);
        }
        Ok(Some(Batch::Arrow(self.finish(rows, request.native, request.rejects)?)))
    }
}
