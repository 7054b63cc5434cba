//! Staging tables, and the one transaction that applies them.
//!
//! GaussDB's tables are always merged: its catalog has more kinds of objects than a swap would know to keep.

mod catalog;
mod merging;
mod readers;
mod replica;
mod swap;

use std::collections::HashSet;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::Gate;
use drover_connector_api::staging::{Checks, Reference, Setup, Staged, StagedTable, Staging};

use self::catalog::{Facts, references};
use self::merging::SYNTAX;
use self::replica::Replica;
use super::PostgresSink;
use super::commit::{self, Ticket, Witness};
use crate::postgres::net::Connection;
use crate::postgres::transaction::Settings;
use crate::postgres::{identifier, identifiers};

impl PostgresSink {
    fn staging_settings(&self) -> Settings {
        let settings = self.0.settings().for_copying().with("standard_conforming_strings", "on").with("jit", "off");
        // A policy that hid rows from a merge would leave them in the table.
        settings.with("row_security", "off").with("client_min_messages", "warning").with("lock_timeout", 0)
    }
}

#[async_trait]
impl Staging for PostgresSink {
    fn takes_differences(&self) -> bool {
        true
    }

    async fn prepare(&self, server: usize, tables: &mut [StagedTable]) -> Result<Vec<Setup>> {
        let mut connection = self.0.servers[server].connect().await?;
        connection.begin_reading(None);
        connection.send(&self.staging_settings().sql(true));
        let facts = Facts::read(&mut connection, tables).await?;
        let references = references(&mut connection, &Vec::from_iter(&*tables)).await?;
        let is_large = |(table, facts): &(&StagedTable, &Facts)| table.is_worth_swapping(facts.bytes);
        let large: Vec<&StagedTable> = tables.iter().zip(&facts).filter(is_large).map(|(table, _)| table).collect();
        // A small table is swapped along with a large one that a foreign key ties it to.
        let tied = tied_to(large.iter().map(|table| table.target.as_str()), &references);
        let wanted: Vec<&StagedTable> =
            tables.iter().filter(|table| table.may_replace && tied.contains(&*table.target)).collect();
        let replicas = Replica::read(&mut connection, &wanted).await?;
        connection.roll_back();
        let unswappable =
            tied.iter().copied().filter(|table| replicas.get(*table).is_none_or(|replica| replica.obstacle.is_some()));
        let hindered: HashSet<String> = tied_to(unswappable, &references).into_iter().map(str::to_owned).collect();

        let mut setups = Vec::new();
        for (table, facts) in tables.iter_mut().zip(&facts) {
            table.choose_resets(&references, |name| {
                facts.defaulted.iter().any(|one| one == name).then(|| "DEFAULT".to_owned())
            });
            let mut setup = Setup {
                is_referenced: references.iter().any(|reference| reference.parent.table == table.target),
                create: facts
                    .leftovers
                    .iter()
                    .map(|leftover| format!("DROP TABLE IF EXISTS {leftover} CASCADE"))
                    .collect(),
                ..Setup::default()
            };
            match replicas.get(&table.target) {
                Some(replica) if !hindered.contains(&table.target) => {
                    replica.add_to(&mut setup, table, self.0.tolerates_dirty_rows);
                    table.swap = Some(replica.definition.clone());
                }
                replica => {
                    const TIED: &str = "a foreign key ties it to a table that is not swapped";
                    let obstacle = replica.map(|replica| replica.obstacle.clone().unwrap_or_else(|| TIED.to_owned()));
                    setup.obstacle = obstacle.filter(|_| table.is_worth_swapping(facts.bytes));
                    setup.create.extend(self.plain_tables(table, facts));
                }
            }
            // Foreign keys among staging tables go with them.
            setup.drop.push(format!("DROP TABLE IF EXISTS {}, {} CASCADE", table.rows, table.stale));
            setups.push(setup);
        }
        for (table, setup) in tables.iter().zip(&mut setups).filter(|(table, _)| table.swap.is_some()) {
            setup.foreign_keys = replicas[&table.target].foreign_keys(table, tables, &references);
        }
        Ok(setups)
    }

