//! Runs DDL that Drover wrote, in one transaction that is settled like a split.

use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;

use super::commit::{self, Witness};
use super::destination::Destination;
use super::one_by_one;
use crate::postgres::net::Connection;

/// The default of 64 MB sorts most indexes on disk.
const SORT_MEMORY: &str = "SELECT set_config(name, '256MB', true) FROM pg_settings \
    WHERE name = 'maintenance_work_mem' AND source = 'default'";

pub(super) async fn run(
    destination: &Destination,
    (connection, witness): &mut (Connection, Witness),
    attempt: &Attempt,
    script: &Script,
    gate: &mut dyn Gate,
) -> Result<()> {
    let mut settings = destination.settings().for_copying().with("standard_conforming_strings", "on");
    settings = settings.with("row_security", "off").with("client_min_messages", "warning").with("lock_timeout", 0);
    if script.is_qualified {
        // What the script of a dump begins with.
        settings = settings.with("search_path", "").with("check_function_bodies", "off");
        settings = settings.with("default_tablespace", "").with("default_table_access_method", "heap");
    }
    commit::begin(connection, settings.clone(), attempt);
    connection.query(SORT_MEMORY).await?;
    for table in &script.must_be_empty {
        if has_rows(connection, table).await? {
            return Script::refuse_to_replace(std::slice::from_ref(table));
        }
    }
    script.statements.iter().for_each(|sql| connection.send(sql));
    let mut answers = script.statements.iter().zip(connection.answers().await?);
    if let Some(error) = answers.find_map(|(sql, answer)| Some(answer.err()?.at(Script::excerpt(sql)))) {
        if !script.is_separable || error.is_retryable() {
            return Err(error);
        }
        connection.roll_back();
        commit::begin(connection, settings, attempt);
        connection.query(SORT_MEMORY).await?;
        let failures = one_by_one::run(connection, script, attempt.number > 1).await?;
        if !failures.is_empty() {
            // With a grant, the step would count as done if its worker died before it reported the failures.
            connection.commit().await?;
            return Error::join(failures);
        }
    }
    if gate.is_closed() {
        return gate.pass(Receipt::default()).await;
    }
    gate.pass(commit::prepare(connection, witness, script.connection).await?.receipt()?).await?;
    connection.commit().await?;
    Ok(())
}

/// Locks the table, if it exists.
async fn has_rows(connection: &mut Connection, table: &str) -> Result<bool> {
    connection.send("SAVEPOINT drover");
    match connection
        .query(&format!("LOCK TABLE {table}; SELECT 1 FROM {table} LIMIT 1; RELEASE SAVEPOINT drover"))
        .await
    {
        Err(fault) if fault.is_missing_table() => {
            connection.query("ROLLBACK TO SAVEPOINT drover; RELEASE SAVEPOINT drover").await?;
            Ok(false)
        }
        answer => Ok(!answer?.rows.is_empty()),
    }
}
