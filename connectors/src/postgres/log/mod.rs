//! PostgreSQL's change log: a logical replication slot, read through `pgoutput`.
//!
//! The log has rows, but no DDL. So the catalog is compared with the tables as they are known, whenever the log is
//! opened and every few seconds while it is read. What cannot be had from the log, such as the rows of a table that
//! was new or rewritten, is copied under a snapshot of its own, and spliced in where that snapshot lies in the log.

mod checks;
mod copies;
mod cutover;
mod decoder;
mod differences;
mod drift;
mod gauss;
mod pgoutput;
mod position;
mod reader;
mod resync;
mod routing;
mod site;
mod slot;
mod stream;
mod tables;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Spec;
use drover_connector_api::changes::{ChangeLog, LogReader, LogStart};
use drover_connector_api::migration::{Destination, Migration};
use serde::{Deserialize, Serialize};

pub use self::gauss::GaussLog;
use self::position::Position;
use self::site::Site;
use self::slot::Slot;
use self::tables::{Scope, Tables};
use super::database::inventory_under;
use super::net::Connection;

pub struct PostgresLog;

/// A start's spec.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Start {
    slot: Slot,
    /// As the slot's snapshot has them.
    tables: Tables,
    objects: drift::Objects,
    /// The oids of all that there were then. Earlier releases stored none.
    #[serde(default)]
    sequences: Option<BTreeSet<u32>>,
}

#[async_trait]
impl ChangeLog for PostgresLog {
    async fn check(&self, migration: &Migration<'_>) -> Result<()> {
        checks::check(&Site::of(migration.source)?, &Scope::of(migration)).await
    }

    async fn start(&self, migration: &Migration<'_>, name: &str) -> Result<LogStart> {
        let (site, slot) = (Site::of(migration.source)?, Slot::unique(name));
        let mut connection = site.connect().await?;
        let started = start(&site, &mut connection, migration, &slot).await;
        if started.is_err()
            && let Err(error) = async { slot.release(&site, &mut site.connect().await?).await }.await
        {
            tracing::warn!("the source may still have the slot {slot}; use --release: {error}");
        }
        started
    }

    async fn open(&self, migration: &Migration<'_>, spec: &Spec, position: &str) -> Result<Box<dyn LogReader>> {
        let site = Arc::new(Site::of(migration.source)?);
        Ok(Box::new(reader::Reader::open(site, migration, spec.decode()?, Position::read(position)?).await?))
    }

    async fn drift(&self, migration: &Migration<'_>, spec: &Spec) -> Result<Vec<String>> {
        drift::since(&spec.decode()?, migration).await
    }

    async fn release(&self, migration: &Migration<'_>, spec: &Spec) -> Result<()> {
        let site = Site::of(migration.source)?;
        spec.decode::<Start>()?.slot.release(&site, &mut site.connect().await?).await
    }

    async fn release_all(&self, migration: &Migration<'_>, name: &str, keep: Option<&Spec>) -> Result<Vec<String>> {
        let (site, kept) = (Site::of(migration.source)?, keep.map(Spec::decode::<Start>).transpose()?);
        let (mut connection, mut released) = (site.connect().await?, Vec::new());
        for slot in Slot::all_named(&site, &mut connection, name).await? {
            if kept.as_ref().is_none_or(|start| start.slot != slot) {
                slot.release(&site, &mut connection).await?;
                released.push(format!("the replication slot and the publication {slot}"));
            }
        }
        Ok(released)
    }
}

/// The publication comes first, since the slot decodes each change by the catalog of its time.
async fn start(site: &Site, connection: &mut Connection, migration: &Migration<'_>, slot: &Slot) -> Result<LogStart> {
    let scope = Scope::of(migration);
    let listed = scope.survey_now(site, connection, slot).await?;
    listed.refuse_problems()?;
    site.write(connection, &format!("CREATE PUBLICATION {slot}")).await?;
    slot.publish(site, connection, listed.tables.values().filter(|table| table.lacks_publishing())).await?;

    let mut replication = site.replicate(connection).await?;
    let timeline = stream::identify(&mut replication).await?.timeline;
    let (lsn, mut whole) = slot.create(site, &mut replication, migration.source, false).await?;
    drop(replication);
    let mut survey = scope.survey(whole.connection(), slot).await?;
    survey.refuse_problems()?;
    survey.refuse_unpublished()?;
    let objects = drift::objects(whole.connection(), &survey.tables, &scope).await?;
    let sequences = whole.connection().query("SELECT seqrelid FROM pg_sequence").await?.rows;
    let sequences = Some(sequences.iter().map(|row| row.number(0)).collect());
    let mut inventory = inventory_under(whole, migration, true).await?;
    if !matches!(migration.destination, Destination::SameSystem(_)) {
        tables::name_for_target(&mut survey.tables, &inventory.tables);
    }
    inventory.notes.push(format!("the first copy made the slot {slot} in the source; --cutover or --release drops it"));
    let spec = Spec::new(&Start { slot: slot.clone(), tables: survey.tables, objects, sequences })?;
    Ok(LogStart { inventory, spec, position: Position::at(lsn, timeline).text()? })
}
