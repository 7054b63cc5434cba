//! PostgreSQL and GaussDB as the target of a follower.
//!
//! The source's triggers and foreign keys have acted already, and what they did is in its log. So the target's must
//! not act again. They are silent in the replica role. An account that may not take it gets them only at the cutover.

mod applier;
mod stages;
mod statements;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Stage, StageKind, Work};
use drover_connector_api::changes::{Applier, ChangeTarget};
use drover_connector_api::database::{Access, Script};
use drover_connector_api::schema::Column;

use self::applier::PostgresApplier;
use super::PostgresSink;
use crate::postgres::database::column_statements;
use crate::postgres::{Dialect, identifier, literal};

/// In a statement: it makes something that acts on a change or refuses it, unless the session is in the replica role.
const SILENCED: [&str; 3] = ["FOREIGN KEY", " TRIGGER ", "CREATE RULE "];
/// The same, in any role.
const NEVER_SILENT: [&str; 3] = [" ENABLE ALWAYS ", " ENABLE REPLICA ", " FORCE ROW LEVEL SECURITY"];
/// It would be out of date by the cutover.
const REFRESH: &str = "REFRESH MATERIALIZED VIEW ";

#[async_trait]
impl ChangeTarget for Dialect {
    async fn hold_back(&self, target: &Access, after: &mut Vec<Stage>) -> Result<Vec<Stage>> {
        let is_replica = self.open(target).await?.is_replica;
        let must_wait = |sql: &String| {
            let has = |phrases: &[&str]| phrases.iter().any(|phrase| sql.contains(phrase));
            has(&NEVER_SILENT) || has(&[REFRESH]) || !is_replica && has(&SILENCED)
        };
        let mut first = after.len();
        for (place, stage) in after.iter().enumerate().rev() {
            for task in &stage.tasks {
                let script = if let Work::Step(step) = task { Script::of(step)? } else { None };
                if script.is_some_and(|script| script.statements.iter().any(must_wait)) {
                    first = place;
                }
            }
        }
        // What comes later may need it. But the copy is verified under its own snapshot.
        Ok(after.extract_if(first.., |stage| stage.kind != StageKind::Verify).collect())
    }

    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
        column_statements(target, table, column, is_new).await
    }

    fn pad_bytes(&self, table: &str, column: &str, length: u32) -> Result<String> {
        let column = identifier(column);
        Ok(format!(
            "UPDATE {table} SET {column} = {column} || decode(repeat('00', {length} - octet_length({column})), 'hex') \
             WHERE octet_length({column}) < {length}"
        ))
    }

    fn advance_counter(&self, table: &str, column: &str, next: i128) -> Vec<String> {
        let sequence = format!("pg_get_serial_sequence({}, {})", literal(table), literal(column));
        let last =
            format!("least(greatest((SELECT max({}) FROM {table}), {}), {})", identifier(column), next - 1, i64::MAX);
        vec![format!("SELECT setval({sequence}, {last}::bigint) WHERE {sequence} IS NOT NULL AND {last} > 0")]
    }

    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>> {
        Ok(Box::new(self.open(target).await?))
    }
}

impl Dialect {
    async fn open(self, target: &Access) -> Result<PostgresApplier> {
        PostgresApplier::open(PostgresSink::inserting(self, target.writer_keys()?, &target.context)?.0).await
    }
}
