//! Inserts a batch row by row, on its connection's thread, so that a row that is refused costs only itself.

use arrow::array::{Array, RecordBatch};
use drover_common::Error;
use drover_connector_api::convert::{Faults, Reason, dirty_row};
use drover_connector_api::{Batch, DirtyRow, originals};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, Statement};

use super::affinity::stored;
use super::cells::{Cells, Conversion};
use super::table::Insertion;
use crate::sqlite::failure::Fallible;
use crate::sqlite::values::{self, Values};

#[derive(Default)]
pub struct Inserted {
    pub written: u64,
    /// Rows that were ignored, since the table has their key.
    pub skipped: u64,
    pub dirty: Vec<DirtyRow>,
}

/// The column at fault, if one is known, and the reason.
type Refusal = (Option<String>, Reason);

struct Inserter<'a> {
    sqlite: &'a Connection,
    insertion: &'a Insertion,
    statement: Statement<'a>,
    inserted: Inserted,
}

pub fn insert(sqlite: &Connection, insertion: &Insertion, conversion: &Conversion, batch: Batch) -> Fallible<Inserted> {
    let statement = sqlite.prepare(&insertion.sql)?;
    let mut inserter = Inserter { sqlite, insertion, statement, inserted: Inserted::default() };
    match batch {
        Batch::Arrow(batch) => inserter.arrow_rows(batch, conversion)?,
        Batch::Native { bytes, .. } => inserter.native_rows(&bytes)?,
    }
    Ok(inserter.inserted)
}

impl Inserter<'_> {
    fn native_rows(&mut self, bytes: &[u8]) -> Fallible<()> {
        for row in Values(bytes).collect::<Vec<_>>().chunks(self.insertion.columns.len()) {
            if let Some((column, reason)) = self.row(row.iter().copied())? {
                self.inserted.dirty.push(values::dirty_row(row, column, reason));
            }
        }
        Ok(())
    }

    fn arrow_rows(&mut self, batch: RecordBatch, conversion: &Conversion) -> Fallible<()> {
        let (Insertion { source, columns, .. }, mut faults) = (self.insertion, Faults::default());
        let (batch, originals) = &originals::detach(batch, source.fields().len())?;
        let mut cells = Vec::new();
        for (place, (field, column)) in source.fields().iter().zip(columns).enumerate() {
            let faults = if column.is_generated { &mut Faults::default() } else { &mut faults };
            // A column that was changed has none.
            cells.push(match originals.get(place).filter(|originals| originals.null_count() == 0) {
                Some(originals) => Cells::Encoded(originals.clone()),
                None => conversion.cells(field, batch.column(place), column.declared, faults)?,
            });
        }
        self.inserted.dirty.extend(faults.iter().map(|(row, column, why)| dirty_row(batch, row, Some(column), why)));
        for row in (0..batch.num_rows()).filter(|row| !faults.contains(*row)) {
            if let Some((column, reason)) = self.row(cells.iter().map(|column| column.value(row)))? {
                self.inserted.dirty.push(dirty_row(batch, row, column.as_deref(), reason));
            }
        }
        Ok(())
    }

    fn row<'v>(&mut self, values: impl Iterator<Item = ValueRef<'v>>) -> Fallible<Option<Refusal>> {
        let written = self.insertion.columns.iter().zip(values).filter(|(column, _)| !column.is_generated);
        let mut scratch = Vec::new();
        for (place, (column, value)) in written.enumerate() {
            let value = match value {
                ValueRef::Null if column.refuses_null => Err("the column takes no NULL".to_owned()),
                value => stored(value, column.declared, &mut scratch),
            };
            match value {
                Ok(value) => self.statement.raw_bind_parameter(place + 1, value)?,
                Err(reason) => return Ok(Some((Some(column.name.clone()), reason))),
            }
        }
        if !self.insertion.has_triggers {
            return self.execute();
        }
        // A trigger's `RAISE(FAIL)` reports an error, but keeps the row.
        self.sqlite.execute_batch("SAVEPOINT drover_row")?;
        let refusal = self.execute()?;
        if refusal.is_some() {
            self.sqlite.execute_batch("ROLLBACK TO drover_row")?;
        }
        self.sqlite.execute_batch("RELEASE drover_row")?;
        Ok(refusal)
    }

    fn execute(&mut self) -> Fallible<Option<Refusal>> {
        match self.statement.raw_execute() {
            Ok(0) if self.insertion.skips_duplicates => self.inserted.skipped += 1,
            Ok(0) => return Ok(Some((None, "a trigger of the table skipped the row".to_owned()))),
            Ok(_) => self.inserted.written += 1,
            Err(error) if !is_about_the_row(&error) => return Err(error.into()),
            Err(error) if self.sqlite.is_autocommit() => {
                return Err(Error::user(format!("a trigger rolled the whole split back: {error}")).into());
            }
            Err(error) => return Ok(Some((None, error.to_string()))),
        }
        Ok(None)
    }
}

fn is_about_the_row(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig)
    )
}
