//! Writes one batch, on the connection's thread, and finds the rows that Oracle refuses.

use arrow::array::{Array, ArrayRef, RecordBatch};
use drover_common::Result;
use drover_connector_api::convert::Faults;
use oracledb::{ErrorKind, ToDbValue};

use super::cells::{Cells, Conversion, length};
use super::table::{Insertion, Statement, Verb};
use crate::oracle::connection::error;
use crate::oracle::decode::Kind;

/// A row with a longer value is sent alone, since every row of an array gets the room of the longest.
const MOST_BYTES_IN_ARRAY: usize = 4000;
/// Oracle may take a longer value for a LONG, which MERGE does not allow. The driver counts four bytes for each.
const MOST_BYTES_IN_MERGE: usize = 1000;
const DUPLICATE_KEY: usize = 1;

#[derive(Default)]
pub struct Inserted {
    pub written: u64,
    /// The empty texts and bytes that became NULL.
    pub emptied: u64,
    /// The rows that were not sent.
    pub faults: Faults,
    /// The rows that Oracle refused, with its words.
    pub refused: Vec<(usize, String)>,
}

/// Neighbours of one shape are sent together, so the rows keep their order.
#[derive(PartialEq, Eq)]
struct Shape {
    empty_lobs: Vec<usize>,
    is_long: bool,
}

pub fn insert(oracle: &oracledb::Connection, insertion: &Insertion, batch: &RecordBatch) -> Result<Inserted> {
    let mut faults = Faults::default();
    let arrays = insertion.caster.columns(batch, &mut faults)?;
    let mut cells = Vec::new();
    for (place, (target, cast)) in insertion.columns.iter().zip(&arrays).enumerate() {
        let (field, original) = (insertion.source.field(place), batch.column(place));
        cells.push(Conversion { target, field, original, cast, charset: &insertion.charset }.cells(&mut faults)?);
        if !insertion.empty_as_null && matches!(target.kind, Kind::Number | Kind::Float | Kind::Double) {
            let empty = (0..batch.num_rows()).filter(|&row| length(original, row) == Some(0));
            empty.for_each(|row| faults.add(row, field.name(), "\"\" is not a number, and emptyAsNull is false"));
        }
        if insertion.key.contains(&place) {
            let absent = (0..batch.num_rows()).filter(|&row| cast.is_null(row) || length(cast, row) == Some(0));
            absent.for_each(|row| faults.add(row, field.name(), "a key that is NULL or empty matches no row"));
        }
    }
    let mut sender = Sender { oracle, insertion, cells: &cells, outcome: Inserted::default() };
    let has_lengths = |place: &usize| matches!(insertion.columns[*place].kind, Kind::Text | Kind::Bytes);
    let sized: Vec<usize> = (0..arrays.len()).filter(has_lengths).collect();
    let rows: Vec<(usize, Shape)> = (0..batch.num_rows())
        .filter(|&row| !faults.contains(row))
        .map(|row| (row, sender.shape(&arrays, &sized, row)))
        .collect();
    for alike in rows.chunk_by(|one, next| one.1 == next.1) {
        let places: Vec<usize> = alike.iter().map(|(row, _)| *row).collect();
        sender.send_alike(&places, &alike[0].1).map_err(error)?;
    }
    Ok(Inserted { faults, ..sender.outcome })
}

struct Sender<'a> {
    oracle: &'a oracledb::Connection,
    insertion: &'a Insertion,
    cells: &'a [Box<dyn Cells + 'a>],
    outcome: Inserted,
}

type Sent<T = ()> = Result<T, oracledb::Error>;

