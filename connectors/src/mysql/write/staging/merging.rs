//! Merges staged rows into their tables.

use async_trait::async_trait;
use drover_common::{Error, Result, failpoint};
use drover_connector_api::staging::{Checks, Merge, MergeSyntax, Queries, Reference, StagedTable};

use super::definition::{Definition, references};
use crate::mysql::quote;
use crate::mysql::wire::Client;

pub const SYNTAX: MergeSyntax = MergeSyntax {
    quote: quote::name,
    delete_joined: |table, other, condition| format!("DELETE {table} FROM {table}, {other} WHERE {condition}"),
    update_joined: |table, other, values, condition| {
        let values: Vec<String> = values.iter().map(|(column, value)| format!("{table}.{column} = {value}")).collect();
        format!("UPDATE {table}, {other} SET {} WHERE {condition}", values.join(", "))
    },
    // The bytes tell texts apart that a collation does not, and the values floats that print alike.
    any_differs: |pairs| {
        let is_same = |(old, new): &(String, String)| {
            format!("{old} <=> {new} AND CAST({old} AS BINARY) <=> CAST({new} AS BINARY)")
        };
        format!("NOT ({})", pairs.iter().map(is_same).collect::<Vec<_>>().join(" AND "))
    },
};

#[async_trait]
impl Queries for Client {
    async fn first_row(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let row = self.query(sql).await?.rows.into_iter().next();
        Ok(row.map(|row| row.into_iter().map(Option::unwrap_or_default).collect()))
    }
}

/// They have the target's unique keys, so a row that repeats one is dirty, and an index for each join of the merge.
pub fn plain_tables(table: &StagedTable, definition: &Definition, references: &[Reference]) -> Vec<String> {
    let is_required = |name: &String| definition.of_column(name, "Null") == Some("NO") && table.columns.contains(name);
    let column = |name: &String| {
        let collation = definition.of_column(name, "Collation").map(|name| format!(" COLLATE {}", quote::name(name)));
        let type_ = definition.of_column(name, "Type").unwrap_or_default();
        let null = if is_required(name) { "NOT NULL" } else { "NULL" };
        format!("{} {type_}{} {null}", quote::name(name), collation.unwrap_or_default())
    };
    let index = |kind: &str, columns: &[String]| format!("{kind} ({})", quote::names(columns));
    let kind = if table.key.iter().all(is_required) { "PRIMARY KEY" } else { "UNIQUE" };
    let key = (!table.key.is_empty()).then(|| index(kind, &table.key));
    let unique = table.other_keys.iter().map(|key| index("UNIQUE", key));
    let others = unique.chain(table.lookups(references).into_iter().map(|columns| index("KEY", columns)));
    let create = |name: &str, parts: Vec<String>| format!("CREATE TABLE {name} ({}) ENGINE = InnoDB", parts.join(", "));
    let rows = create(&table.rows, table.loaded().map(column).chain(key.clone()).chain(others).collect());
    let stale = table.has_stale().then(|| create(&table.stale, table.key.iter().map(column).chain(key).collect()));
    [rows].into_iter().chain(stale).collect()
}

/// InnoDB checks a foreign key row by row, so that no order of the rows may pass. They are checked beforehand instead.
pub async fn merge(client: &mut Client, tables: &[&StagedTable]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let mut references = references(client).await?;
    references.retain(|reference| tables.iter().any(|table| reference.touches(table)));
    for table in tables.iter().filter(|table| table.swap.is_some()) {
        if !Definition::of(client, &table.target).await?.is_transactional {
            return Err(Error::transient(format!(
                "{} cannot be swapped now, and has no transactions for a merge",
                table.name
            )));
        }
    }
    client
        .execute(&format!("SET sql_safe_updates = 0, foreign_key_checks = {}", u8::from(references.is_empty())))
        .await?;
    client.execute("BEGIN").await?;
    let mut checks = Checks { syntax: &SYNTAX, session: &mut *client };
    for table in tables {
        checks.keys(table).await?;
    }
    for reference in &references {
        checks.reference(reference, tables).await?;
    }
    for table in tables {
        let mut statements = Merge { syntax: &SYNTAX, table, may_reinsert: true }.statements();
        // Differences hold only for the table as it was, so an attempt after this one must find none.
        let applied = [&table.rows, &table.stale].into_iter().filter(|_| table.has_stale());
        statements.extend(applied.map(|staging| format!("DELETE FROM {staging}")));
        for sql in statements {
            client
                .execute(&sql)
                .await
                .map_err(|failure| failure.at(format!("nothing was changed in {}", table.name)))?;
        }
    }
    failpoint::reach("before-swap-commit");
    client.execute("COMMIT").await?;
    Ok(())
}
