//! Runs `preSql`, `postSql`, and the DDL that Drover wrote.

use drover_common::work::{Attempt, Step};
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::{Access, Script};
use drover_connector_api::sql::{Located, Statement};

use super::Shared;
use super::commits::{self, Commit};
use crate::sqlserver::address::Address;
use crate::sqlserver::connection::Connection;
use crate::sqlserver::failure::error;
use crate::sqlserver::{SYNTAX, quote};

/// Any error then ends the batch and undoes the transaction, where the server would else go on with the next statement.
const ALL_OR_NOTHING: &str = "SET XACT_ABORT ON";
/// Words of SQL that may commit by itself, or that no transaction may hold.
const OUTSIDE_TRANSACTIONS: &str = "tran transaction commit rollback exec execute try database backup restore dbcc \
    fulltext reconfigure kill reorganize resumable";
/// A batch that starts with anything else starts with the name of a procedure.
const FIRST_WORDS: &str = "; truncate delete insert update merge with select create drop alter grant revoke deny if \
    declare set use begin while print enable disable";
/// An index or a constraint of that name exists.
const EXISTS_ALREADY: [u32; 2] = [1913, 2714];

pub async fn run(sink: &Shared, attempt: &Attempt, step: &Step, gate: &mut dyn Gate) -> Result<()> {
    let Some(script) = Script::of(step)? else {
        return run_statement(sink, attempt, &sink.keys.statement(step)?, gate).await;
    };
    let mut connection = sink.connect(script.connection, Some(attempt)).await?;
    if script.is_separable {
        run_one_by_one(&mut connection, &script, attempt.number > 1).await?;
        return gate
            .pass(Commit { connection: script.connection, may_repeat: true, is_recorded: false }.receipt()?)
            .await;
    }
    let commit = commits::begin(&mut connection, script.connection, attempt).await?;
    run_script(&mut connection, &script).await?;
    gate.pass(commit.receipt()?).await?;
    commits::commit(&mut connection).await
}

/// Fails as the script would. Leaves nothing behind.
pub async fn rehearse(target: &Access, script: &Script) -> Result<()> {
    let keys = target.writer_keys()?.parse(|url| Address::parse(url, &target.context.files))?;
    let address = keys.connections.get(script.connection).ok_or_else(|| Error::internal("a script has no server"))?;
    let mut connection = Connection::for_writing(&address.value, &keys.login, None).await?;
    connection.execute("BEGIN TRANSACTION").await?;
    run_script(&mut connection, script).await?;
    connection.execute("ROLLBACK TRANSACTION").await
}

async fn run_script(connection: &mut Connection, script: &Script) -> Result<()> {
    connection.execute(ALL_OR_NOTHING).await?;
    let mut filled = Vec::new();
    for table in &script.must_be_empty {
        if connection.value(&format!("SELECT OBJECT_ID({})", quote::text(table))).await?.is_some()
            && connection.value(&format!("SELECT TOP 1 1 FROM {table} WITH (TABLOCKX)")).await?.is_some()
        {
            filled.push(table.clone());
        }
    }
    if !filled.is_empty() {
        let names = filled.join(", ");
        return Err(Error::user(format!(
            "the target already has rows in {names:.500}. Drop those tables, use --exclude to leave them, or --resume \
             to go on with a migration that stopped"
        )));
    }
    for sql in &script.statements {
        connection.execute(sql).await.map_err(|error| error.context(Script::excerpt(sql)))?;
    }
    Ok(())
}

/// `is_repeat` passes over what an earlier run has made.
async fn run_one_by_one(connection: &mut Connection, script: &Script, is_repeat: bool) -> Result<()> {
    let mut failures = Vec::new();
    for sql in &script.statements {
        let Err(failure) = connection.try_rows(sql).await else { continue };
        let exists = failure.code().is_some_and(|code| EXISTS_ALREADY.contains(&code));
        match error(failure).context(Script::excerpt(sql)) {
            error if error.is_retryable() => return Err(error),
            _ if exists && is_repeat => {}
            error => failures.push(error),
        }
    }
    Error::join(failures)
}

async fn run_statement(sink: &Shared, attempt: &Attempt, statement: &Statement, gate: &mut dyn Gate) -> Result<()> {
    let mut connection = sink.connect(statement.connection, Some(attempt)).await?;
    for sql in &statement.setup {
        connection.execute(sql).await.map_err(|error| error.context(&statement.place))?;
    }
    let inner =
        if statement.is_transaction { &statement.parts[1..statement.parts.len() - 1] } else { &statement.parts };
    if inner.iter().all(|part| fits_in_transaction(&part.value)) {
        let commit = commits::begin(&mut connection, statement.connection, attempt).await?;
        connection.execute(ALL_OR_NOTHING).await?;
        run_parts(&mut connection, inner).await?;
        gate.pass(commit.receipt()?).await?;
        return commits::commit(&mut connection).await;
    }
    gate.pass(Commit { connection: statement.connection, ..Commit::default() }.receipt()?).await?;
    run_parts(&mut connection, &statement.parts).await?;
    commits::refuse_open_transaction(&mut connection).await.map_err(|error| error.context(&statement.place))
}

async fn run_parts(connection: &mut Connection, parts: &[Located<String>]) -> Result<()> {
    for part in parts {
        connection.execute(&part.value).await.map_err(|error| error.context(&part.place))?;
    }
    Ok(())
}

fn fits_in_transaction(sql: &str) -> bool {
    let tokens = SYNTAX.tokens(sql);
    tokens.first().is_none_or(|first| first.is(FIRST_WORDS)) && !tokens.iter().any(|word| word.is(OUTSIDE_TRANSACTIONS))
}
