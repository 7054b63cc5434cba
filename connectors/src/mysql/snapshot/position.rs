//! Where a snapshot is in the server's binary log.

use std::fmt;

use drover_common::Result;
use serde::{Deserialize, Serialize};

use crate::mysql::quote;
use crate::mysql::wire::{Client, optional};

/// The snapshot has every change to its tables before this place, and none after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: String,
    pub offset: u64,
    /// MySQL's executed set, or MariaDB's GTID position. Empty where there is none.
    pub gtids: String,
}

impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)?;
        if self.gtids.is_empty() { Ok(()) } else { write!(f, ", GTID {}", self.gtids) }
    }
}

/// The log's end, which is a snapshot's position while a lock is held. `None` without a log, or the right to see it.
pub(super) async fn current(client: &mut Client) -> Result<Option<LogPosition>> {
    if client.is_mariadb() {
        let Some(position) = by_status(client).await? else { return Ok(None) };
        let gtids = client.query("SELECT @@gtid_binlog_pos").await?.value().unwrap_or_default();
        return Ok(Some(LogPosition { gtids, ..position }));
    }
    for sql in ["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"] {
        let Some(status) = optional(client.query(sql).await)? else { continue };
        let gtids = status.get(0, "Executed_Gtid_Set").unwrap_or_default().replace('\n', "");
        let offset = status.get(0, "Position").and_then(|offset| offset.parse().ok());
        let place = status.get(0, "File").zip(offset);
        return Ok(place.map(|(file, offset)| LogPosition { file: file.to_owned(), offset, gtids }));
    }
    Ok(None)
}

/// That of the session's own snapshot, which only MariaDB tells.
pub(super) async fn of_snapshot(client: &mut Client) -> Result<Option<LogPosition>> {
    let position = if client.is_mariadb() { by_status(client).await? } else { None };
    let Some(position) = position else { return Ok(None) };
    let sql = format!("SELECT BINLOG_GTID_POS({}, {})", quote::text(&position.file), position.offset);
    let gtids = optional(client.query(&sql).await)?.and_then(|reply| reply.value()).unwrap_or_default();
    Ok(Some(LogPosition { gtids, ..position }))
}

/// It needs no right. Outside a snapshot it is the end of what is committed.
async fn by_status(client: &mut Client) -> Result<Option<LogPosition>> {
    let status = client.query("SHOW STATUS LIKE 'Binlog_snapshot_%'").await?;
    let value = |name: &str| {
        let row = status.rows.iter().find(|row| row.first().is_some_and(|cell| cell.as_deref() == Some(name)))?;
        row.get(1)?.clone().filter(|value| !value.is_empty())
    };
    let offset = value("Binlog_snapshot_position").and_then(|offset| offset.parse().ok());
    Ok(value("Binlog_snapshot_file").zip(offset).map(|(file, offset)| LogPosition {
        file,
        offset,
        gtids: String::new(),
    }))
}
