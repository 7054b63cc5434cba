//! Staging tables, and the one step that applies them.
//!
//! A rename cannot be part of a transaction. So a server's tables are either all swapped, by one `RENAME TABLE`, or
//! all merged, in one transaction.

mod definition;
mod merging;
mod swap;

use async_trait::async_trait;
use drover_common::job::ErrorLimit;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::staging::{Checks, Role, Setup, Staged, StagedTable, Staging};

use self::definition::{Definition, leftovers, references};
use self::merging::SYNTAX;
use super::commit::CommitReceipt;
use super::link::Link;
use super::{MysqlSink, STATEMENT_TIME};

#[async_trait]
impl Staging for MysqlSink {
    fn takes_differences(&self) -> bool {
        true
    }

    async fn prepare(&self, connection: usize, tables: &mut [StagedTable]) -> Result<Vec<Setup>> {
        let mut link = Link::open(&self.0.servers[connection]).await?;
        let client = link.client();
        let mut definitions = Vec::new();
        for table in tables.iter_mut() {
            definitions.push(Definition::read(client, table).await?);
        }
        let (references, leftovers) = (references(client).await?, leftovers(client, &definitions).await?);
        let is_large = |(table, definition): (&StagedTable, &Definition)| table.is_worth_swapping(definition.bytes);
        let lacks_transactions = tables.iter().zip(&definitions).find(|(_, definition)| !definition.is_transactional);
        let lacks_transactions = lacks_transactions.map(|(table, _)| table.name.clone());
        let wants_swap = lacks_transactions.is_some() || tables.iter().zip(&definitions).any(is_large);
        let obstacle = match wants_swap {
            true => swap::obstacle(client, tables, &definitions, &references).await?,
            false => None,
        };
        if let Some((table, obstacle)) = lacks_transactions.zip(obstacle.as_ref()) {
            return Err(Error::user(format!(
                "{table} has no transactions, so it can only be swapped, and it cannot be since {obstacle}. Make it an \
                 InnoDB table"
            )));
        }
        let keys_first = self.0.error_limit != ErrorLimit::Records(0);
        let setup = |(table, definition): (&mut StagedTable, &Definition)| {
            table.choose_resets(&references, |name| definition.default_of(name));
            let own = [Role::Rows, Role::Stale, Role::Past].map(|role| definition.beside(&table.name_for(role)));
            let earlier =
                leftovers.iter().filter(|(schema, name)| *schema == definition.schema && table.is_leftover(name));
            let drop = format!("DROP TABLE IF EXISTS {}", own.join(", "));
            // Its own are dropped first too, so that a script which is cut off can run again.
            let create = earlier
                .map(|(_, name)| format!("DROP TABLE IF EXISTS {}", definition.beside(name)))
                .chain([drop.clone()]);
            let mut setup = Setup {
                create: create.collect(),
                drop: vec![drop],
                obstacle: obstacle.clone().filter(|_| table.is_worth_swapping(definition.bytes)),
                is_referenced: references.iter().any(|reference| reference.parent.table == table.target),
                ..Setup::default()
            };
            if wants_swap && obstacle.is_none() {
                swap::add_replica(&mut setup, table, definition, keys_first);
                table.swap = Some(own[2].clone());
            } else {
                setup.create.extend(merging::plain_tables(table, definition, &references));
            }
            setup
        };
        Ok(tables.iter_mut().zip(&definitions).map(setup).collect())
    }

    /// It may run again after any death: a second swap or merge finds nothing to do.
    async fn apply(&self, attempt: &Attempt, staged: &Staged, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let mut link = Link::open(&self.0.servers[staged.connection]).await?;
        link.connection.tag(&attempt.to_string()).await?;
        let patience = link.connection.address.socket_timeout.unwrap_or(STATEMENT_TIME);
        let client = link.client();
        client.set_patience(patience);
        let receipt = CommitReceipt { connection: staged.connection, prepared_on: None, repeatable: true }.receipt()?;
        let is_swapped = staged.tables.iter().all(|table| table.swap.is_some());
        if is_swapped && swap::is_done(client, &staged.tables).await? {
            return gate.pass(receipt).await;
        }
        let mut changed = Vec::new();
        for table in &staged.tables {
            if (Checks { syntax: &SYNTAX, session: &mut *client }).size(table).await? {
                changed.push(table);
            }
        }
        gate.pass(receipt).await?;
        if is_swapped {
            let Some(obstacle) = swap::swap(client, &staged.tables).await? else { return Ok(()) };
            tracing::warn!("{} is overwritten row by row and not swapped, since {obstacle}", staged.tables[0].name);
        }
        merging::merge(client, &changed).await
    }
}
