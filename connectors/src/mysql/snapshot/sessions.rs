//! Opens the sessions that read, and starts their snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::{Error, Result};
use futures::future::{join_all, try_join_all};

use super::too_slow;
use crate::mysql::quote;
use crate::mysql::server::{Connection, Server};
use crate::mysql::wire::{Client, optional};

/// It is there for as long as the snapshot's transaction is.
pub(super) const SAVEPOINT: &str = "SAVEPOINT drover_snapshot";
const TABLES_PER_STATEMENT: usize = 50;

/// A connection for reading rows.
pub async fn for_reading(server: &Arc<Server>) -> Result<Connection> {
    let mut connection = server.connect().await?;
    // At the lowest level even one query sees rows change, and at the highest it may lock them.
    optional(connection.client.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await)?;
    // Text comes in its column's own character set: see `mysql::charset`.
    connection.client.execute("SET character_set_results = NULL").await?;
    Ok(connection)
}

/// At least one. If the server runs out of connections, half are given back, since the job's writers may need them.
pub(super) async fn open(server: &Arc<Server>, count: usize) -> Result<Vec<Connection>> {
    let mut sessions = vec![for_reading(server).await?];
    sessions.extend(join_all((1..count).map(|_| for_reading(server))).await.into_iter().flatten());
    if sessions.len() < count {
        sessions.truncate(sessions.len().div_ceil(2));
    }
    Ok(sessions)
}

pub(super) async fn start(session: &mut Connection) -> Result<()> {
    // TiDB does not take these words, and OceanBase then takes no savepoint.
    let read_only = if session.family.is_mysql() { ", READ ONLY" } else { "" };
    match session
        .client
        .execute(&format!("START TRANSACTION WITH CONSISTENT SNAPSHOT{read_only}"))
        .await
        .map_err(Error::from)
    {
        Err(error) if !error.is_retryable() => Err(Error::user(format!(
            "{} gives no snapshot: {error}. With snapshot=off in its URL, each split is read at its own point in time",
            session.address
        ))),
        started => started.map(drop),
    }
}

/// Each session then proves that the named lock `marker` is still held: that it was in time, and on the locked server.
pub(super) async fn start_under_lock(sessions: &mut [Connection], marker: &str) -> Result<()> {
    try_join_all(sessions.iter_mut().map(|session| start_and_prove(session, marker))).await.map(drop)
}

async fn start_and_prove(session: &mut Connection, marker: &str) -> Result<()> {
    start(session).await?;
    let holder = session.client.query(&format!("SELECT IS_USED_LOCK('{marker}')")).await?.value::<u64>();
    holder.map(drop).ok_or_else(too_slow)
}

/// Keeps DDL off the tables, from which a snapshot is no shield. Every session does, or it would queue behind DDL that
/// waits for the others.
pub(super) async fn pin_tables(sessions: &mut [Connection], tables: &[String]) -> Result<()> {
    try_join_all(sessions.iter_mut().map(|session| pin(session, tables))).await.map(drop)
}

async fn pin(session: &mut Connection, tables: &[String]) -> Result<()> {
    let client = &mut session.client;
    optional(client.execute("SET SESSION lock_wait_timeout = 30").await)?;
    show_present_statistics(client).await?;
    for tables in tables.chunks(TABLES_PER_STATEMENT) {
        let touches: Vec<String> = tables.iter().map(|table| format!("(SELECT 1 FROM {table} LIMIT 0)")).collect();
        // A table that may not be read is an error of the check or the split that reads it.
        optional(client.execute(&touches.join(" UNION ALL ")).await)?;
    }
    optional(client.execute(SAVEPOINT).await)?;
    Ok(())
}

/// MySQL 8 would show them from a cache.
pub async fn show_present_statistics(client: &mut Client) -> Result<()> {
    if !client.is_mariadb() {
        optional(client.execute("SET SESSION information_schema_stats_expiry = 0").await)?;
    }
    Ok(())
}

/// Those of the tables whose engines keep no old versions of rows, and so are in no snapshot.
pub(super) async fn unversioned(client: &mut Client, tables: &[String]) -> Result<Vec<String>> {
    let mut by_database = BTreeMap::<String, Vec<String>>::new();
    for (database, name) in tables.iter().filter_map(|table| quote::schema_and_name(table)) {
        by_database.entry(database).or_default().push(quote::text(&name));
    }
    let mut found = Vec::new();
    for (database, names) in by_database {
        let sql = format!(
            "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = {database} AND TABLE_NAME IN ({}) \
             AND ENGINE IN (SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'NO')",
            names.join(", ")
        );
        found.extend(optional(client.query(&sql).await)?.unwrap_or_default().into_values());
    }
    Ok(found)
}
