//! Merges staged rows into their tables.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::staging::{Checks, Merge, MergeSyntax, Queries, StagedTable};

use super::catalog::references;
use super::tied_to;
use crate::postgres::net::Connection;
use crate::postgres::{Dialect, identifier};

pub const SYNTAX: MergeSyntax = MergeSyntax {
    quote: identifier,
    delete_joined: |table, other, condition| format!("DELETE FROM {table} USING {other} WHERE {condition}"),
    update_joined: |table, other, values, condition| {
        let values: Vec<String> = values.iter().map(|(column, value)| format!("{column} = {value}")).collect();
        format!("UPDATE {table} SET {} FROM {other} WHERE {condition}", values.join(", "))
    },
    // It compares the stored bytes, and so needs no operator of any type.
    any_differs: |pairs| {
        let [old, new] = as_rows(pairs);
        format!("record_image_ne({old}, {new})")
    },
};

const GAUSS_SYNTAX: MergeSyntax = MergeSyntax {
    any_differs: |pairs| {
        let [old, new] = as_rows(pairs);
        format!("textsend(textin(record_out({old}))) <> textsend(textin(record_out({new})))")
    },
    ..SYNTAX
};

fn as_rows(pairs: &[(String, String)]) -> [String; 2] {
    let (old, new): (Vec<&str>, Vec<&str>) = pairs.iter().map(|(old, new)| (&**old, &**new)).unzip();
    [old, new].map(|values| format!("ROW({})", values.join(", ")))
}

#[async_trait]
impl Queries for Connection {
    async fn first_row(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let answer = self.query(sql).await?;
        let width = answer.columns.as_ref().map_or(0, Vec::len);
        Ok(answer.rows.first().map(|row| (0..width).map(|at| row.text(at).to_owned()).collect()))
    }
}

pub async fn merge(connection: &mut Connection, tables: &[&StagedTable]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let syntax = if connection.endpoint().dialect() == Dialect::Gauss { &GAUSS_SYNTAX } else { &SYNTAX };
    let references = references(connection, tables).await?;
    connection.query(SETTINGS).await?;
    let mut checks = Checks { syntax, session: &mut *connection };
    for table in tables {
        checks.keys(table).await?;
    }
    // The server checks the others itself.
    for reference in references.iter().filter(|reference| reference.acts) {
        checks.reference(reference, tables).await?;
        checks.moved_values(reference, tables).await?;
    }

    let statements = |table: &&StagedTable| {
        let may_reinsert = !references.iter().any(|reference| reference.acts && reference.parent.table == table.target);
        Merge { syntax, table, may_reinsert }.statements()
    };
    let mut rest = tables.to_vec();
    while let Some(&first) = rest.first() {
        let tied = tied_to([first.target.as_str()], &references);
        let group: Vec<&StagedTable> = rest.extract_if(.., |table| tied.contains(&*table.target)).collect();
        let statements: Vec<String> = group.iter().flat_map(statements).collect();
        let is_tied = references.iter().any(|reference| reference.touches(first));
        let sql = if is_tied { as_one_statement(&statements) } else { statements.join("; ") };
        let names: Vec<&str> = group.iter().take(5).map(|table| table.name.as_str()).collect();
        connection
            .query(&sql)
            .await
            .map_err(|fault| fault.at(format!("nothing was changed in {}", names.join(", "))))?;
    }
    connection.query("SET CONSTRAINTS ALL IMMEDIATE").await?;
    Ok(())
}

/// A few rows are best found by the target's index, whose pages the comparison has just read.
const SETTINGS: &str = "SET CONSTRAINTS ALL DEFERRED; SET LOCAL random_page_cost = 1; \
    SELECT set_config(name, '64MB', true) FROM pg_settings WHERE name = 'work_mem' AND source = 'default'";

/// Foreign keys are checked when a statement ends, so within one neither the order of tables matters nor that of rows.
/// Each part runs to its end when its count is asked for.
fn as_one_statement(statements: &[String]) -> String {
    let parts: Vec<String> =
        statements.iter().enumerate().map(|(n, sql)| format!("drover_{n} AS ({sql} RETURNING 1)")).collect();
    let counts: Vec<String> = (0..parts.len()).map(|n| format!("(SELECT count(*) FROM drover_{n})")).collect();
    format!("WITH {} SELECT ARRAY[{}]", parts.join(", "), counts.join(", "))
}
