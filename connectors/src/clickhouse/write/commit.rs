//! Shows hidden rows once, and says what became of an attempt. ClickHouse has no transaction for either.
//!
//! 1. A split is inserted into a staging table that is named after its attempt, and made like the target.
//! 2. With its grant, the worker moves that table's parts to the target, and drops it. No row is written again.
//! 3. A part is in one table or the other. So after a death, whoever settles the attempt moves those that are left.
//!    If the staging table is gone, all were moved.
//! 4. Without a grant, the staging table is only dropped, which also ends a frozen worker's inserts.
//!
//! Where parts cannot be moved, the split waits in a local file, and is inserted with its grant. Nothing then tells how
//! far a dead worker came, so the job stops.

use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::sql::commits::refused_attempts;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::stale::StaleRows;
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::{self, TableName};

const VERSION: u32 = 1;
/// A statement's text is limited to 256 KiB.
const MOVES_PER_STATEMENT: usize = 100;

/// A receipt.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    version: u32,
    connection: usize,
    /// The one that has the staging tables.
    server: String,
    pub effect: Effect,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// Doing it again does no harm.
    Repeatable,
    Untraceable,
    Move(Transfer),
    /// The same, after deleting the old rows that would outlast the new ones.
    Replace(Transfer, StaleRows),
    /// The rows have versions, so one that is inserted twice counts once.
    InsertVersions(Vec<Transfer>),
    /// With the UUID of each new table.
    Exchange(Vec<(Transfer, String)>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Transfer {
    pub from: TableName,
    pub to: TableName,
}

impl Commit {
    pub fn new(link: &Link, connection: usize, effect: Effect) -> Self {
        Self { version: VERSION, connection, server: link.server.id.clone(), effect }
    }

    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

pub fn stage_name(target: &TableName, attempt: &Attempt, role: &str) -> TableName {
    target.beside(format!("{attempt}_{role}"))
}

impl Effect {
    /// Does what is left of it.
    pub async fn complete(&self, link: &Link) -> Result<()> {
        match self {
            Self::Repeatable | Self::Untraceable => {}
            Self::Move(transfer) => transfer.move_parts(link).await?,
            Self::Replace(transfer, stale_rows) => {
                if property(link, &transfer.from, "name").await?.is_some() {
                    stale_rows.delete(link, transfer).await?;
                }
                transfer.move_parts(link).await?;
            }
            Self::InsertVersions(transfers) => {
                for transfer in transfers {
                    transfer.insert_rows(link).await?;
                    failpoint::reach("between-tables");
                }
            }
            Self::Exchange(transfers) => {
                for (transfer, uuid) in transfers {
                    transfer.exchange(link, uuid).await?;
                    failpoint::reach("between-tables");
                }
            }
        }
        Ok(())
    }
}

impl Transfer {
    /// The server runs one query of an id at a time, so a frozen worker's cannot run beside that of its successor.
    async fn execute(&self, link: &Link, sql: &str) -> Result<()> {
        Ok(link.try_execute(sql, &[("query_id", &self.from.table)]).await??)
    }

    async fn move_parts(&self, link: &Link) -> Result<()> {
        let Self { from, to } = self;
        let Some(rows) = property(link, from, "total_rows").await? else { return Ok(()) };
        if rows != "0" {
            let partitions = link.column(&format!("SELECT DISTINCT _partition_id FROM {from}")).await?;
            for some in partitions.chunks(MOVES_PER_STATEMENT) {
                let moves = some.iter().map(|id| format!("MOVE PARTITION ID {} TO TABLE {to}", quote::text(id)));
                self.execute(link, &format!("ALTER TABLE {from} {}", moves.collect::<Vec<_>>().join(", "))).await?;
                failpoint::reach("between-partitions");
            }
            if property(link, from, "total_rows").await?.is_some_and(|rows| rows != "0") {
                return Err(Error::system(format!(
                    "{from} keeps rows that the account cannot see; check its row policies"
                )));
            }
        }
        drop_table(link, from).await
    }

    async fn insert_rows(&self, link: &Link) -> Result<()> {
        let Self { from, to } = self;
        let columns =
            link.column(&format!("SELECT name FROM system.columns WHERE {}", from.condition("table"))).await?;
        if columns.is_empty() {
            return Ok(());
        }
        let columns = quote::names(columns);
        let settings = "SETTINGS insert_allow_materialized_columns = 1";
        self.execute(link, &format!("INSERT INTO {to} ({columns}) {settings} SELECT {columns} FROM {from}")).await?;
        drop_table(link, from).await
    }

    async fn exchange(&self, link: &Link, uuid: &str) -> Result<()> {
        let Self { from, to } = self;
        let is_in_place = || async { Result::<_>::Ok(property(link, to, "uuid").await?.as_deref() == Some(uuid)) };
        if !is_in_place().await? {
            self.execute(link, &format!("EXCHANGE TABLES {from} AND {to}")).await?;
        }
        // Until the old table is gone, a frozen worker could exchange the two again.
        drop_table(link, from).await?;
        match is_in_place().await? {
            true => Ok(()),
            false => Err(Error::user(format!("{to} has its old rows again; run the job anew"))),
        }
    }
}

/// A column of `system.tables`, if the table exists.
pub async fn property(link: &Link, table: &TableName, column: &str) -> Result<Option<String>> {
    Ok(link.column(&format!("SELECT {column} FROM system.tables WHERE {}", table.condition("name"))).await?.pop())
}

pub async fn drop_table(link: &Link, table: &TableName) -> Result<()> {
    link.execute(&format!("DROP TABLE IF EXISTS {table} SYNC")).await
}

/// Drops a table whose rows are not wanted. It does not wait for an insert that still runs, and no refusal stops a job.
pub async fn discard(link: &Link, table: &TableName) -> Result<()> {
    if let Err(refusal) = link.try_execute(&format!("DROP TABLE IF EXISTS {table}"), &[]).await? {
        tracing::warn!("drop the staging table {table}, if it exists: {}", Error::from(refusal));
    }
    Ok(())
}

pub async fn discard_all(link: &Link, attempt: &Attempt) -> Result<()> {
    let sql = format!("SELECT database, name FROM system.tables WHERE startsWith(name, '{attempt}_')");
    for [database, table] in link.rows(&sql).await? {
        discard(link, &TableName { database: Some(database), table }).await?;
    }
    Ok(())
}

pub async fn resolve(sink: &Shared, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
    let Some(Receipt(receipt)) = receipt else {
        for connection in 0..sink.keys.connections.len() {
            discard_all(&sink.open(connection).await?, attempt).await?;
        }
        return Ok(Outcome::Aborted);
    };
    let commit = serde_json::from_str::<Commit>(receipt).ok().filter(|commit| commit.version <= VERSION);
    let commit =
        commit.ok_or_else(|| Error::user("a later release of Drover began this commit; go on with that release"))?;
    match commit.effect {
        Effect::Repeatable => return Ok(Outcome::Aborted),
        Effect::Untraceable if refused_attempts().contains(attempt) => return Ok(Outcome::Aborted),
        Effect::Untraceable => return Ok(Outcome::Unknown),
        _ => {}
    }
    let link = sink.open(commit.connection).await?;
    if link.server.id != commit.server {
        return Err(Error::transient("the URL now leads to another server than the one that holds the staged rows"));
    }
    // The attempt's own worker may be doing the same, and drop a table in between.
    commit.effect.complete(&link).await.map_err(Error::transient)?;
    discard_all(&link, attempt).await.map(|()| Outcome::Committed)
}
