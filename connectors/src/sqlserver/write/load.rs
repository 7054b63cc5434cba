//! Loads some batches by one statement. If the server refuses a row, they are halved until that row stands alone.

use std::iter::once;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::dirty_row;
use tiberius::{ColumnData, SqlBulkCopyOption, TokenRow};

use super::cells::Encoded;
use super::destination::Destination;
use super::statements::{self, ROW_NUMBER, STAGE};
use crate::sqlserver::connection::{Connection, first_value};
use crate::sqlserver::failure::{DriverError, error, is_of_a_row, timed_out};
use crate::sqlserver::quote;

/// The place of a batch, and that of a row in it.
type RowPlace = (usize, usize);

/// Why some rows were not taken.
enum Failure {
    /// At least one of them is at fault.
    Refused(String),
    Other(Error),
}

impl From<DriverError> for Failure {
    fn from(failure: DriverError) -> Self {
        if is_of_a_row(&failure) { Self::Refused(error(failure).to_string()) } else { Self::Other(error(failure)) }
    }
}

pub struct Load<'a> {
    pub connection: &'a mut Connection,
    pub destination: &'a Destination,
    /// Whether the driver can load all columns as they are.
    pub is_direct: bool,
    pub batches: &'a [Encoded],
}

impl<'a> Load<'a> {
    /// Returns the server's count of the rows that it took.
    pub async fn run(&mut self, rejects: &mut Rejects) -> Result<u64> {
        let batches = self.batches.iter().enumerate();
        let all: Vec<RowPlace> = batches.flat_map(|(at, batch)| batch.rows.iter().map(move |row| (at, *row))).collect();
        let (mut pending, mut written) = (Vec::from_iter((!all.is_empty()).then_some(&all[..])), 0);
        while let Some(rows) = pending.pop() {
            self.connection.execute("SAVE TRANSACTION drover").await?;
            let reason = match self.send(rows).await {
                Ok(count) if count == rows.len() as u64 => {
                    written += count;
                    continue;
                }
                Ok(_) => "the table passed over it, as an index with IGNORE_DUP_KEY does".to_owned(),
                Err(Failure::Refused(reason)) => reason,
                Err(Failure::Other(error)) => return Err(error),
            };
            // It fails if the error has ended the transaction, as one in a trigger does.
            match self.connection.execute("ROLLBACK TRANSACTION drover").await {
                Err(error) if !error.is_retryable() => {
                    return Err(Error::user(format!("a row has ended its split's transaction: {reason}")));
                }
                undone => undone?,
            }
            match rows {
                [(batch, row)] => rejects.add(dirty_row(&self.batches[*batch].original, *row, None, reason))?,
                _ => pending.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
            }
        }
        Ok(written)
    }

    async fn send(&mut self, rows: &[RowPlace]) -> Result<u64, Failure> {
        let (destination, batches) = (self.destination, self.batches);
        if self.is_direct && !batches.iter().any(|batch| batch.needs_stage) {
            let names = destination.columns().map(|(_, column)| quote::name(&column.name)).collect();
            let values =
                rows.iter().map(|&(batch, row)| token_row(batches[batch].columns.iter().map(|column| column.get(row))));
            return self.bulk_load(&destination.table, names, values).await;
        }
        self.fill_stage(rows).await?;
        for (sql, reason) in statements::guards(destination) {
            if self.count(&sql).await? > 0 {
                return Err(Failure::Refused(reason));
            }
        }
        self.count(&format!("{}; DROP TABLE {STAGE}", statements::apply_stage(destination))).await
    }

    async fn fill_stage(&mut self, rows: &[RowPlace]) -> Result<(), Failure> {
        let (destination, batches) = (self.destination, self.batches);
        self.connection.try_rows(&statements::create_stage(destination)).await?;
        let names = destination.written.iter().copied().map(statements::stage_column);
        let values = rows.iter().zip(0..).map(|(&(batch, row), number)| {
            let cells = batches[batch].columns.iter().map(|column| column.staged(row));
            token_row(once(ColumnData::I32(Some(number))).chain(cells))
        });
        self.bulk_load(STAGE, once(ROW_NUMBER.to_owned()).chain(names).collect(), values).await?;
        for (number, &(batch, row)) in rows.iter().enumerate() {
            for (column, place) in batches[batch].columns.iter().zip(&destination.written) {
                if column.is_too_long_for_bulk(row) {
                    let (value, timeout) = (column.get(row), self.connection.socket_timeout);
                    let (sql, client) = (statements::set_long_value(*place, number), &mut self.connection.client);
                    within(timeout, client.execute(sql, &[&value])).await?;
                }
            }
        }
        Ok(())
    }

    async fn count(&mut self, sql: &str) -> Result<u64, Failure> {
        let count = first_value(self.connection.try_rows(sql).await?).and_then(|count| count.parse().ok());
        count.ok_or_else(|| Failure::Other(Error::system("the server gave no count of rows")))
    }

    /// Without its options, a bulk load would pass over checks and triggers, and put defaults in the place of NULL.
    async fn bulk_load(
        &mut self,
        table: &str,
        names: Vec<String>,
        rows: impl Iterator<Item = TokenRow<'a>> + Send,
    ) -> Result<u64, Failure> {
        use SqlBulkCopyOption::{CheckConstraints, FireTriggers, KeepIdentity, KeepNulls};
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let (timeout, client) = (self.connection.socket_timeout, &mut self.connection.client);
        let loading = async {
            let options = CheckConstraints | FireTriggers | KeepIdentity | KeepNulls;
            let mut request = client.bulk_insert_with_options(table, &names, options, &[]).await?;
            for row in rows {
                request.send(row).await?;
            }
            request.finalize().await
        };
        Ok(within(timeout, loading).await?.rows_affected().last().copied().unwrap_or(0))
    }
}

fn token_row<'a>(cells: impl Iterator<Item = ColumnData<'a>>) -> TokenRow<'a> {
    let mut row = TokenRow::with_capacity(cells.size_hint().0);
    cells.for_each(|cell| row.push(cell));
    row
}

/// The driver limits its waits for a reply, but not those for sending.
async fn within<T>(timeout: Duration, sending: impl Future<Output = Result<T, DriverError>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(timeout, sending).await.map_err(|_| Failure::Other(timed_out()))??)
}
