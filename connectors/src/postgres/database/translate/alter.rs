//! Adds to a translated table a column that its source has gained, or widens one.

use drover_common::Result;
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Inventory, SourceTable};
use drover_connector_api::schema::translation::Translator;
use drover_connector_api::schema::{Column, TableSchema};

use super::computed::ComputedColumns;
use super::server::Server;
use super::table::{Names, Statements, TableWriter};
use crate::postgres::database::target::{self, TargetSchema};
use crate::postgres::{column_name, identifier, literal};

/// How the server prints the checks that stand for a text's length, and for a list of labels.
const LENGTH_CHECK: &str = r"^CHECK \(+char_length\(.+\) <= [0-9]+\)+$";
const LABELS_CHECK: &str = r"^CHECK .* = (ANY|')";

/// `table` is a quoted name in the current schema.
pub async fn column_statements(access: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
    let schema = TableSchema { name: column_name(table), columns: vec![column.clone()], ..TableSchema::default() };
    let tables = [SourceTable { schema, ..SourceTable::default() }];
    let mut destination = TargetSchema::find(access, &[], false).await?;
    let Inventory { objects, mut losses, .. } = Inventory::default();
    let server = Server::ask(access, &mut destination, &tables, &mut losses).await?;
    let (translator, schema) = (Translator::new(&tables, &objects, Some(&server)), &tables[0].schema);
    let computed = ComputedColumns::of(schema, &server, &translator, &mut losses);
    let mut writer =
        TableWriter { server: &server, translator: &translator, names: Names::default(), losses: &mut losses };
    let name = identifier(&column.name);
    let mut actions = Vec::new();
    if is_new {
        actions.push(format!("ADD COLUMN {}", writer.define(schema, column, &computed, &mut Statements::default())));
    } else {
        let outgrown = format!(
            "SELECT format('DROP CONSTRAINT %I', conname) FROM pg_constraint c JOIN pg_attribute ON attrelid = conrelid \
             WHERE conrelid = {}::regclass AND contype = 'c' AND conkey = ARRAY[attnum] AND attname = {} \
               AND pg_get_constraintdef(c.oid) ~ {}",
            literal(table),
            literal(&column.name),
            literal(if column.labels.is_empty() { LENGTH_CHECK } else { LABELS_CHECK })
        );
        actions = target::column(destination.target.connection(), &outgrown).await?;
        // One that the copy left without a list may hold other values.
        let labels = if actions.is_empty() { Vec::new() } else { column.labels.clone() };
        actions.push(format!("ALTER COLUMN {name} TYPE {}", writer.type_of(column)));
        actions.extend(column.is_nullable.then(|| format!("ALTER COLUMN {name} DROP NOT NULL")));
        let limits = writer.limits(schema, &Column { is_unsigned: false, labels, ..column.clone() });
        actions.extend((!limits.is_empty()).then(|| format!("ADD CHECK ({})", limits.join(" AND "))));
    }
    Ok(server.preparation.iter().cloned().chain([format!("ALTER TABLE {table} {}", actions.join(", "))]).collect())
}
