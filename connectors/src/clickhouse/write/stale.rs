//! Deletes the old rows that a `ReplacingMergeTree` would not replace with the staged ones.
//!
//! The engine keeps the row with the highest version, and never merges two partitions. So an old row is *stale* if the
//! new row of its key has a lower version, or lies in another partition.
//!
//! A stale row is named by its partition, key and version, which no new row shares. So deleting it again, as a frozen
//! worker might, does no harm. The statement holds constants only: one that read the staging table would block all
//! later mutations once that table is gone, and would not run on a replica.

use drover_common::{Error, Result, failpoint};
use serde::{Deserialize, Serialize};

use super::commit::{self, Transfer};
use crate::clickhouse::definition::{Definition, STAGE_PREFIX};
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::{self, TableName};

const ROWS_PER_QUERY: usize = 500_000;
/// A statement's text is limited to 256 KiB.
const ROWS_PER_STATEMENT: usize = 6000;

/// How a table tells rows apart. This is stored in receipts, and all of it is SQL.
#[derive(Clone, Serialize, Deserialize)]
pub struct StaleRows {
    key: String,
    version: String,
}

impl StaleRows {
    /// `None` if the table replaces every row by itself.
    pub fn of(table: &Definition) -> Option<Self> {
        let version = table.version_column().map_or_else(|| "0".to_owned(), |column| quote::name(&column));
        table.may_keep_old_rows().then(|| Self { key: table.sorting_key.clone(), version })
    }

    /// Of two such rows, neither would replace the other.
    pub async fn refuse_split_keys(&self, link: &Link, Transfer { from, to }: &Transfer) -> Result<()> {
        let sql = format!("SELECT 1 FROM {from} GROUP BY {} HAVING uniqExact(_partition_id) > 1 LIMIT 1", self.key);
        match link.column(&sql).await?.is_empty() {
            true => Ok(()),
            false => Err(Error::user(format!(
                "two of the source's rows have the same ({}) but belong in different partitions of {}, which would \
                 keep both; read each key once",
                self.key, to.table
            ))),
        }
    }

    pub async fn delete(&self, link: &Link, Transfer { from, to }: &Transfer) -> Result<()> {
        let Self { key, version } = self;
        let (key_bytes, row) = (
            format!("formatRow('RowBinary', {key})"),
            format!("hex(sipHash128(formatRow('RowBinary', {key}, {version})))"),
        );
        let stale = format!(
            "SELECT DISTINCT old.drover_partition, old.drover_row FROM (\
               SELECT {key_bytes} AS drover_key, _partition_id AS drover_partition, {version} AS drover_version, \
               {row} AS drover_row FROM {to} WHERE ({key}) IN (SELECT {key} FROM {from})) AS old \
             JOIN (SELECT {key_bytes} AS drover_key, any(_partition_id) AS drover_partition, \
               max({version}) AS drover_version FROM {from} GROUP BY drover_key) AS new \
             ON old.drover_key = new.drover_key \
             WHERE old.drover_partition != new.drover_partition OR old.drover_version > new.drover_version \
             ORDER BY old.drover_partition LIMIT {ROWS_PER_QUERY} SETTINGS transform_null_in = 1, final = 0"
        );
        loop {
            let found: Vec<[String; 2]> = link.rows(&stale).await?;
            let partitions = found.chunk_by(|one, next| one[0] == next[0]);
            for rows in partitions.flat_map(|rows| rows.chunks(ROWS_PER_STATEMENT)) {
                let list = rows.iter().map(|[_, row]| quote::text(row)).collect::<Vec<_>>().join(",");
                let partition = quote::text(&rows[0][0]);
                let sql = format!("ALTER TABLE {to} DELETE IN PARTITION ID {partition} WHERE {row} IN ({list})");
                link.try_execute(&sql, &[("mutations_sync", "2")]).await??;
                failpoint::reach("between-deletes");
            }
            if found.len() < ROWS_PER_QUERY {
                return Ok(());
            }
        }
    }
}

/// Makes a local table with the target's keys and partitions, for a target whose parts cannot be staged.
pub async fn create_scratch(link: &Link, table: &Definition, scratch: &TableName) -> Result<()> {
    let Definition { name, partition_key, sorting_key, .. } = table;
    let partitions = if partition_key.is_empty() { "tuple()" } else { partition_key };
    link.execute(&format!(
        "CREATE TABLE {scratch} AS {name} ENGINE = MergeTree PARTITION BY {partitions} ORDER BY ({sorting_key}) \
         SETTINGS allow_nullable_key = 1"
    ))
    .await
}

/// Fails if the account could not delete stale rows. Leaves nothing behind.
pub async fn rehearse(link: &Link, table: &Definition) -> Result<()> {
    let trial = table.name.beside(format!("{STAGE_PREFIX}trial-{}", uuid::Uuid::new_v4().simple()));
    let tried = async {
        create_scratch(link, table, &trial).await?;
        let deleted = link.execute(&format!("ALTER TABLE {trial} DELETE WHERE 0")).await;
        commit::drop_table(link, &trial).await.and(deleted)
    };
    tried.await.map_err(|error| {
        error.context(format!(
            "{} keeps an old row whose version falls or whose partition changes, so Drover must find and delete \
             those. That takes CREATE TABLE, DROP TABLE, SELECT and ALTER DELETE on the database",
            table.name.table
        ))
    })
}
