//! Indexes, checks and foreign keys.

use drover_common::Result;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Check, ExpressionIndex, ForeignKey, Index, TableSchema};

use super::Tables;
use super::columns::{UNSEEN, find};
use crate::sqlserver::dictionary::{IndexDefinition, ask, is_set};
use crate::sqlserver::quote;

const UNTRUSTED: &str = "it is disabled or was added WITH NOCHECK, so the source's rows need not meet it";

pub async fn add(probe: &mut Probe<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    for (definition, table) in tables.values_mut() {
        definition.indexes.iter().for_each(|index| add_index(index, &mut table.schema, losses));
    }
    let sql = "SELECT parent_object_id, name, definition, is_disabled, is_not_trusted FROM sys.check_constraints \
        ORDER BY name";
    for [table, name, condition, is_disabled, is_untrusted] in ask(probe, sql).await? {
        let Some(schema) = tables.get_mut(&table).map(|(_, table)| &mut table.schema) else { continue };
        if condition.is_empty() {
            losses.leave("checks", (&schema.name, &name), "", UNSEEN);
        } else if is_set(&is_disabled) || is_set(&is_untrusted) {
            losses.leave("checks", (&schema.name, &name), &format!("CHECK {condition}"), UNTRUSTED);
        } else {
            schema.checks.push(Check { name, condition });
        }
    }
    add_foreign_keys(probe, tables, losses).await
}

fn add_index(index: &IndexDefinition, table: &mut TableSchema, losses: &mut Losses) {
    let (name, is_unique) = (index.name.clone(), index.is_unique);
    let unique = if is_unique { "UNIQUE " } else { "" };
    let original = format!("{unique}INDEX {} ({})", quote::name(&name), quote::names(index.columns()));
    match &index.filter {
        _ if !index.is_ordinary => {
            let why = "it is disabled, a columnstore, or for XML or spatial data";
            losses.leave("special indexes", (&table.name, &name), &original, why);
        }
        _ if index.is_primary => {}
        None => table.indexes.push(Index { name, is_unique, parts: index.parts.clone() }),
        Some(filter) if filter.is_empty() => losses.leave("filtered indexes", (&table.name, &name), &original, UNSEEN),
        Some(filter) => table.expression_indexes.push(ExpressionIndex {
            name,
            is_unique,
            parts: index.parts.iter().map(|part| (quote::name(&part.column), part.is_descending)).collect(),
            condition: Some(filter.clone()),
            original: format!("{original} WHERE {filter}"),
        }),
    }
}

async fn add_foreign_keys(probe: &mut Probe<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    let sql = "SELECT k.parent_object_id, k.name, k.referenced_object_id, k.delete_referential_action, \
          k.update_referential_action, k.is_disabled, k.is_not_trusted, c.parent_column_id, c.referenced_column_id \
        FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id \
        ORDER BY k.parent_object_id, k.name, c.constraint_column_id";
    let rows: Vec<[String; 9]> = ask(probe, sql).await?;
    for rows in rows.chunk_by(|one, next| one[..2] == next[..2]) {
        let [child, name, parent, on_delete, on_update, is_disabled, is_untrusted, ..] = &rows[0];
        let mut names = |table: &str, at: usize| -> Option<Vec<String>> {
            rows.iter().map(|row| Some(find(tables, table, &row[at])?.1.name.clone())).collect()
        };
        let (columns, parent_columns) = (names(child, 7), names(parent, 8));
        let parent = tables.get(parent).map(|(_, table)| table.schema.name.clone());
        let Some(schema) = tables.get_mut(child).map(|(_, table)| &mut table.schema) else { continue };
        let (Some(columns), Some(parent), Some(parent_columns)) = (columns, parent, parent_columns) else {
            losses.add("foreign keys to tables that are not migrated", &schema.name, name);
            continue;
        };
        let rules = rule("DELETE", on_delete) + &rule("UPDATE", on_update);
        if is_set(is_disabled) || is_set(is_untrusted) {
            let (own, theirs) = (columns.join(", "), parent_columns.join(", "));
            let original = format!("FOREIGN KEY ({own}) REFERENCES {parent} ({theirs}){rules}");
            losses.leave("foreign keys", (&schema.name, name), &original, UNTRUSTED);
        } else {
            schema.foreign_keys.push(ForeignKey { name: name.clone(), columns, parent, parent_columns, rules });
        }
    }
    Ok(())
}

fn rule(event: &str, action: &str) -> String {
    match action {
        "1" => format!(" ON {event} CASCADE"),
        "2" => format!(" ON {event} SET NULL"),
        "3" => format!(" ON {event} SET DEFAULT"),
        _ => String::new(),
    }
}
