//! Overwrites a table by exchanging it for one that was loaded beside it.

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::Gate;
use drover_connector_api::staging::{Checks, MergeSyntax, Queries, Setup, Staged, StagedTable, Staging};

use super::commit::{Commit, Effect, Transfer, property};
use super::{ClickHouseSink, missing};
use crate::clickhouse::definition::Definition;
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::{self, TableName};
use crate::clickhouse::settings::Purpose;

const NO_UUID: &str = "00000000-0000-0000-0000-000000000000";

/// Only rows are counted, so nothing is merged.
const SYNTAX: MergeSyntax = MergeSyntax {
    quote: quote::name,
    delete_joined: |_, _, _| String::new(),
    update_joined: |_, _, _, _| String::new(),
    any_differs: |_| String::new(),
};

#[async_trait]
impl Queries for Link {
    async fn first_row(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let rows = self.probe().rows(sql.to_owned()).await?;
        Ok(rows.into_iter().next().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()))
    }
}

#[async_trait]
impl Staging for ClickHouseSink {
    fn takes_differences(&self) -> bool {
        false
    }

    async fn prepare(&self, connection: usize, tables: &mut [StagedTable]) -> Result<Vec<Setup>> {
        let (mut link, mut setups) = (self.0.open(connection).await?, Vec::new());
        for table in tables {
            if !table.may_replace {
                return Err(Error::user(format!(
                    "ClickHouse cannot change or delete some rows of {} in one step, as mirror and deletes need; use \
                     overwrite",
                    table.name
                )));
            }
            let found = Definition::read(&mut link.probe(), &table.name).await?.ok_or_else(|| missing(&table.name))?;
            if let Some(why) = found.why_not_staged() {
                return Err(Error::user(format!(
                    "{} cannot be exchanged for a new table, since {why}; empty it by TRUNCATE in preSql instead",
                    table.name
                )));
            }
            table.place(&found.name.table, |name| found.name.beside(name).to_string());
            if found.uuid == NO_UUID {
                return Err(Error::user(format!(
                    "{} can be exchanged only in a database of the engine Atomic",
                    table.name
                )));
            }
            let condition = format!("database = {} AND startsWith(name, 'drover_')", found.name.database_text());
            let names = link.column(&format!("SELECT name FROM system.tables WHERE {condition}")).await?;
            let leftovers = names.iter().filter(|name| table.is_leftover(name));
            let drops = leftovers.map(|name| format!("DROP TABLE IF EXISTS {}", found.name.beside(name)));
            let create = format!("CREATE TABLE IF NOT EXISTS {} AS {}", table.rows, table.target);
            let comment = format!("ALTER TABLE {} MODIFY COMMENT {}", table.rows, quote::text(&found.comment));
            setups.push(Setup {
                create: drops.chain([create]).chain((!found.comment.is_empty()).then_some(comment)).collect(),
                drop: vec![format!("DROP TABLE IF EXISTS {}", table.rows)],
                ..Setup::default()
            });
        }
        Ok(setups)
    }

    async fn apply(&self, _: &Attempt, staged: &Staged, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let (link, mut exchanges) = (self.0.open(staged.connection).await?, Vec::new());
        // It counts rows as if they were merged.
        let mut reader = Link::open(&link.address, Purpose::Read).await?;
        for table in &staged.tables {
            Checks { syntax: &SYNTAX, session: &mut reader }.size(table).await?;
            let name =
                |sql: &String| TableName::parse(sql).ok_or_else(|| Error::internal("a staged table has no name"));
            let (from, to) = (name(&table.rows)?, name(&table.target)?);
            if shape(&link, &from).await? != shape(&link, &to).await? {
                let message = format!("{} was altered during the job, so nothing was changed; run it anew", table.name);
                return Err(Error::user(message));
            }
            let uuid = property(&link, &from, "uuid").await?.ok_or_else(|| missing(&table.rows))?;
            exchanges.push((Transfer { from, to }, uuid));
        }
        let commit = Commit::new(&link, staged.connection, Effect::Exchange(exchanges));
        gate.pass(commit.receipt()?).await?;
        failpoint::reach("before-swap-commit");
        commit.effect.complete(&link).await
    }
}

/// Its columns, with their types and defaults.
async fn shape(link: &Link, table: &TableName) -> Result<Vec<[String; 3]>> {
    let columns = format!("system.columns WHERE {} ORDER BY position", table.condition("table"));
    link.rows(&format!("SELECT name, type, default_expression FROM {columns}")).await
}
