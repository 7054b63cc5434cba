//! A replication slot, by openGauss's own functions. It does not say who reads one, so no reader can be ended.

use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::{Error, Result};
use drover_connector_api::changes::Backlog;

use crate::postgres::log::position::Lsn;
use crate::postgres::log::site::{LOCK_TIMEOUT, Site};
use crate::postgres::log::slot::Slot;
use crate::postgres::net::Connection;

/// The server drops a silent reader after `logical_sender_timeout`, which is 30 s unless it is set.
const READER_TIMEOUT: Duration = Duration::from_secs(45);

/// Returns where it starts. That waits for the server's open transactions.
pub async fn create(site: &Site, connection: &mut Connection, slot: &Slot) -> Result<Lsn> {
    let limit = format!("SET LOCAL statement_timeout = {}", LOCK_TIMEOUT.as_millis());
    let sql = format!("{limit}; SELECT * FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')");
    let created = site.write(connection, &sql).await;
    let waits = "creating a replication slot, which waits for the server's open transactions";
    Lsn::parse(created.map_err(|error| error.context(waits))?.last()?.text(1))
}

/// Makes sure that the slot has all from `lsn` on, and that nobody reads it.
pub async fn claim(connection: &mut Connection, slot: &Slot, lsn: Lsn) -> Result<()> {
    let sql = format!(
        "SELECT pg_is_in_recovery(), (SELECT confirmed_flush FROM pg_replication_slots WHERE slot_name = '{slot}'), \
           EXISTS (SELECT 1 FROM pg_publication WHERE pubname = '{slot}')"
    );
    let answer = connection.query(&sql).await?;
    let row = answer.last()?;
    let loss = match row.get(1).map(Lsn::parse).transpose()? {
        _ if row.flag(0) => return Err(Error::transient(format!("{} is a standby", connection.endpoint()))),
        None => "is gone: it was dropped, or lost in a failover",
        Some(confirmed) if confirmed > lsn => "has been moved past changes that the target may lack",
        Some(_) if !row.flag(2) => "has lost its publication",
        Some(_) if end(connection).await? < lsn => "is on a server that has lost the end of its log",
        Some(_) => return wait_until_free(connection, slot).await,
    };
    Err(slot.lost(loss))
}

pub async fn wait_until_free(connection: &mut Connection, slot: &Slot) -> Result<()> {
    let sql = format!("SELECT 1 FROM pg_replication_slots WHERE slot_name = '{slot}' AND active");
    let mut pauses = Pauses::within(retry::FAST, READER_TIMEOUT);
    while !connection.query(&sql).await?.rows.is_empty() {
        if !pauses.wait().await {
            return Err(Error::transient(format!("the replication slot {slot} stays in use")));
        }
    }
    Ok(())
}

async fn end(connection: &mut Connection) -> Result<Lsn> {
    Lsn::parse(connection.query("SELECT pg_current_xlog_insert_location()").await?.last()?.text(0))
}

/// The log's end. A commit is written after it, so that the stream gets there even if the server is idle.
pub async fn mark(site: &Site, connection: &mut Connection) -> Result<Lsn> {
    let end = end(connection).await?;
    site.write(connection, "SELECT txid_current()").await.map(|_| end)
}

/// Also says whether somebody reads the slot.
pub async fn backlog(connection: &mut Connection, slot: &Slot, lsn: Lsn) -> Result<(Backlog, bool)> {
    let sql = format!(
        "SELECT pg_current_xlog_location(), restart_lsn, active FROM pg_replication_slots WHERE slot_name = '{slot}'"
    );
    let answer = connection.query(&sql).await?;
    let Some(row) = answer.rows.first() else { return Ok(Default::default()) };
    let (Lsn(end), Lsn(oldest)) = (Lsn::parse(row.text(0))?, Lsn::parse(row.text(1))?);
    Ok((Backlog { behind_bytes: end.saturating_sub(lsn.0), held_bytes: end.saturating_sub(oldest) }, row.flag(2)))
}

pub async fn release(site: &Site, slot: &Slot) -> Result<()> {
    let mut connection = site.connect().await?;
    wait_until_free(&mut connection, slot).await?;
    let dropped = format!(
        "SELECT pg_drop_replication_slot(slot_name::name) FROM pg_replication_slots WHERE slot_name = '{slot}'"
    );
    let released = site.write(&mut connection, &format!("{dropped}; DROP PUBLICATION IF EXISTS {slot}")).await;
    released.map(drop).map_err(|error| error.context(format!("dropping the slot {slot}")))
}
