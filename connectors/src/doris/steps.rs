//! Runs `preSql`, `postSql`, and the DDL that Drover wrote. Each statement commits by itself.

use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::work::Step;
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::database::Script;
use drover_connector_api::sql::{Syntax, WriterKeys, unquote};

use super::address::Address;
use super::commit::Commit;
use super::definition::Definition;
use super::quote;
use crate::mysql::wire::Client;

const STATEMENT_TIME: Duration = Duration::from_secs(86_400);
/// How long the server may work on a new column, before the wait counts as a retryable fault.
const ALTER_TIME: Duration = Duration::from_secs(3600);
const CREATE: &str = "CREATE TABLE IF NOT EXISTS ";

pub async fn run(
    keys: &WriterKeys<Address>,
    address: &Address,
    mut client: Client,
    step: &Step,
    gate: &mut dyn Gate,
) -> Result<()> {
    client.set_patience(address.sql.socket_timeout.unwrap_or(STATEMENT_TIME));
    if let Some(script) = Script::of(step)? {
        return run_script(address, &mut client, &script, gate).await;
    }
    let statement = keys.statement(step)?;
    for sql in &statement.setup {
        client.execute(sql).await.map_err(|failure| failure.at(&statement.place))?;
    }
    gate.pass(Commit::Statements.receipt()?).await?;
    for part in &statement.parts {
        client.execute(&part.value).await.map_err(|failure| failure.at(&part.place))?;
    }
    Ok(())
}

async fn run_script(address: &Address, client: &mut Client, script: &Script, gate: &mut dyn Gate) -> Result<()> {
    for table in &script.must_be_empty {
        if has_rows(client, table).await? {
            return Script::refuse_to_replace(std::slice::from_ref(table));
        }
    }
    // Nothing stops a frozen worker, which must not empty a table after another has filled it.
    let only_adds = script.statements.iter().all(|sql| sql.starts_with(CREATE) || added_column(sql).is_some());
    gate.pass(if only_adds { Commit::Repeatable } else { Commit::Statements }.receipt()?).await?;
    for sql in &script.statements {
        let done = match added_column(sql) {
            Some((table, column)) => add_column(address, client, sql, table, &column).await,
            None => client.execute(&with_replicas(sql, address)).await.map(drop).map_err(Error::from),
        };
        done.map_err(|error| error.context(Script::excerpt(sql)))?;
    }
    Ok(())
}

pub async fn has_rows(client: &mut Client, table: &str) -> Result<bool> {
    let found = client.query(&format!("SELECT 1 FROM {table} LIMIT 1")).await.map_err(|failure| failure.at(table))?;
    Ok(!found.rows.is_empty())
}

/// The table and the column of `ALTER TABLE t ADD COLUMN c …`.
fn added_column(sql: &str) -> Option<(&str, String)> {
    let tokens = Syntax::Mysql.tokens(sql);
    let add = tokens.iter().position(|token| token.is("add")).filter(|_| tokens[0].is("alter"))?;
    Some((sql.get(tokens.get(2)?.start..tokens[add].start)?.trim(), unquote(tokens.get(add + 2)?.text)))
}

/// The statement may only start a job on the server, so this waits for the column.
async fn add_column(address: &Address, client: &mut Client, sql: &str, table: &str, column: &str) -> Result<()> {
    let (mut pauses, mut is_asked) = (Pauses::within(retry::SLOW, ALTER_TIME), false);
    while Definition::read(address.system, client, address.table(table)?).await?.place_of(column).is_err() {
        if !std::mem::replace(&mut is_asked, true) {
            client.execute(sql).await?;
        } else if !pauses.wait().await {
            return Err(Error::transient("the column is not there yet; see SHOW ALTER TABLE COLUMN"));
        }
    }
    Ok(())
}

/// Adds the URL's `replicationNum` to a statement that makes a table.
fn with_replicas(sql: &str, address: &Address) -> String {
    let Some(replicas) = address.replicas.filter(|_| sql.starts_with(CREATE)) else { return sql.to_owned() };
    match sql.strip_suffix("\")") {
        Some(start) => format!("{start}\", \"replication_num\" = \"{replicas}\")"),
        None => format!("{sql} PROPERTIES (\"replication_num\" = \"{replicas}\")"),
    }
}

/// Makes each new table under another name, and drops it again.
pub async fn rehearse(address: &Address, client: &mut Client, statements: &[String]) -> Result<()> {
    for sql in statements.iter().filter(|sql| sql.starts_with(CREATE)) {
        let tokens = Syntax::Mysql.tokens(sql);
        let name = tokens.windows(2).find(|pair| pair[1].is("(")).map(|pair| pair[0]);
        let name = name.ok_or_else(|| Error::internal("a new table has no columns"))?;
        let scratch = quote(&format!("drover_rehearsal_{:016x}", rand::random::<u64>()));
        let scratch = format!("{}{scratch}", &sql[CREATE.len()..name.start]);
        let trial = with_replicas(&format!("{CREATE}{scratch}{}", &sql[name.end()..]), address);
        if let Err(failure) = client.execute(&trial).await {
            let error = failure.at(Script::excerpt(sql));
            return Err(match error.to_string().to_lowercase().contains("replication") {
                true => Error::user(format!("{error}. On a small cluster, put replicationNum=1 in the URL")),
                false => error,
            });
        }
        client.execute(&format!("DROP TABLE {scratch} FORCE")).await.map_err(|failure| failure.at(&scratch))?;
    }
    Ok(())
}