    /// 1. Tables are merged first, which holds up no reader.
    /// 2. The commit is granted before any table is locked, so that no reader ever waits for a coordinator.
    /// 3. The others are swapped. If that cannot be done now, they are merged too.
    async fn apply(&self, attempt: &Attempt, staged: &Staged, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let mut connection = self.0.servers[staged.connection].connect().await?;
        let mut witness = Witness::of(&connection);
        commit::begin(&mut connection, self.staging_settings(), attempt);
        let mut loads = receipts.iter().map(Ticket::read).collect::<Result<Vec<_>>>()?;
        loads.retain(|ticket| ticket.server == staged.connection);
        if staged.tables.iter().any(|table| table.swap.is_none()) || loads.iter().any(|ticket| ticket.unlogged) {
            refuse_after_crash(&mut connection, &loads).await?;
        }
        let mut changed = Vec::new();
        for table in &staged.tables {
            if (Checks { syntax: &SYNTAX, session: &mut connection }).size(table).await? {
                changed.push(table);
            }
        }
        let (swapped, merged): (Vec<_>, Vec<_>) = changed.into_iter().partition(|table| table.swap.is_some());
        merging::merge(&mut connection, &merged).await?;
        gate.pass(commit::prepare(&mut connection, &mut witness, staged.connection).await?.receipt()?).await?;
        if !swapped.is_empty() {
            let last_load = loads.iter().filter_map(|ticket| ticket.xid).max();
            let mut obstacle = readers::outwait(&mut connection, &swapped, last_load).await?;
            if obstacle.is_none() {
                obstacle = swap::swap(&mut connection, &swapped).await?;
            }
            if let Some(obstacle) = obstacle {
                tracing::warn!("{} is overwritten row by row and not swapped, since {obstacle}", swapped[0].name);
                merging::merge(&mut connection, &swapped).await?;
            }
        }
        failpoint::reach("before-swap-commit");
        Ok(connection.commit().await?)
    }
}

impl PostgresSink {
    /// Unlogged, which is quicker, and keeps them out of every publication.
    fn plain_tables(&self, table: &StagedTable, facts: &Facts) -> Vec<String> {
        let StagedTable { target, rows, stale, .. } = table;
        let create = |name: &str, list: String| {
            format!("CREATE UNLOGGED TABLE {name} AS SELECT {list} FROM {target} WHERE false")
        };
        let mut statements = vec![create(rows, identifiers(table.loaded()))];
        statements.extend(table.has_stale().then(|| create(stale, identifiers(&table.key))));
        // With the target's own rules, a bad row is dirty when it is loaded. But a trigger might yet mend it.
        if !facts.has_triggers {
            let required = facts.required.iter().filter(|name| table.columns.contains(name));
            let required = required.map(|name| format!("ALTER {} SET NOT NULL", identifier(name)));
            let checks = facts.checks.iter().filter(|(_, columns)| table.writes(columns));
            let rules: Vec<String> = required.chain(checks.map(|(check, _)| format!("ADD {check}"))).collect();
            statements.extend((!rules.is_empty()).then(|| format!("ALTER TABLE {rows} {}", rules.join(", "))));
        }
        if self.0.tolerates_dirty_rows {
            let keys = [&table.key].into_iter().chain(&table.other_keys).filter(|key| !key.is_empty());
            statements.extend(keys.map(|key| format!("ALTER TABLE {rows} ADD UNIQUE ({})", identifiers(key))));
        }
        statements
    }
}

/// The tables, and all that foreign keys lead to from them in either direction.
fn tied_to<'a>(tables: impl IntoIterator<Item = &'a str>, references: &'a [Reference]) -> HashSet<&'a str> {
    let mut tied: HashSet<&str> = tables.into_iter().collect();
    loop {
        let before = tied.len();
        for ends in references.iter().map(|reference| [&*reference.child.table, &*reference.parent.table]) {
            if ends.iter().any(|end| tied.contains(end)) {
                tied.extend(ends);
            }
        }
        if tied.len() == before {
            return tied;
        }
    }
}

async fn refuse_after_crash(connection: &mut Connection, loads: &[Ticket]) -> Result<()> {
    let answer = connection.query(&format!("SELECT {}", commit::crash_epoch(connection))).await?;
    let now = answer.last()?.text(0);
    match loads.iter().all(|load| commit::is_same_epoch(&load.epoch, now)) {
        true => Ok(()),
        false => Err(Error::system(format!(
            "{} crashed during the job, which empties its staging tables. The targets are as they were; run the job \
             again from the start",
            connection.endpoint()
        ))),
    }
}
