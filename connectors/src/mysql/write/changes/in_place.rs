//! Replaces whole rows where they stand, so that the server leaves alone the indexes whose columns keep their values.
//! In a table without such indexes, deleting the rows and loading them again is quicker.

use drover_common::Result;
use drover_connector_api::changes::Updates;

use super::deletes::key_conditions;
use super::literals::{Constants, Operand};
use super::missing_rows;
use crate::mysql::wire::Client;
use crate::mysql::write::table::Table;

/// Its only unique key must be the one by which rows are found, so that no row can replace another.
pub async fn suits(client: &mut Client, table: &Table, key: &[String]) -> Result<bool> {
    let parts = client.query(&format!("SHOW INDEX FROM {}", table.name)).await?;
    let unique: Vec<usize> = (0..parts.rows.len()).filter(|row| parts.get(*row, "Non_unique") == Some("0")).collect();
    let is_of_key = |row: &usize| {
        parts.get(*row, "Key_name") == Some("PRIMARY")
            && parts.get(*row, "Sub_part").is_none()
            && key.iter().any(|name| parts.get(*row, "Column_name") == Some(name.as_str()))
    };
    let has_other_indexes = parts.rows.len() > unique.len();
    Ok(has_other_indexes
        && unique.len() == key.len()
        && unique.iter().all(is_of_key)
        && table.generated_columns().next().is_none())
}

pub fn are_whole(updates: &Updates, table: &Table) -> bool {
    !updates.moves_keys && updates.rows.columns.len() == table.columns().len() + table.omitted.len()
}

/// `REPLACE` would add a row that is missing, and does not count one that it leaves as it was.
pub async fn refuse_missing(client: &mut Client, table: &Table, columns: &[Operand], keys: &[Constants]) -> Result<()> {
    let start = format!("SELECT COUNT(*) FROM {} FORCE INDEX (PRIMARY) WHERE ", table.name);
    for (condition, count) in key_conditions(columns, keys) {
        client.send(&[start.as_bytes(), &condition].concat()).await?;
        if client.reply_with_rows().await.map_err(|failure| failure.at(&table.name))?.value() != Some(count) {
            return Err(missing_rows(table));
        }
    }
    Ok(())
}
