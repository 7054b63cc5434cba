//! Runs `preSql` and `postSql`.

use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::work::Attempt;
use drover_common::{Error, Result};
use drover_connector_api::Gate;
use drover_connector_api::sql::{Located, Statement, Syntax, Token, transaction_bodies};

use super::commit::CommitReceipt;
use super::{STATEMENT_TIME, Shared};
use crate::mysql::mentions::Mentions;
use crate::mysql::server::Connection;
use crate::mysql::wire::Client;

/// How long a statement waits for a server that is read-only, as one is during a failover.
const READ_ONLY_TIME: Duration = Duration::from_secs(60);

/// Refuses a transaction that the server would commit in the middle.
pub(super) fn check(list: &[Located<String>]) -> Result<()> {
    let commits = |tokens: &[Token]| {
        tokens[0].is("truncate create alter drop rename lock grant revoke analyze optimize repair flush")
            && !tokens.iter().take(4).any(|token| token.is("temporary"))
    };
    let bodies = transaction_bodies(Syntax::Mysql, list);
    match bodies.iter().filter(|body| body.len() > 1).flatten().find(|statement| commits(&statement.value)) {
        Some(Located { value: tokens, place }) => Err(Error::user(format!(
            "MySQL commits at {}, so the statements around it would not be one transaction; \
             move it out of BEGIN … COMMIT, or empty a table with DELETE",
            tokens[0].text.to_uppercase()
        ))
        .context(place)),
        None => Ok(()),
    }
}

/// A session for a step, by the place in the job's connections.
pub(super) async fn connect(sink: &Shared, place: usize, attempt: &Attempt) -> Result<Connection> {
    let mut connection = sink.servers[place].connect().await?;
    connection.tag(&attempt.to_string()).await?;
    connection.client.set_patience(connection.address.socket_timeout.unwrap_or(STATEMENT_TIME));
    Ok(connection)
}

/// Changes of rows stay hidden until the step may commit, so one that fails or is cut off before that leaves nothing.
/// Any other statement may show at once, and takes that permission before it runs.
pub(super) async fn run(sink: &Shared, attempt: &Attempt, statement: &Statement, gate: &mut dyn Gate) -> Result<()> {
    let mut connection = connect(sink, statement.connection, attempt).await?;
    let client = &mut connection.client;
    for setting in &statement.setup {
        client.execute(setting).await.map_err(|failure| failure.at(&statement.place))?;
    }
    // A stored plan may have a step for each entry, and then the list's own COMMIT comes in another session.
    client.execute("SET autocommit = 1").await?;
    let commit = CommitReceipt {
        connection: statement.connection,
        prepared_on: None,
        repeatable: is_repeatable(&statement.sql),
    };
    let (begin, body) = match &statement.parts[..] {
        [begin, body @ .., _] if statement.is_transaction => (begin.value.as_str(), body),
        all => ("BEGIN", all),
    };
    let may_hide = statement.is_transaction || body.len() == 1 && !commit.repeatable;
    if may_hide && can_roll_back(client, statement, body).await? {
        client.execute(begin).await.map_err(|failure| failure.at(&statement.place))?;
        for part in body {
            client.execute(&part.value).await.map_err(|failure| failure.at(&part.place))?;
        }
        gate.pass(commit.receipt()?).await?;
    } else {
        gate.pass(commit.receipt()?).await?;
        for part in &statement.parts {
            execute_when_writable(client, part).await?;
        }
    }
    // Also for a list that has turned autocommit off.
    client.execute("COMMIT").await.map(drop).map_err(|failure| failure.at(&statement.place))
}

async fn can_roll_back(client: &mut Client, statement: &Statement, body: &[Located<String>]) -> Result<bool> {
    let mut statements = body.iter().flat_map(|part| Syntax::Mysql.statements(&part.value));
    let all_sql = statement.setup.iter().chain([&statement.sql]).map(String::as_str);
    Ok(statements.all(|tokens| tokens[0].is("insert update delete replace select with savepoint"))
        && !Mentions::of(all_sql).may_lack_transactions(client).await?)
}

/// A read-only server refuses a statement before it does anything, but a procedure may be halfway by then.
async fn execute_when_writable(client: &mut Client, part: &Located<String>) -> Result<()> {
    let is_single =
        matches!(&Syntax::Mysql.statements(&part.value)[..], [tokens] if !tokens[0].is("call execute begin commit"));
    let mut pauses = Pauses::within(retry::FAST, READ_ONLY_TIME);
    loop {
        match client.execute(&part.value).await {
            Err(failure) if is_single && failure.is_read_only() && pauses.wait().await => {}
            done => return done.map(drop).map_err(|failure| failure.at(&part.place)),
        }
    }
}

/// The usual statements that do no harm when they run twice in a row.
fn is_repeatable(sql: &str) -> bool {
    let [tokens] = &Syntax::Mysql.statements(sql)[..] else { return false };
    let is_conditional =
        matches!(&tokens[..], [verb, table, word, ..] if verb.is("drop create") && table.is("table") && word.is("if"));
    (is_conditional || tokens[0].is("truncate delete set use analyze optimize"))
        && !tokens.iter().any(|token| token.is("limit select join global statement"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_known_to_be_harmless_are_run_again() {
        assert!(["TRUNCATE t;", "delete from t where d = 1", "drop table if exists t"].into_iter().all(is_repeatable));
        let others = ["delete from t limit 5", "update t set n = n + 1", "drop table t", "truncate t; call p()"];
        assert!(!others.into_iter().any(is_repeatable));
    }
}
