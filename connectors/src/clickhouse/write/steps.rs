//! Runs `preSql`, `postSql`, and the DDL that Drover wrote. No statement can be hidden, so each waits for its grant.

use drover_common::work::{Attempt, Step};
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;
use drover_connector_api::sql::Located;
use drover_connector_api::sql::commits::refused_attempts;

use super::Session;
use super::commit::{self, Commit, Effect};
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::TableName;
use crate::clickhouse::{SYNTAX, settings};

/// Refuses what the server cannot parse, or would forget by the next request.
pub async fn check(link: &Link, entries: impl Iterator<Item = &Located<String>>) -> Result<()> {
    for Located { value, place } in entries {
        for sql in statements(value) {
            let words = SYNTAX.tokens(sql);
            let checked = if settings::is_set(sql) {
                settings::parse(sql).map(drop)
            } else if words[0].is("use begin start commit rollback")
                || words.get(1).is_some_and(|word| word.is("temporary"))
            {
                Err(Error::user(
                    "ClickHouse has no session over HTTP, so USE, transactions and temporary tables cannot work",
                ))
            } else if words[0].is("insert") {
                // Its values are no part of its syntax.
                Ok(())
            } else {
                link.execute(&format!("EXPLAIN AST {sql}")).await
            };
            checked.map_err(|error| error.context(place))?;
        }
    }
    Ok(())
}

/// A request takes only one.
fn statements(sql: &str) -> Vec<&str> {
    SYNTAX.statements(sql).iter().map(|tokens| &sql[tokens[0].start..tokens[tokens.len() - 1].end()]).collect()
}

pub async fn run(session: &mut Session, attempt: &Attempt, step: &Step, gate: &mut dyn Gate) -> Result<()> {
    if let Some(script) = Script::of(step)? {
        return run_script(session.link(script.connection).await?, attempt, &script, gate).await;
    }
    let statement = session.sink.keys.statement(step)?;
    let mut link = session.link(statement.connection).await?.clone();
    for sql in &statement.setup {
        link.settings.extend(settings::parse(sql)?);
    }
    gate.pass(Commit::new(&link, statement.connection, Effect::Untraceable).receipt()?).await?;
    let mut is_first = true;
    for Located { value, place } in &statement.parts {
        for sql in statements(value) {
            if settings::is_set(sql) {
                link.settings.extend(settings::parse(sql)?);
                continue;
            }
            execute(&link, sql, is_first.then_some(attempt)).await.map_err(|error| error.context(place))?;
            is_first = false;
        }
    }
    Ok(())
}

/// `untouched` is the attempt, if it has changed nothing yet.
async fn execute(link: &Link, sql: &str, untouched: Option<&Attempt>) -> Result<()> {
    link.try_execute(sql, &[]).await?.map_err(|refusal| {
        refused_attempts().extend(untouched.filter(|_| refusal.came_before_any_work()).cloned());
        refusal.into()
    })
}

async fn run_script(link: &Link, attempt: &Attempt, script: &Script, gate: &mut dyn Gate) -> Result<()> {
    refuse_filled(link, &script.must_be_empty).await?;
    // A frozen worker would replace tables that have been loaded since, so that is never tried again unasked.
    let replaces = script.statements.iter().any(|sql| sql.starts_with("CREATE OR REPLACE"));
    let effect = if replaces { Effect::Untraceable } else { Effect::Repeatable };
    gate.pass(Commit::new(link, script.connection, effect).receipt()?).await?;
    for (place, sql) in script.statements.iter().enumerate() {
        let executed = execute(link, sql, (place == 0).then_some(attempt)).await;
        executed.map_err(|error| error.context(Script::excerpt(sql)))?;
    }
    Ok(())
}

/// Each table is SQL, and need not exist.
pub async fn refuse_filled(link: &Link, tables: &[String]) -> Result<()> {
    let mut filled = Vec::new();
    for sql in tables {
        let Some(table) = TableName::parse(sql) else { continue };
        if commit::property(link, &table, "name").await?.is_some()
            && !link.column(&format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_empty()
        {
            filled.push(table.table);
        }
    }
    Script::refuse_to_replace(&filled)
}
