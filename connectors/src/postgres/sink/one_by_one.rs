//! Runs a script whose statements each stand alone, after one of them has failed.

use drover_common::{Error, Result};
use drover_connector_api::database::Script;

use crate::postgres::net::{Connection, Fault};
use crate::postgres::{identifier, literal};

/// A relation, another object, or a table's primary key is there already.
const EXISTS: [&str; 4] = ["42P07", "42710", "42723", "42P16"];
const UNDEFINED_COLUMN: &str = "42703";
const FOREIGN_KEY_VIOLATION: &str = "23503";
const MOST_NAMED_KEYS: usize = 10;

/// In an open transaction. Returns the failures, which are undone. `is_repeat` passes over what an earlier run has made.
pub(super) async fn run(connection: &mut Connection, script: &Script, is_repeat: bool) -> Result<Vec<Error>> {
    let mut failures = Vec::new();
    for sql in &script.statements {
        connection.query("SAVEPOINT drover").await?;
        match connection.query(sql).await {
            Ok(_) => {}
            Err(fault) if fault.is_retryable() => return Err(fault.at(Script::excerpt(sql))),
            Err(fault) => {
                connection.query("ROLLBACK TO SAVEPOINT drover").await?;
                if script.may_be_outdated && (fault.is_missing_table() || fault.code() == UNDEFINED_COLUMN) {
                    tracing::warn!("passed over, since the schema has changed: {}", fault.at(Script::excerpt(sql)));
                } else if !(is_repeat && EXISTS.contains(&fault.code())) {
                    let orphans = orphans(connection, &fault).await.unwrap_or_default();
                    connection.query("ROLLBACK TO SAVEPOINT drover").await?;
                    let error = fault.at(Script::excerpt(sql));
                    failures.push(Error::new(error.kind(), format!("{error}{orphans}")));
                }
            }
        }
        connection.query("RELEASE SAVEPOINT drover").await?;
    }
    Ok(failures)
}

/// The server names only the first row that breaks a foreign key. This is a sentence on all of them.
async fn orphans(connection: &mut Connection, fault: &Fault) -> Option<String> {
    let error = fault.server.as_deref().filter(|_| fault.code() == FOREIGN_KEY_VIOLATION)?;
    let table = literal(&format!("{}.{}", identifier(error.schema()?), identifier(error.table()?)));
    let parts = format!(
        "SELECT conrelid::regclass, confrelid::regclass, string_agg(format('c.%I', own.attname), ', ' ORDER BY place), \
           string_agg(format('p.%I = c.%I', other.attname, own.attname), ' AND ') \
         FROM pg_constraint, unnest(conkey, confkey) WITH ORDINALITY k(child, parent, place), pg_attribute own, \
           pg_attribute other \
         WHERE conrelid = {table}::regclass AND conname = {} AND (own.attrelid, own.attnum) = (conrelid, child) \
           AND (other.attrelid, other.attnum) = (confrelid, parent) GROUP BY 1, 2",
        literal(error.constraint()?)
    );
    let parts = connection.query(&parts).await.ok()?.rows.pop()?;
    let [child, parent, key, join] = [0, 1, 2, 3].map(|column| parts.text(column));
    let sql = format!(
        "SELECT left(ROW({key})::text, 60), sum(count(*)) OVER () FROM {child} c \
         WHERE ROW({key}) IS NOT NULL AND NOT EXISTS (SELECT FROM {parent} p WHERE {join}) \
         GROUP BY {key} ORDER BY {key} LIMIT {MOST_NAMED_KEYS}"
    );
    let found = connection.query(&sql).await.ok()?.rows;
    let keys: Vec<&str> = found.iter().map(|row| row.text(0)).collect();
    Some(format!(". Rows at fault: {}, first with the keys {}", found.first()?.text(1), keys.join(", ")))
}
