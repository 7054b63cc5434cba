//! Updates the rows of which the log has only some values, one at a time.
//!
//! The server checks unique keys after each row, and rows may trade values. So a row that collides waits in the
//! session's variables until the others have changed. XA transactions take no temporary tables.

use drover_common::Result;
use drover_connector_api::Rejects;
use drover_connector_api::changes::{ChangedRows, Updates};

use super::literals::{Constants, Literals, Operand, all_equal};
use super::missing_rows;
use crate::mysql::quote;
use crate::mysql::wire::{self, Client, Reply};
use crate::mysql::write::Shared;
use crate::mysql::write::link::Link;
use crate::mysql::write::table::Table;

const DUPLICATE_KEY: u16 = 1062;

pub async fn run(
    sink: &Shared,
    link: &mut Link,
    table: &Table,
    key_length: usize,
    updates: Vec<Updates>,
    rejects: &mut Rejects,
) -> Result<()> {
    let mut waiting = Vec::new();
    for Updates { rows, .. } in updates {
        let mut literals = Literals::open(sink, link, table, rows).await?;
        while let Some(rows) = literals.next(rejects).await? {
            for change in rows.into_iter().map(|row| Change::new(&literals.columns, key_length, row)) {
                match change.run(link.client(), table).await {
                    Err(failure) if failure.code() == Some(DUPLICATE_KEY) => {
                        waiting.push(take_out(link.client(), table, &change, waiting.len()).await?);
                    }
                    outcome => judge(outcome, table)?,
                }
            }
        }
    }
    for insert in waiting {
        execute(link.client(), &insert).await.map_err(|failure| failure.at(&table.name))?;
    }
    Ok(())
}

/// Changes rows just as the source did, so that none collides. One that has only its key is deleted.
pub async fn in_order(
    sink: &Shared,
    link: &mut Link,
    table: &Table,
    key_length: usize,
    rows: ChangedRows,
    rejects: &mut Rejects,
) -> Result<()> {
    let mut literals = Literals::open(sink, link, table, rows).await?;
    while let Some(rows) = literals.next(rejects).await? {
        for row in rows {
            judge(Change::new(&literals.columns, key_length, row).run(link.client(), table).await, table)?;
        }
    }
    Ok(())
}

struct Change {
    /// From `WHERE` on.
    filter: Vec<u8>,
    /// The quoted name and the new value of each column that is set.
    values: Vec<(String, Vec<u8>)>,
}

impl Change {
    fn new(columns: &[Operand], key_length: usize, mut row: Constants) -> Self {
        let (key, changed) = columns.split_at(key_length);
        let values = row.split_off(key_length).into_iter().map(|value| value.unwrap_or_else(|| b"NULL".to_vec()));
        let values = changed.iter().map(Operand::name).zip(values).collect();
        Self { filter: [b" WHERE ".to_vec(), all_equal(key, &row)].concat(), values }
    }

    /// Returns whether the row was there.
    async fn run(&self, client: &mut Client, table: &Table) -> wire::Result<bool> {
        if self.values.is_empty() {
            let sql = [format!("DELETE FROM {}", table.name).as_bytes(), &self.filter].concat();
            return Ok(execute(client, &sql).await?.affected > 0);
        }
        let set: Vec<Vec<u8>> =
            self.values.iter().map(|(name, value)| [name.as_bytes(), &value[..]].join(&b'=')).collect();
        let sql = [format!("UPDATE {} SET ", table.name).as_bytes(), &set.join(&b','), &self.filter].concat();
        // The first number is that of the rows matched, in every language.
        Ok(execute(client, &sql).await?.info.chars().find(char::is_ascii_digit) == Some('1'))
    }
}

fn judge(was_there: wire::Result<bool>, table: &Table) -> Result<()> {
    if was_there.map_err(|failure| failure.at(&table.name))? { Ok(()) } else { Err(missing_rows(table)) }
}

async fn execute(client: &mut Client, sql: &[u8]) -> wire::Result<Reply> {
    client.send(sql).await?;
    client.reply().await
}

/// Deletes the row, and returns the statement that brings it back with its new values.
async fn take_out(
    client: &mut Client,
    table: &Table,
    Change { filter, values }: &Change,
    number: usize,
) -> Result<Vec<u8>> {
    let stored = table.columns().iter().chain(&table.omitted).filter(|column| !column.generated);
    let names: Vec<String> = stored.map(|column| quote::name(&column.name)).collect();
    let variables: Vec<String> = (0..names.len()).map(|place| format!("@drover_{number}_{place}")).collect();
    let (list, table) = (names.join(", "), &table.name);
    for start in [format!("SELECT {list} INTO {} FROM {table}", variables.join(", ")), format!("DELETE FROM {table}")] {
        execute(client, &[start.as_bytes(), filter].concat()).await.map_err(|failure| failure.at(table))?;
    }
    let value = |(name, variable): (&String, String)| {
        values.iter().find(|(changed, _)| changed == name).map_or(variable.into_bytes(), |(_, value)| value.clone())
    };
    let row = names.iter().zip(variables).map(value).collect::<Vec<_>>().join(&b',');
    Ok([format!("INSERT INTO {table} ({list}) VALUES (").into_bytes(), row, b")".to_vec()].concat())
}
