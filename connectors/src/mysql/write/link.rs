//! A connection that is set up for writing, and what its server can do.

use std::sync::Arc;

use drover_common::Result;

use crate::mysql::server::{Connection, Server, durability_note};
use crate::mysql::wire::{Client, optional};

/// Strict, with escapes, and with neither a zero date refused nor a zero key replaced. A job's `session` may allow
/// dates such as February 31. MariaDB rounds a time to its column's decimals only if it is told to.
const SQL_MODE: &str = "SET sql_notes = 1, sql_quote_show_create = 1, sql_mode = CONCAT(\
    'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', IF(@@sql_mode LIKE '%ALLOW_INVALID_DATES%', ',ALLOW_INVALID_DATES', '\
    ,STRICT_TRANS_TABLES') /*M!100401 , ',TIME_ROUND_FRACTIONAL' */)";
/// The command's own byte and the packet's header, with some to spare.
const PACKET_OVERHEAD: usize = 16;

pub struct Link {
    pub connection: Connection,
    /// Tells this server from one that takes its place.
    pub identity: String,
    /// Whether a prepared transaction outlives its session.
    pub keeps_prepared: bool,
    pub can_load: bool,
    /// Whether loads into a table with an `AUTO_INCREMENT` column take turns.
    pub loads_in_turn: bool,
    pub largest_statement: usize,
    /// Set if a commit may not be on disk when it returns.
    pub durability_note: Option<&'static str>,
    /// Whether the double 1.0 in a `JSON` column is shown so, and not as 1.
    pub keeps_point_zero: bool,
}

impl Link {
    /// The link that is kept, if it is to this server, or else a new one.
    pub async fn reuse(server: &Arc<Server>, kept: &mut Option<Self>) -> Result<Self> {
        match kept.take() {
            Some(link) if Arc::ptr_eq(&link.connection.server, server) => Ok(link),
            _ => Self::open(server).await,
        }
    }

    pub async fn open(server: &Arc<Server>) -> Result<Self> {
        let mut connection = server.connect().await?;
        let client = &mut connection.client;
        client.execute(SQL_MODE).await?;
        // Lets one load skip many duplicates. MySQL asks for a right to set it.
        optional(client.execute("SET max_error_count = 65535").await)?;
        let shown = client.query(
            "SHOW VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'local_infile', 'log_bin', \
             'binlog_format', 'max_allowed_packet', 'innodb_flush_log_at_trx_commit', 'innodb_autoinc_lock_mode', 'wsrep_on')",
        );
        let shown = shown.await?;
        let variable = |name| {
            let row = (0..shown.rows.len()).find(|row| shown.get(*row, "Variable_name") == Some(name));
            row.and_then(|row| shown.get(row, "Value")).unwrap_or_default()
        };
        // Without gap locks, splits that meet at a key wait less for each other. A log of statements needs them.
        if variable("log_bin") != "ON" || variable("binlog_format") != "STATEMENT" {
            optional(client.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await)?;
        }
        Ok(Self {
            identity: format!("{}/{}", variable("server_id"), variable("server_uuid")),
            keeps_prepared: connection.family.is_mysql()
                && keeps_prepared(variable("version"))
                && variable("wsrep_on") != "ON",
            can_load: connection.address.allows_load && variable("local_infile") == "ON",
            loads_in_turn: variable("innodb_autoinc_lock_mode") == "1",
            largest_statement: variable("max_allowed_packet").parse().unwrap_or(1usize << 20) - PACKET_OVERHEAD,
            durability_note: durability_note(variable("innodb_flush_log_at_trx_commit")),
            keeps_point_zero: !variable("version").starts_with("5."),
            connection,
        })
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.connection.client
    }
}

/// Older servers roll a prepared transaction back when its session ends, which later looks like a commit.
fn keeps_prepared(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-']).take(3).filter_map(|part| part.parse().ok()).collect();
    numbers[..] >= if version.contains("MariaDB") { [10, 5, 2] } else { [5, 7, 7] }[..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_newer_servers_are_trusted_with_prepared_transactions() {
        assert!(["5.7.44-log", "8.4.2", "10.5.2-MariaDB", "11.4.1-MariaDB-log"].into_iter().all(keeps_prepared));
        assert!(!["5.6.51", "5.5.68-MariaDB", "10.4.34-MariaDB", ""].into_iter().any(keeps_prepared));
    }
}
