//! Runs `preSql`, `postSql`, and the DDL that Drover wrote. In Oracle, DDL commits by itself.

use drover_common::work::{Attempt, Step, StepKind};
use drover_common::{ErrorKind, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;
use drover_connector_api::sql::commits::{Cleanup, refused_attempts};
use drover_connector_api::sql::{Located, Statement, Syntax};

use super::Shared;
use super::commits::{self, Commit, Repeat};
use crate::oracle::connection::{Connection, has_code, runnable};

const NAME_IS_TAKEN: u32 = 955;
const COLUMN_EXISTS: u32 = 1430;
const IN_TRANSACTION: &str = "insert update delete merge select with lock savepoint";
/// Each takes effect whole or not at all.
const DDL: &str = "create alter drop truncate rename comment grant revoke analyze purge";

pub async fn run(sink: &Shared, attempt: &Attempt, step: &Step, gate: &mut dyn Gate) -> Result<()> {
    let connect = |index| commits::connect(&sink.servers, index, attempt);
    if step.kind == StepKind::Own {
        let Cleanup { forget_commits_on } = step.spec.decode()?;
        let connection = connect(forget_commits_on).await?;
        gate.pass(Commit::new(forget_commits_on, Repeat::Always).receipt()?).await?;
        commits::forget(&connection, attempt).await
    } else if let Some(script) = Script::of(step)? {
        let connection = connect(script.connection).await?;
        gate.pass(Commit::new(script.connection, Repeat::Always).receipt()?).await?;
        run_script(&connection, &script).await
    } else {
        let statement = sink.keys.statement(step)?;
        run_statement(&connect(statement.connection).await?, attempt, &statement, gate).await
    }
}

/// It passes over what an earlier attempt has made.
async fn run_script(connection: &Connection, script: &Script) -> Result<()> {
    for sql in &script.statements {
        match connection.execute(sql).await {
            Err(error) if has_code(&error, NAME_IS_TAKEN) || has_code(&error, COLUMN_EXISTS) => {}
            outcome => outcome.map_err(|error| error.context(Script::excerpt(sql)))?,
        }
    }
    Ok(())
}

async fn run_statement(
    connection: &Connection,
    attempt: &Attempt,
    statement: &Statement,
    gate: &mut dyn Gate,
) -> Result<()> {
    for sql in &statement.setup {
        connection.execute(runnable(sql)).await?;
    }
    // Oracle has no BEGIN for a transaction, which its first change starts.
    let parts =
        if statement.is_transaction { &statement.parts[1..statement.parts.len() - 1] } else { &statement.parts };
    let all_start_with = |words| parts.iter().all(|part| starts_with(&part.value, words));
    let is_setting =
        |part: &Located<String>| Syntax::Oracle.tokens(&part.value).get(1).is_some_and(|word| word.is("session"));
    if all_start_with("commit rollback") || all_start_with("alter") && parts.iter().all(is_setting) {
        run_parts(connection, parts).await?;
        return gate.pass(Commit::new(statement.connection, Repeat::Always).receipt()?).await;
    }
    if all_start_with(IN_TRANSACTION) {
        let is_recorded = commits::record(connection, attempt).await?;
        run_parts(connection, parts).await?;
        commits::check_constraints(connection).await?;
        gate.pass(Commit { is_recorded, ..Commit::new(statement.connection, Repeat::Never) }.receipt()?).await?;
        return connection.commit().await;
    }
    let repeat = if all_start_with("truncate analyze comment grant") { Repeat::IfSessionEnded } else { Repeat::Never };
    let is_recorded = commits::has_table(connection).await?;
    gate.pass(Commit { is_recorded, may_be_partial: true, ..Commit::new(statement.connection, repeat) }.receipt()?)
        .await?;
    run_parts(connection, parts).await.inspect_err(|error| {
        if error.kind() == ErrorKind::User && parts.len() == 1 && all_start_with(DDL) {
            refused_attempts().insert(attempt.clone());
        }
    })?;
    commits::record(connection, attempt).await?;
    connection.commit().await
}

/// True too of an entry without a statement.
fn starts_with(sql: &str, words: &str) -> bool {
    Syntax::Oracle.tokens(sql).first().is_none_or(|first| first.is(words))
}

async fn run_parts(connection: &Connection, parts: &[Located<String>]) -> Result<()> {
    for part in parts.iter().filter(|part| !Syntax::Oracle.statements(&part.value).is_empty()) {
        connection.execute(runnable(&part.value)).await.map_err(|error| error.context(&part.place))?;
    }
    Ok(())
}
