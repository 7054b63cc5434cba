//! Work on the target other than copying: `preSql`, `postSql`, and making sure that an unlogged table is still whole.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_common::work::{Attempt, Receipt, Spec, Stage, Step};
use drover_common::{Error, Result};
use regex::Regex;

use super::Destination;
use super::commit::{self, Ticket, Witness};
use crate::Gate;
use crate::postgres::net::Connection;
use crate::postgres::transaction::Settings;
use crate::sql::Statement;

pub fn crash_check() -> Result<Stage> {
    let step = Step { label: "check of the unlogged table".to_owned(), wants_receipts: true, spec: Spec::new(&())? };
    Ok(Stage::of_steps("check", [step]))
}

pub async fn check_for_crash(destination: &Destination, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
    let mut epochs = BTreeMap::<usize, Vec<String>>::new();
    for ticket in receipts.iter().map(Ticket::read) {
        let Ticket { server, epoch, unlogged: true, .. } = ticket? else { continue };
        epochs.entry(server).or_default().push(epoch);
    }
    for (server, epochs) in epochs {
        let (_, mut connection) = destination.servers[server].log_in(None).await?;
        let answer = connection.query(&format!("SELECT {}", commit::crash_epoch(&connection))).await?;
        let now = answer.last()?.text(0);
        if epochs.iter().any(|epoch| epoch != now) {
            return Err(Error::system(format!(
                "{} crashed during the job, which empties an UNLOGGED table: rows that were written are gone. \
                 Empty the table, and run the job again from the start",
                connection.endpoint()
            )));
        }
    }
    gate.pass(Ticket { repeatable: true, ..Ticket::default() }.receipt()?).await
}

/// Runs a user's statement: in a transaction where it allows one, so that a step cut off can be settled like a split.
pub async fn run(
    mut connection: Connection,
    mut witness: Witness,
    settings: Settings,
    statement: &Statement,
    attempt: &Attempt,
    gate: &mut dyn Gate,
) -> Result<()> {
    static ENDS_TRANSACTION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?is)(^|;)(\s|--[^\n]*\n|/\*.*?\*/)*(commit\b|rollback\b|abort\b|end\s*(;|$|--|work|transaction))";
        Regex::new(pattern).expect("the pattern is a constant")
    });
    const REFUSED_IN_A_TRANSACTION: [&str; 2] = ["25001", "2D000"];

    let server = statement.connection;

    // In this order, so that the job's own `SET` statements win.
    connection.send(&settings.sql(false));
    statement.setup.iter().for_each(|sql| connection.send(sql));
    if !ENDS_TRANSACTION.is_match(&statement.sql) {
        connection.send(&commit::begin(Default::default(), attempt));
        match connection.query(&statement.sql).await {
            Ok(_) => {
                let ticket = commit::prepare(&mut connection, &mut witness, server).await;
                gate.pass(ticket.map_err(|error| error.context(&statement.place))?.receipt()?).await?;
                return connection.query("COMMIT").await.map(drop).map_err(|fault| fault.at(&statement.place));
            }
            Err(fault) if REFUSED_IN_A_TRANSACTION.contains(&fault.code()) => connection.send("ROLLBACK"),
            Err(fault) => return Err(fault.at(&statement.place)),
        }
    }
    connection
        .query(&format!("SET application_name = '{attempt}'"))
        .await
        .map_err(|fault| fault.at(&statement.place))?;
    gate.pass(Ticket { server, ..Ticket::default() }.receipt()?).await?;
    connection.query(&statement.sql).await.map(drop).map_err(|fault| fault.at(&statement.place))
}
