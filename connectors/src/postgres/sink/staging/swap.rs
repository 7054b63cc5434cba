//! Puts staging tables in the place of their targets, and holds up readers for only a moment.

use drover_common::retry::{self, Pauses};
use drover_common::{Result, failpoint};
use drover_connector_api::staging::{Role, StagedTable};

use super::catalog::listed;
use super::readers::patience;
use super::replica::Replica;
use crate::postgres::literal;
use crate::postgres::net::{Connection, Fault};

/// Readers queue behind a lock that is waited for. This is also well below the second after which the server would
/// end one of them for a deadlock. A worker that stalls with the locks loses its session.
const BRIEFLY: &str = "SET LOCAL lock_timeout = '200ms'; SET LOCAL idle_in_transaction_session_timeout = '5s'";
const UNDO: &str = "ROLLBACK TO SAVEPOINT drover_swap; RELEASE SAVEPOINT drover_swap";
const LOCK_NOT_AVAILABLE_OR_DEADLOCK: [&str; 2] = ["55P03", "40P01"];

/// Returns an obstacle if the tables are left as they were.
pub async fn swap(connection: &mut Connection, tables: &[&StagedTable]) -> Result<Option<String>> {
    let mut locks = locks(connection, tables).await?;
    let mut pauses = Pauses::within(retry::SLOW.with_max_delay(std::time::Duration::from_secs(2)), patience(tables));
    loop {
        connection.query("SAVEPOINT drover_swap").await?;
        let obstacle = match try_swap(connection, tables, &locks).await {
            Ok(None) => return Ok(None),
            Ok(Some(obstacle)) => obstacle,
            Err(fault) if LOCK_NOT_AVAILABLE_OR_DEADLOCK.contains(&fault.code()) => {
                connection.query(UNDO).await?;
                // Some readers may take the locks in the other order.
                locks.reverse();
                match pauses.wait().await {
                    true => continue,
                    false => return Ok(Some("other sessions keep using it".to_owned())),
                }
            }
            Err(fault) if fault.is_retryable() => return Err(fault.into()),
            Err(fault) => fault.reason(),
        };
        connection.query(UNDO).await?;
        return Ok(Some(obstacle));
    }
}

/// Views come first, since a reader locks a view before its tables. `LOCK` would take all other tables of a view too.
async fn locks(connection: &mut Connection, tables: &[&StagedTable]) -> Result<Vec<String>> {
    let views = format!(
        "SELECT format('ALTER VIEW %s OWNER TO %s', v.oid::regclass, relowner::regrole) FROM pg_class v \
         WHERE relkind = 'v' AND v.oid IN ( \
           SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid \
           JOIN {} ON refclassid = 'pg_class'::regclass AND refobjid = id) ORDER BY v.oid DESC",
        listed(tables.iter().map(|table| &table.target))
    );
    let views = connection.query(&views).await?.rows;
    let views = views.iter().map(|row| row.text(0).to_owned());
    Ok(views.chain(tables.iter().map(|table| format!("LOCK TABLE {}", table.target))).collect())
}

async fn try_swap(
    connection: &mut Connection,
    tables: &[&StagedTable],
    locks: &[String],
) -> Result<Option<String>, Fault> {
    let staging: Vec<&str> = tables.iter().map(|table| table.rows.as_str()).collect();
    // Autovacuum may be at work on a new table, and gives way only after a second.
    connection.query(&format!("SET LOCAL lock_timeout = '3s'; LOCK TABLE {}", staging.join(", "))).await?;
    connection.query(&format!("{BRIEFLY}; {}", locks.join("; "))).await?;
    failpoint::reach("mid-swap");
    let replicas = Replica::read(connection, tables).await?;
    for table in tables {
        let now = replicas.get(&table.target);
        if now.map(|now| &now.definition) != table.swap.as_ref() {
            return Ok(Some(format!("{} was altered during the load", table.name)));
        } else if let Some(obstacle) = now.and_then(|now| now.obstacle.clone()) {
            return Ok(Some(obstacle));
        }
    }
    let pair = |table: &&StagedTable| {
        let [old, new, past, run] =
            [&table.target, &table.rows, &table.name_for(Role::Past), &table.run].map(|text| literal(text));
        format!("({old}::regclass::oid, {new}::regclass::oid, {past}, {run})")
    };
    let query = include_str!("swap.sql").replace("{pairs}", &tables.iter().map(pair).collect::<Vec<_>>().join(", "));
    let statements = connection.query(&query).await?.rows;
    connection.query(&statements.iter().map(|row| row.text(0)).collect::<Vec<_>>().join(";\n")).await?;
    Ok(None)
}
