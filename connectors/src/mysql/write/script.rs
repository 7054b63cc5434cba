//! Runs DDL that Drover wrote. Each statement commits by itself, so a script that is cut off runs again.

use drover_common::Result;
use drover_common::work::Attempt;
use drover_connector_api::Gate;
use drover_connector_api::database::Script;

use super::commit::CommitReceipt;
use super::{STATEMENT_TIME, Shared};

const NO_SUCH_TABLE: u16 = 1146;
/// A table, a column, an index or a foreign key of that name is there already.
const EXISTS: [u16; 5] = [1050, 1060, 1061, 1826, 1022];
/// MariaDB's way to say so of a foreign key.
const DUPLICATE_ON_WRITE: &str = "errno: 121";

pub(super) async fn run(sink: &Shared, attempt: &Attempt, script: &Script, gate: &mut dyn Gate) -> Result<()> {
    let mut connection = sink.servers[script.connection].connect().await?;
    connection.tag(&attempt.to_string()).await?;
    let client = &mut connection.client;
    client.set_patience(connection.address.socket_timeout.unwrap_or(STATEMENT_TIME));
    // The source's rows and defaults are taken as they are, zero dates too.
    client.execute("SET foreign_key_checks = 0, sql_mode = 'NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'").await?;
    for table in &script.must_be_empty {
        match client.query(&format!("SELECT 1 FROM {table} LIMIT 1")).await {
            Ok(reply) if !reply.rows.is_empty() => return Script::refuse_to_replace(std::slice::from_ref(table)),
            Err(failure) if failure.code() != Some(NO_SUCH_TABLE) => return Err(failure.at(table)),
            _ => {}
        }
    }
    gate.pass(CommitReceipt { connection: script.connection, prepared_on: None, repeatable: true }.receipt()?).await?;
    for sql in &script.statements {
        if let Err(failure) = client.query(sql).await {
            let exists = failure.code().is_some_and(|code| EXISTS.contains(&code));
            let error = failure.at(Script::excerpt(sql));
            if attempt.number == 1 || !(exists || error.to_string().contains(DUPLICATE_ON_WRITE)) {
                return Err(error);
            }
        }
    }
    Ok(())
}
