//! openGauss's change log: a slot that is read through `pgoutput`, as PostgreSQL's is. Three things differ.
//!
//! - The snapshot that a slot exports is only near its start. So tables are copied under an ordinary snapshot, taken
//!   later, and the log's transactions that it already has are told by their commit sequence numbers.
//! - The log has no TRUNCATE, so the catalog is asked before each batch.
//! - The log lacks what a transaction writes after any DDL in it. The server warns of such a transaction, but does not
//!   say what it wrote. So all tables are then copied again.

mod reader;
mod resync;
mod slot;
mod survey;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Spec;
use drover_common::{Error, Result};
use drover_connector_api::changes::{ChangeLog, LogReader, LogStart};
use drover_connector_api::migration::{Inventory, Migration, SchemaSource};
use serde::{Deserialize, Serialize};

use self::survey::Survey;
use super::checks;
use super::position::Position;
use super::site::Site;
use super::slot::Slot;
use super::tables::{self, Tables};
use crate::postgres::database::GaussSchemas;
use crate::postgres::net::Connection;
use crate::postgres::source::Whole;

pub struct GaussLog;

/// A start's spec.
#[derive(Serialize, Deserialize)]
struct Start {
    slot: Slot,
    tables: Tables,
    /// The id of a transaction with DDL at the log's start. A server that does not warn of it would warn of none.
    #[serde(default)]
    probe: Option<u64>,
}

const FACTS: &str = "SELECT current_setting('wal_level'), pg_is_in_recovery(), \
    (SELECT count(*) FROM pg_replication_slots) >= current_setting('max_replication_slots')::int, \
    has_database_privilege(current_database(), 'create'), quote_ident(current_database()), quote_ident(current_user), \
    EXISTS (SELECT 1 FROM pg_class WHERE relname = 'pg_publication')";

#[async_trait]
impl ChangeLog for GaussLog {
    async fn check(&self, migration: &Migration<'_>) -> Result<()> {
        let site = Site::of(migration.source)?;
        let mut connection = site.connect().await?;
        let answer = site.read(&mut connection, FACTS).await?;
        let facts = answer.last()?;
        let (level, database, user) = (facts.text(0), facts.text(4), facts.text(5));
        if !facts.flag(6) {
            return Err(Error::user(
                "the source cannot be followed: it has no publications, which came with openGauss 3.0",
            ));
        }
        let lacks = [
            (level != "logical", format!("its wal_level is {level}. Set wal_level = logical, and restart it")),
            (facts.flag(1), "it is a standby. Name the primary".to_owned()),
            (facts.flag(2), "it has no free replication slot. Drop one, or raise max_replication_slots".to_owned()),
            (
                !facts.flag(3),
                format!("the user may not create a publication. Run GRANT CREATE ON DATABASE {database} TO {user}"),
            ),
        ];
        let mut problems = checks::unmet(lacks);
        if let Err(error) = site.replicate(&mut connection).await {
            let advice = format!("Run ALTER ROLE {user} REPLICATION, and add a line for replication to pg_hba.conf");
            problems.push(checks::with_advice(error, &advice));
        }
        let survey = Survey::now(&site, &mut connection, migration.patterns, &Slot::unique("drover")).await?;
        if let Err(error) = tables::refuse(&survey.problems) {
            problems.extend([error, Error::user("--exclude leaves a table out")]);
        }
        Error::join(problems)
    }

    fn is_complete(&self) -> bool {
        false
    }

    async fn start(&self, migration: &Migration<'_>, name: &str) -> Result<LogStart> {
        let (site, slot) = (Site::of(migration.source)?, Slot::unique(name));
        let started = start(&site, &mut site.connect().await?, migration, &slot).await;
        if started.is_err()
            && let Err(error) = slot::release(&site, &slot).await
        {
            tracing::warn!("the source may still have the slot {slot}; use --release: {error}");
        }
        started
    }

    async fn open(&self, migration: &Migration<'_>, spec: &Spec, position: &str) -> Result<Box<dyn LogReader>> {
        let site = Arc::new(Site::of(migration.source)?);
        Ok(Box::new(reader::Reader::open(site, migration, spec.decode()?, Position::read(position)?).await?))
    }

    async fn release(&self, migration: &Migration<'_>, spec: &Spec) -> Result<()> {
        slot::release(&Site::of(migration.source)?, &spec.decode::<Start>()?.slot).await
    }

    async fn release_all(&self, migration: &Migration<'_>, name: &str, keep: Option<&Spec>) -> Result<Vec<String>> {
        let (site, kept) = (Site::of(migration.source)?, keep.map(Spec::decode::<Start>).transpose()?);
        let mut released = Vec::new();
        for slot in Slot::all_named(&site, &mut site.connect().await?, name).await? {
            if kept.as_ref().is_none_or(|start| start.slot != slot) {
                slot::release(&site, &slot).await?;
                released.push(format!("the replication slot and the publication {slot}"));
            }
        }
        Ok(released)
    }
}

/// The publication comes first, since the slot decodes each change by the catalog of its time.
async fn start(site: &Site, connection: &mut Connection, migration: &Migration<'_>, slot: &Slot) -> Result<LogStart> {
    let listed = Survey::now(site, connection, migration.patterns, slot).await?;
    tables::refuse(&listed.problems)?;
    site.write(connection, &format!("CREATE PUBLICATION {slot}")).await?;
    slot.publish(site, connection, listed.tables.values()).await?;
    let lsn = slot::create(site, connection, slot).await?;
    let probe = format!("ALTER PUBLICATION {slot} SET (publish = 'insert, update, delete'); SELECT txid_current()");
    let probe = Some(site.write(connection, &probe).await?.last()?.number(0));

    let (mut inventory, mut whole) = inventory(migration).await?;
    let Survey { mut tables, problems } = Survey::read(whole.connection(), migration.patterns, slot).await?;
    tables::refuse(&problems)?;
    // One that was made meanwhile comes as a new table, and is copied again.
    tables.retain(|_, table| !table.lacks_publishing());
    let copied_before = sequence_number(&mut whole).await?;
    tables.values_mut().for_each(|table| table.copied_before = copied_before);
    tables::name_for_target(&mut tables, &inventory.tables);
    inventory.notes.push(format!("the first copy made the slot {slot} in the source; --cutover or --release drops it"));
    inventory.notes.push(
        "openGauss does not log what follows DDL or ANALYZE in a transaction, so each has all tables copied again"
            .to_owned(),
    );
    Ok(LogStart {
        inventory,
        spec: Spec::new(&Start { slot: slot.clone(), tables, probe })?,
        position: Position::at(lsn, 0).text()?,
    })
}

/// With a session of its snapshot.
async fn inventory(migration: &Migration<'_>) -> Result<(Inventory, Whole)> {
    let inventory = GaussSchemas.inventory(migration).await?;
    let token = inventory.snapshot.as_ref().map(|snapshot| snapshot.token());
    let token = token.ok_or_else(|| Error::user("the source shares no snapshot, from which its log could go on"))?;
    Ok((inventory, Whole::hold(migration.source, &[token]).await?))
}

/// The snapshot has just the transactions whose commit sequence numbers are below this.
async fn sequence_number(whole: &mut Whole) -> Result<u64> {
    let answer = whole.connection().query("SELECT * FROM pg_export_snapshot_and_csn()").await?;
    let digits = answer.last()?.text(1);
    u64::from_str_radix(digits, 16)
        .map_err(|_| Error::system(format!("the server gave {digits:?} as a snapshot's number")))
}
