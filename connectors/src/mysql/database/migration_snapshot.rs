//! The snapshot of a migration. It is taken before the schema is read, and keeps DDL off the tables from then on.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::Snapshot;
use drover_connector_api::gathering::Invitation;
use drover_connector_api::migration::{Inventory, Migration};

use super::{Row, TABLE_TYPES, connect, listing, rows};
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::snapshot::{self, Site};

/// Engines that keep no old versions of rows, and whose catalog entry shows most changes.
const WATCHED: [&str; 3] = ["MyISAM", "Aria", "MEMORY"];
/// Aria's time is that of its last flush.
const STATE: &str = "CONCAT_WS(' ', IF(ENGINE = 'MyISAM', UNIX_TIMESTAMP(UPDATE_TIME), 0), TABLE_ROWS)";

pub struct MigrationSnapshot {
    pub snapshot: Option<Box<dyn Snapshot>>,
    /// The tables that it covers, each with its `SourceTable::guard`.
    tables: BTreeMap<String, Option<String>>,
}

impl MigrationSnapshot {
    /// As `Source::hold`.
    pub async fn hold(migration: &Migration<'_>, tokens: &[String]) -> Result<Self> {
        if !tokens.is_empty() && Invitation::among(tokens).is_none() {
            return Err(snapshot::lost());
        }
        let mut connection = connect(migration.source).await?;
        let is_taken = |row: &Row| {
            let names = [row.text(0), format!("{}.{}", row.text(2), row.text(0))];
            TABLE_TYPES.contains(&row.text(1).as_str()) && migration.patterns.take(&names)
        };
        let all = listing(&mut connection, "TABLE_TYPE, TABLE_SCHEMA, ENGINE", "TABLES", "1").await?;
        let taken: Vec<Row> = all.into_iter().filter(is_taken).collect();
        let mut tables: BTreeMap<_, _> = taken.iter().map(|row| (row.text(0), None)).collect();
        if tokens.is_empty() {
            let watched = taken.iter().filter(|row| WATCHED.contains(&row.text(3).as_str())).map(|row| row.text(0));
            tables.extend(guards(&mut connection, watched.collect()).await?);
        }
        let names = tables.keys().map(|name| quote::name(name)).collect();
        let site = Site { server: connection.server.clone(), tables: names, lists_all_tables: true };
        drop(connection);
        let snapshot = snapshot::hold(&[site], tokens, migration.source.context.settings.channels).await?;
        Ok(Self { snapshot, tables })
    }

    pub fn hand_to(mut self, inventory: &mut Inventory) -> Result<()> {
        let Some(snapshot) = self.snapshot else { return Ok(()) };
        for table in &mut inventory.tables {
            let is_new =
                || Error::transient(format!("the table {} was made while the migration was planned", table.name));
            table.guard = self.tables.remove(&table.name).ok_or_else(is_new)?;
        }
        inventory.snapshot = Some(snapshot);
        Ok(())
    }
}

/// For each table, a query that names it once it has changed.
async fn guards(connection: &mut Connection, tables: Vec<String>) -> Result<Vec<(String, Option<String>)>> {
    let (mut guards, mut is_any_fresh) = (Vec::new(), false);
    if !tables.is_empty() {
        snapshot::show_present_statistics(&mut connection.client).await?;
    }
    for table in tables {
        let name = quote::text(&table);
        let from = format!("FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {name}");
        let found =
            rows(connection, &format!("SELECT {STATE}, UPDATE_TIME >= NOW() - INTERVAL 1 SECOND {from}")).await?;
        let Some(state) = found.first() else { continue };
        is_any_fresh |= state.text(1) == "1";
        guards.push((table, Some(format!("SELECT {name} {from} AND {STATE} <> {}", quote::text(&state.text(0))))));
    }
    // The time has whole seconds, so a change just after the snapshot must not share one with the change before it.
    if is_any_fresh {
        tokio::time::sleep(Duration::from_millis(1100)).await;
    }
    Ok(guards)
}
