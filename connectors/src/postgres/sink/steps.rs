//! Work on the target other than copying: `preSql`, `postSql`, and making sure that an unlogged table is still whole.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_common::work::{Attempt, Receipt, Spec, Stage, Step};
use drover_common::{Error, Result};
use regex::Regex;

use super::Destination;
use super::commit::{self, Ticket, Witness};
use crate::Gate;

pub fn crash_check() -> Result<Stage> {
    let step = Step { label: "check of the unlogged table".to_owned(), wants_receipts: true, spec: Spec::new(&())? };
    Ok(Stage::of_steps("check", [step]))
}

pub async fn run(
    destination: &Destination,
    attempt: &Attempt,
    step: &Step,
    receipts: &[Receipt],
    gate: &mut dyn Gate,
) -> Result<()> {
    if step.wants_receipts {
        check_for_crash(destination, receipts).await?;
        return gate.pass(Ticket { repeatable: true, ..Ticket::default() }.receipt()?).await;
    }
    run_statement(destination, attempt, step, gate).await
}

async fn check_for_crash(destination: &Destination, receipts: &[Receipt]) -> Result<()> {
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
    Ok(())
}

/// In a transaction where the statement allows one, so that a step cut off can be settled like a split.
async fn run_statement(destination: &Destination, attempt: &Attempt, step: &Step, gate: &mut dyn Gate) -> Result<()> {
    static ENDS_TRANSACTION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?is)(^|;)(\s|--[^\n]*\n|/\*.*?\*/)*(commit\b|rollback\b|abort\b|end\s*(;|$|--|work|transaction))";
        Regex::new(pattern).expect("the pattern is a constant")
    });
    const REFUSED_IN_A_TRANSACTION: [&str; 2] = ["25001", "2D000"];
    let statement = destination.keys.statement(step)?;
    let server = statement.connection;
    let mut connection = destination.servers[server].connect().await?;
    // In this order, so that the job's own `SET` statements win.
    connection.send(&destination.settings().sql(false));
    statement.setup.iter().for_each(|sql| connection.send(sql));
    if !ENDS_TRANSACTION.is_match(&statement.sql) {
        connection.send(&commit::begin(Default::default(), attempt));
        match connection.query(&statement.sql).await {
            Ok(_) => {
                let ticket = commit::prepare(&mut connection, &mut Witness::default(), server).await;
                gate.pass(ticket.map_err(|fault| fault.at(&statement.place))?.receipt()?).await?;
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
