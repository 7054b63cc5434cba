//! Runs DDL that Drover wrote. Each statement commits by itself, so a script that is cut off runs again.

use drover_common::work::Attempt;
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;
use drover_connector_api::sql::Syntax;

use super::commit::CommitReceipt;
use super::{Shared, steps};
use crate::mysql::wire::Failure;

const NO_SUCH_TABLE: u16 = 1146;
/// A table, a column, a key, a routine, a trigger or an event of that name is there already.
const EXISTS: [u16; 8] = [1050, 1060, 1061, 1826, 1022, 1304, 1359, 1537];
/// A key or a check that is to be dropped is not there.
const GONE: [u16; 2] = [1091, 3821];
/// MariaDB's way to say so of a foreign key.
const DUPLICATE_ON_WRITE: &str = "errno: 121";

pub(super) async fn run(sink: &Shared, attempt: &Attempt, script: &Script, gate: &mut dyn Gate) -> Result<()> {
    let mut connection = steps::connect(sink, script.connection, attempt).await?;
    let client = &mut connection.client;
    // The source's rows and defaults are taken as they are, zero dates too.
    client.execute("SET foreign_key_checks = 0, sql_mode = 'NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'").await?;
    for table in &script.must_be_empty {
        match client.query(&format!("SELECT 1 FROM {table} LIMIT 1")).await {
            Ok(reply) if !reply.rows.is_empty() => return Script::refuse_to_replace(std::slice::from_ref(table)),
            Err(failure) if failure.code() != Some(NO_SUCH_TABLE) => return Err(failure.at(table)),
            _ => {}
        }
    }
    for (query, problem) in &script.must_find_nothing {
        let found = client.query(query).await.map_err(|failure| failure.at(problem))?;
        let keys: Vec<String> = found.into_values().map(|key| format!("({key})")).collect();
        if !keys.is_empty() {
            return Err(Error::user(format!("{problem}, first with the keys {}", keys.join(", "))));
        }
    }
    gate.pass(CommitReceipt { connection: script.connection, prepared_on: None, repeatable: true }.receipt()?).await?;
    let (is_repeat, mut failures) = (attempt.number > 1, Vec::new());
    for sql in &script.statements {
        let Err(failure) = client.query(sql).await else { continue };
        if script.may_be_outdated && failure.code() == Some(NO_SUCH_TABLE) {
            tracing::warn!("passed over, since the schema has changed: {}", failure.at(Script::excerpt(sql)));
            continue;
        }
        let parts = if script.is_separable { single_additions(sql) } else { Vec::new() };
        if parts.is_empty() {
            failures.extend(unless_done_before(failure, sql, is_repeat));
        }
        for sql in &parts {
            failures
                .extend(client.query(sql).await.err().and_then(|failure| unless_done_before(failure, sql, is_repeat)));
        }
        if let Some(error) = failures.iter().find(|error| !script.is_separable || error.is_retryable()) {
            return Err(error.clone());
        }
    }
    Error::join(failures)
}

fn unless_done_before(failure: Failure, sql: &str, is_repeat: bool) -> Option<Error> {
    let is_done = failure.code().is_some_and(|code| EXISTS.contains(&code) || GONE.contains(&code));
    let error = failure.at(Script::excerpt(sql));
    (!is_repeat || !(is_done || error.to_string().contains(DUPLICATE_ON_WRITE))).then_some(error)
}

/// A statement for each part of `ALTER TABLE t ADD …, ADD …`. Empty for any other.
fn single_additions(sql: &str) -> Vec<String> {
    let tokens = Syntax::Mysql.tokens(sql);
    if !matches!(&tokens[..], [alter, _, _, add, ..] if alter.is("alter") && add.is("add")) {
        return Vec::new();
    }
    let later = tokens.windows(2).filter(|pair| pair[0].is(",") && pair[1].is("add")).map(|pair| pair[1].start);
    let starts: Vec<usize> = [tokens[3].start].into_iter().chain(later).chain([sql.len()]).collect();
    let single =
        |ends: &[usize]| format!("{}{}", &sql[..starts[0]], sql[ends[0]..ends[1]].trim_end_matches([',', ' ']));
    if starts.len() > 2 { starts.windows(2).map(single).collect() } else { Vec::new() }
}