impl Sender<'_> {
    fn merges(&self) -> bool {
        !self.insertion.key.is_empty()
    }

    fn shape(&mut self, arrays: &[ArrayRef], sized: &[usize], row: usize) -> Shape {
        let limit = if self.merges() { MOST_BYTES_IN_MERGE } else { MOST_BYTES_IN_ARRAY };
        let mut shape = Shape { empty_lobs: Vec::new(), is_long: false };
        for &place in sized {
            match length(&arrays[place], row) {
                Some(0) if self.insertion.columns[place].is_lob() => shape.empty_lobs.push(place),
                Some(0) => self.outcome.emptied += 1,
                Some(bytes) => shape.is_long |= bytes > limit,
                None => {}
            }
        }
        shape
    }

    fn send_alike(&mut self, rows: &[usize], shape: &Shape) -> Sent {
        let statement = |verb| self.insertion.statement(&shape.empty_lobs, verb);
        let has_values = self.insertion.key.len() < self.insertion.columns.len();
        if shape.is_long && self.merges() && has_values {
            let (update, insert) = (statement(Verb::Update), statement(Verb::Insert));
            return rows.iter().try_for_each(|&row| self.send_one(&[&update, &insert], row));
        }
        let statement = statement(if self.merges() { Verb::Merge } else { Verb::Insert });
        let per_call = if shape.is_long { 1 } else { self.insertion.rows_per_call };
        rows.chunks(per_call).try_for_each(|rows| self.send(&statement, rows))
    }

    /// An array that fails keeps the rows before the bad one, and the driver does not say how many. So it is undone,
    /// and sent again in halves.
    fn send(&mut self, statement: &Statement, rows: &[usize]) -> Sent {
        if let [row] = *rows {
            return self.send_one(&[statement], row);
        }
        self.oracle.execute("SAVEPOINT drover", &[])?;
        match self.execute(statement, rows) {
            Ok(count) => self.count(count, rows.len()),
            Err(failure) if row_fault(&failure).is_some() => {
                self.oracle.execute("ROLLBACK TO SAVEPOINT drover", &[])?;
                rows.chunks(rows.len().div_ceil(2)).try_for_each(|half| self.send(statement, half))?;
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Tries the statements until one takes the row.
    fn send_one(&mut self, statements: &[&Statement], row: usize) -> Sent {
        let attempt = || {
            let mut counts = statements.iter().map(|statement| self.execute(statement, &[row]));
            counts.find(|count| !matches!(count, Ok(0))).unwrap_or(Ok(0))
        };
        let sent = match attempt() {
            // Another session has committed the key meanwhile, so the row now has its match.
            Err(failure) if self.merges() && row_fault(&failure) == Some(DUPLICATE_KEY) => attempt(),
            sent => sent,
        };
        match sent {
            Ok(count) => self.count(count, 1),
            Err(failure) if row_fault(&failure).is_some() => {
                self.outcome.refused.push((row, error(failure).to_string()))
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// A MERGE of nothing but a key does not count the rows that it finds.
    fn count(&mut self, affected: u64, sent: usize) {
        self.outcome.written +=
            if self.insertion.key.len() == self.insertion.columns.len() { sent as u64 } else { affected };
    }

    fn execute(&self, statement: &Statement, rows: &[usize]) -> Sent<u64> {
        let of_row = |row: usize| statement.bound.iter().map(move |&place| self.cells[place].cell(row));
        let values: Vec<&dyn ToDbValue> = rows.iter().flat_map(|&row| of_row(row)).collect();
        let width = statement.bound.len();
        let binds: Vec<&[&dyn ToDbValue]> = (0..rows.len()).map(|row| &values[row * width..][..width]).collect();
        Ok(self.oracle.execute_batch(&statement.sql, &binds[..])?.rows_affected())
    }
}

/// The error's number, if a row's own values are to blame.
fn row_fault(failure: &oracledb::Error) -> Option<usize> {
    let ErrorKind::DbError(refusal) = failure.kind() else { return None };
    let code = refusal.code();
    let breaks_constraint = matches!(code, DUPLICATE_KEY | 1400 | 1402 | 1407 | 2290 | 2291 | 2292);
    let is_too_large = matches!(code, 1401 | 1426 | 1438 | 1450 | 1461 | 1873 | 12899);
    let is_invalid = matches!(code, 1410 | 1476 | 1722 | 1841 | 1878 | 40441 | 40587);
    let has_no_partition = matches!(code, 14300 | 14400 | 14402);
    let is_from_trigger = matches!(code, 20000..=20999);
    (breaks_constraint || is_too_large || is_invalid || has_no_partition || is_from_trigger).then_some(code)
}
