//! Runs `preSql`, `postSql`, and the DDL that Drover wrote.

use drover_common::work::{Attempt, Receipt, Step, StepKind};
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;
use drover_connector_api::sql::commits::Cleanup;
use drover_connector_api::sql::{Located, Statement, WriterKeys};

use super::commits::{self, Commit, Transaction};
use crate::sqlite::address::Address;
use crate::sqlite::connection::{Connection, Purpose};
use crate::sqlite::{SYNTAX, quote};

/// Statements that fail in a transaction, do nothing there, or end it.
const OUTSIDE_TRANSACTIONS: &str = "begin commit rollback vacuum pragma attach detach";

pub async fn run(keys: &WriterKeys<Address>, attempt: &Attempt, step: &Step, gate: &mut dyn Gate) -> Result<()> {
    let file = |connection: usize| &keys.connections[connection].value;
    let (connection, transaction, receipt) = if step.kind == StepKind::Own {
        let Cleanup { forget_commits_on } = step.spec.decode()?;
        let connection = Connection::open(file(forget_commits_on), Purpose::Write).await?;
        let transaction = Transaction::begin(&connection, attempt).await?;
        commits::forget(&connection, attempt).await?;
        (connection, transaction, Receipt::default())
    } else if let Some(script) = Script::of(step)? {
        let connection = Connection::open(file(script.connection), Purpose::Create).await?;
        if script.is_unrecorded {
            return run_script(&connection, &script).await;
        }
        let transaction = Transaction::begin(&connection, attempt).await?;
        if !script.is_separable {
            run_script(&connection, &script).await?;
        } else if let Err(failures) = Error::join(run_one_by_one(&connection, &script, attempt.number > 1).await?) {
            // With a grant, the step would count as done if its worker died before it reported the failures.
            transaction.commit(&connection).await?;
            return Err(failures);
        }
        (connection, transaction, Commit { connection: script.connection, may_be_partial: false }.receipt()?)
    } else {
        let statement = keys.statement(step)?;
        return run_statement(file(statement.connection), attempt, &statement, gate).await;
    };
    gate.pass(receipt).await?;
    transaction.commit(&connection).await
}

/// Fails as the script would. Leaves nothing behind, not even a new file.
pub async fn rehearse(address: &Address, script: &Script) -> Result<()> {
    let connection = Connection::open(address, Purpose::Rehearse).await?;
    connection.execute("BEGIN IMMEDIATE").await?;
    let outcome = run_script(&connection, script).await;
    let rolled_back = connection.execute("ROLLBACK").await;
    outcome.and(rolled_back)
}

async fn run_script(connection: &Connection, script: &Script) -> Result<()> {
    let tables = script.must_be_empty.clone();
    let filled = connection.call(move |sqlite| {
        let mut filled = Vec::new();
        for table in tables {
            let name = quote::table_name(&table).unwrap_or_default();
            if sqlite.table_exists(Some("main"), &*name)?
                && sqlite.prepare(&format!("SELECT 1 FROM {table}"))?.exists([])?
            {
                filled.push(name);
            }
        }
        Ok(filled)
    });
    Script::refuse_to_replace(&filled.await?)?;
    for sql in &script.statements {
        connection.execute(sql).await.map_err(|error| error.context(Script::excerpt(sql)))?;
    }
    Ok(())
}

/// Returns the failures. `is_repeat` passes over what an earlier run has made.
async fn run_one_by_one(connection: &Connection, script: &Script, is_repeat: bool) -> Result<Vec<Error>> {
    let mut failures = Vec::new();
    for sql in &script.statements {
        match connection.execute(sql).await.map_err(|error| error.context(Script::excerpt(sql))) {
            Err(error) if error.kind() != ErrorKind::User => return Err(error),
            Err(error) if !(is_repeat && error.to_string().contains("already exists")) => failures.push(error),
            _ => {}
        }
    }
    Ok(failures)
}

async fn run_statement(file: &Address, attempt: &Attempt, statement: &Statement, gate: &mut dyn Gate) -> Result<()> {
    let parts =
        if statement.is_transaction { &statement.parts[1..statement.parts.len() - 1] } else { &statement.parts };
    let may_be_partial = parts.iter().any(|part| needs_no_transaction(&part.value));
    let receipt = Commit { connection: statement.connection, may_be_partial }.receipt()?;
    let connection = Connection::open(file, Purpose::Write).await?;
    if !may_be_partial {
        let transaction = Transaction::begin(&connection, attempt).await?;
        run_parts(&connection, parts).await?;
        gate.pass(receipt).await?;
        return transaction.commit(&connection).await;
    }
    gate.pass(receipt).await?;
    run_parts(&connection, &statement.parts).await?;
    if !connection.call(|sqlite| Ok(sqlite.is_autocommit())).await? {
        return Err(Error::user("a transaction has no COMMIT, and was rolled back").context(&statement.place));
    }
    Transaction::begin(&connection, attempt).await?.commit(&connection).await
}

async fn run_parts(connection: &Connection, parts: &[Located<String>]) -> Result<()> {
    for part in parts {
        connection.execute(&part.value).await.map_err(|error| error.context(&part.place))?;
    }
    Ok(())
}

/// `END` commits too, unless it closes the body of a trigger.
fn needs_no_transaction(sql: &str) -> bool {
    let statements = SYNTAX.statements(sql);
    let triggers =
        statements.iter().filter(|tokens| tokens[0].is("create") && tokens.iter().any(|word| word.is("trigger")));
    statements.iter().any(|tokens| tokens[0].is(OUTSIDE_TRANSACTIONS))
        || statements.iter().filter(|tokens| tokens[0].is("end")).count() > triggers.count()
}
