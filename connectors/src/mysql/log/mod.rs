//! The row log of MySQL and MariaDB as a source of changes.
//!
//! Drover asks for it as a replica does. The server keeps nothing for it, so there is nothing to confirm or release.
//! Events flow through `dump`, `transactions` and `interpreter` to `reader`.
//!
//! `mysql_common` makes the requests. Its decoder is not used: it allocates for each cell, lacks MariaDB's events, and
//! does not print JSON as the server does.

mod cells;
mod checks;
mod compression;
mod ddl;
mod decoder;
mod definitions;
mod drift;
mod dump;
mod events;
mod facts;
mod gtids;
mod held;
mod interpreter;
mod json;
mod numbers;
mod position;
mod query;
mod reader;
mod rows;
mod scope;
mod table_map;
mod transactions;

use async_trait::async_trait;
use drover_common::work::Spec;
use drover_common::{Error, Result};
use drover_connector_api::changes::{ChangeLog, LogReader, LogStart};
use drover_connector_api::migration::{Destination, Migration, SchemaSource};

use self::definitions::{Definitions, Tables};
use self::dump::Dump;
use self::facts::Facts;
use self::position::{Place, Position};
use self::scope::Scope;
use super::database::{self, Catalog};
use super::server::Connection;
use super::{Mysql, snapshot};

const NO_POSITION: &str = "the source cannot tell where in its log the copy's snapshot is. For that its account must \
    be able to stop writes for a moment: GRANT LOCK TABLES on the database, or RELOAD ON *.*";

/// A session with the source, and what is followed there.
struct Origin {
    connection: Connection,
    facts: Facts,
    scope: std::sync::Arc<Scope>,
    is_within_one_system: bool,
}

impl Origin {
    async fn connect(migration: &Migration<'_>) -> Result<Self> {
        let mut connection = database::connect(migration.source).await?;
        let facts = Facts::read(&mut connection.client).await?;
        let scope = Scope {
            database: connection.client.query("SELECT DATABASE()").await?.value().unwrap_or_default(),
            patterns: migration.patterns.clone(),
            ignores_case: facts.variable("lower_case_table_names") != "0",
        };
        let is_within_one_system = matches!(migration.destination, Destination::SameSystem(_));
        Ok(Self { connection, facts, scope: scope.into(), is_within_one_system })
    }

    /// The tables as they are now.
    async fn definitions(&mut self, migration: &Migration<'_>) -> Result<(Definitions, Tables)> {
        let mut catalog = Catalog::read(migration.source, migration.patterns).await?;
        catalog.read_definitions().await?;
        let client = &mut self.connection.client;
        let collation = client.query("SELECT @@collation_database").await?.value().unwrap_or_default();
        let sql = "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'SEQUENCE'";
        let sequences = client.query(sql).await?.into_values();
        let sequences = sequences.filter(|name| self.scope.takes(name)).collect();
        Ok((Definitions::of(&catalog.tables, collation, sequences), catalog.tables))
    }
}

#[async_trait]
impl ChangeLog for Mysql {
    async fn check(&self, migration: &Migration<'_>) -> Result<()> {
        let mut origin = Origin::connect(migration).await?;
        let (definitions, tables) = origin.definitions(migration).await?;
        let Origin { connection, facts, scope, .. } = &mut origin;
        let mut problems: Vec<Error> = checks::settings(facts).err().into_iter().collect();
        if facts.keeps_log() {
            problems.extend(checks::access(connection, facts, &scope.database).await.err());
        }
        problems.extend(checks::tables(&mut origin, &tables, &definitions).await.err());
        Error::join(problems)
    }

    async fn unlogged_cascades(&self, migration: &Migration<'_>) -> Result<Vec<[(String, String); 2]>> {
        let mut origin = Origin::connect(migration).await?;
        let ((_, tables), mut pairs) = (origin.definitions(migration).await?, Vec::new());
        for (name, table) in tables.iter().filter(|_| !origin.facts.logs_cascades) {
            for key in table.shown.foreign_keys.iter().filter(|key| definitions::cascades(&key.rules)) {
                let parent = key.local_parent().cloned().unwrap_or_default();
                let pair =
                    |(own, other): (&String, &String)| [(name.clone(), own.clone()), (parent.clone(), other.clone())];
                pairs.extend(key.columns.iter().zip(&key.parent_columns).map(pair));
            }
        }
        Ok(pairs)
    }

    async fn start(&self, migration: &Migration<'_>, _name: &str) -> Result<LogStart> {
        let mut inventory = self.inventory(migration).await?;
        let token = inventory.snapshot.as_ref().map(|snapshot| snapshot.token()).unwrap_or_default();
        let start = snapshot::log_position(&token).ok_or_else(|| Error::user(NO_POSITION))?;
        // The snapshot keeps its tables from being altered. One that is made meanwhile comes by the log.
        let mut origin = Origin::connect(migration).await?;
        let (mut definitions, _) = origin.definitions(migration).await?;
        let copied: std::collections::HashSet<&String> = inventory.tables.iter().map(|table| &table.name).collect();
        definitions.tables.retain(|name, _| copied.contains(name));

        let has_gtids =
            !start.gtids.is_empty() && (origin.facts.is_mariadb || origin.facts.variable("gtid_mode") == "ON");
        let gtids = has_gtids.then(|| start.gtids.try_into().map_err(Error::system)).transpose()?;
        let file = Dump::open(&mut origin.connection, &Place::start_of(&start.file), None).await?.place;
        let position = Position {
            version: Position::VERSION,
            server: origin.facts.identity(),
            place: Place { offset: start.offset, ..file },
            gtids,
            redefinitions: Vec::new(),
        };
        inventory.notes.extend(checks::notes(&origin.facts, has_gtids));
        Ok(LogStart { inventory, spec: Spec::new(&definitions)?, position: position.encode()? })
    }

    async fn open(&self, migration: &Migration<'_>, spec: &Spec, position: &str) -> Result<Box<dyn LogReader>> {
        let origin = Origin::connect(migration).await?;
        Ok(Box::new(reader::BinlogReader::open(origin, spec.decode()?, Position::decode(position)?).await?))
    }

    async fn drift(&self, migration: &Migration<'_>, spec: &Spec) -> Result<Vec<String>> {
        match migration.destination {
            // It has run the source's own statements.
            Destination::SameSystem(_) => Ok(Vec::new()),
            _ => drift::since(&spec.decode()?, &mut Origin::connect(migration).await?).await,
        }
    }

    async fn release(&self, _: &Migration<'_>, _: &Spec) -> Result<()> {
        Ok(())
    }

    async fn release_all(&self, _: &Migration<'_>, _name: &str, _keep: Option<&Spec>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
