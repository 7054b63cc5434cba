//! What the source keeps for a follower: a replication slot, and a publication of the same name.

use std::fmt;
use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::{Error, Result};
use drover_connector_api::changes::Backlog;
use drover_connector_api::database::Access;
use serde::{Deserialize, Serialize};

use super::position::Lsn;
use super::site::{LOCK_TIMEOUT, Site};
use super::tables::Table;
use crate::postgres::literal;
use crate::postgres::net::Connection;
use crate::postgres::source::{Whole, token_of_export};

const ENDING_TIMEOUT: Duration = Duration::from_secs(30);
/// The application's writes queue behind a lock that is waited for.
const WRITERS_TIMEOUT: Duration = Duration::from_millis(500);
/// Each takes one of the server's locks until its transaction ends.
const TABLES_PER_STATEMENT: usize = 200;
pub const START_OVER: &str = "To copy again from the start, run this command with --release, and then with --overwrite";

/// Its name needs no quotes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot(String);

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Slot {
    /// Each start has its own, so that a job never reads on in a slot that was made for a later copy.
    pub fn unique(name: &str) -> Self {
        Self(format!("{name}_{:08x}", rand::random::<u32>()))
    }

    /// Those of this database that have a slot or a publication.
    pub async fn all_named(site: &Site, connection: &mut Connection, name: &str) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT name FROM (SELECT slot_name FROM pg_replication_slots WHERE database = current_database() \
               UNION SELECT pubname FROM pg_publication) AS kept(name) WHERE name ~ '^{name}_[0-9a-f]{{8}}$'"
        );
        Ok(site.read(connection, &sql).await?.rows.iter().map(|row| Self(row.text(0).to_owned())).collect())
    }

    pub async fn publish(
        &self,
        site: &Site,
        connection: &mut Connection,
        tables: impl Iterator<Item = &Table> + Send,
    ) -> Result<()> {
        self.alter_publication(site, connection, "ADD", tables.map(|table| format!("ONLY {}", table.sql)).collect())
            .await
    }

    /// For a slot that exists already. If a transaction writes to a table both before and after that is published,
    /// servers from before May 2025 go on leaving out its changes. So its writers are kept out for that moment.
    pub async fn publish_late(&self, site: &Site, connection: &mut Connection, table: &Table) -> Result<()> {
        let sql = format!(
            "SET LOCAL lock_timeout = {}; LOCK TABLE ONLY {1} IN SHARE ROW EXCLUSIVE MODE; \
             ALTER PUBLICATION {self} ADD TABLE ONLY {1}",
            WRITERS_TIMEOUT.as_millis(),
            table.sql
        );
        let published = site.write(connection, &sql).await;
        published
            .map(drop)
            .map_err(|error| error.context(format!("waiting for the writers of {}, to publish it", table.sql)))
    }

    pub async fn unpublish(&self, site: &Site, connection: &mut Connection, table: &Table) -> Result<()> {
        self.alter_publication(site, connection, "DROP", vec![format!("ONLY {}", table.sql)]).await
    }

    async fn alter_publication(
        &self,
        site: &Site,
        connection: &mut Connection,
        verb: &str,
        tables: Vec<String>,
    ) -> Result<()> {
        for tables in tables.chunks(TABLES_PER_STATEMENT) {
            let sql = format!("ALTER PUBLICATION {self} {verb} TABLE {}", tables.join(", "));
            site.write(connection, &sql).await.map_err(|error| error.context("publishing the source's tables"))?;
        }
        Ok(())
    }

    /// Returns where the slot starts, and its snapshot. A temporary one ends with `replication`.
    pub async fn create(
        &self,
        site: &Site,
        replication: &mut Connection,
        access: &Access,
        is_temporary: bool,
    ) -> Result<(Lsn, Whole)> {
        let command = match is_temporary {
            true => format!("{} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT", Self::unique(&self.0)),
            // A standby that synchronizes its slots then has this one after a failover.
            false if replication.is_at_least(17) => {
                format!("{self} LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER true)")
            }
            false => format!("{self} LOGICAL pgoutput EXPORT_SNAPSHOT"),
        };
        let created = match replication.query(&format!("CREATE_REPLICATION_SLOT {command}")).await {
            Err(fault) if fault.code() == "55P03" => {
                return Err(Error::transient(format!(
                    "a new replication slot waits for all open transactions on the source's server that have written, \
                     and one has not ended in {} s; see pg_stat_activity and pg_prepared_xacts",
                    LOCK_TIMEOUT.as_secs()
                )));
            }
            created => created.map_err(|fault| fault.at("creating a replication slot"))?,
        };
        let row = created.last()?;
        Ok((
            Lsn::parse(row.text(1))?,
            Whole::hold(access, &[token_of_export(site.host_of(replication), row.text(2))?]).await?,
        ))
    }

    /// Makes sure that the slot has all from `lsn` on, and that nobody reads it.
    pub async fn claim(&self, site: &Site, connection: &mut Connection, lsn: Lsn) -> Result<()> {
        let sql = format!(
            "SELECT confirmed_flush_lsn, restart_lsn IS NULL OR to_jsonb(s) ->> 'wal_status' = 'lost', \
               EXISTS (SELECT FROM pg_publication WHERE pubname = slot_name) \
             FROM (SELECT pg_is_in_recovery() AS is_standby) AS server \
             LEFT JOIN pg_replication_slots s ON slot_name = '{self}' AND database = current_database() WHERE NOT is_standby"
        );
        let answer = site.read(connection, &sql).await?;
        let Some(row) = answer.rows.first() else {
            return Err(Error::transient(format!("{} is a standby", connection.endpoint())));
        };
        let loss = match row.get(0).map(Lsn::parse).transpose()? {
            None => "is gone: it was dropped, or lost in a failover",
            Some(_) if row.flag(1) => "has lost part of its log, most likely to max_slot_wal_keep_size",
            Some(confirmed) if confirmed > lsn => "has been moved past changes that the target may lack",
            Some(_) if !row.flag(2) => "has lost its publication",
            Some(_) => return self.end_reader(connection).await,
        };
        Err(self.lost(loss))
    }

    pub fn lost(&self, how: &str) -> Error {
        Error::user(format!("the replication slot {self} {how}. So the target cannot catch up. {START_OVER}"))
    }

    /// A worker that is frozen, or whose death the server has yet to notice, still has the slot.
    async fn end_reader(&self, connection: &mut Connection) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = '{self}' AND active"
        );
        let mut pauses = Pauses::within(retry::FAST.with_min_delay(Duration::from_millis(10)), ENDING_TIMEOUT);
        while !connection.query(&sql).await?.rows.is_empty() {
            if !pauses.wait().await {
                return Err(Error::transient(format!("the replication slot {self} stays in use")));
            }
        }
        Ok(())
    }

    /// Also says whether somebody reads the slot.
    pub async fn backlog(&self, connection: &mut Connection, lsn: Lsn) -> Result<(Backlog, bool)> {
        let sql = format!(
            "SELECT pg_current_wal_lsn() - {}, pg_current_wal_lsn() - restart_lsn, active \
             FROM pg_replication_slots WHERE slot_name = '{self}'",
            literal(&lsn.to_string())
        );
        let answer = connection.query(&sql).await?;
        let Some(row) = answer.rows.first() else { return Ok(Default::default()) };
        Ok((Backlog { behind_bytes: row.number(0), held_bytes: row.number(1) }, row.flag(2)))
    }

    pub async fn release(&self, site: &Site, connection: &mut Connection) -> Result<()> {
        self.end_reader(connection).await?;
        let slot =
            format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{self}'");
        let sql = format!("{slot}; DROP PUBLICATION IF EXISTS {self}");
        site.write(connection, &sql).await.map(drop).map_err(|error| error.context(format!("dropping the slot {self}")))
    }
}
