//! Keys, checks, foreign keys and indexes.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::database::Database;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Check, ExpressionIndex, ForeignKey, Index, TableSchema};

use super::Tables;
use super::dictionary::Dictionary;
use crate::oracle::abilities::OracleSql;

pub async fn add(dictionary: &mut Dictionary<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    add_constraints(dictionary, tables, losses).await?;
    add_indexes(dictionary, tables, losses).await
}

async fn add_constraints(dictionary: &mut Dictionary<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    // The table and the columns of each.
    let mut parts = HashMap::<(String, String), (String, Vec<String>)>::new();
    let query = "owner, constraint_name, table_name, column_name FROM all_cons_columns";
    for [owner, name, table, column] in dictionary.rows(query, "owner", "ORDER BY position").await? {
        parts.entry((owner, name)).or_insert((table, Vec::new())).1.push(column);
    }
    let query = "owner, table_name, constraint_name, constraint_type, status || ' ' || validated, r_owner, \
        r_constraint_name, delete_rule, search_condition FROM all_constraints";
    for [owner, table, name, kind, state, parent_owner, parent_key, on_delete, condition] in
        dictionary.rows(query, "owner", "ORDER BY 3").await?
    {
        let columns = parts.get(&(owner.clone(), name.clone())).map(|(_, columns)| columns.clone()).unwrap_or_default();
        let parent = parts.get(&(parent_owner.clone(), parent_key));
        let parent = parent.and_then(|(table, columns)| {
            Some((tables.get(&(parent_owner, table.clone()))?.schema.name.clone(), columns.clone()))
        });
        let Some(schema) = tables.get_mut(&(owner, table)).map(|table| &mut table.schema) else { continue };
        match (kind.as_str(), parent) {
            _ if state != "ENABLED VALIDATED" => {
                losses.leave("constraints", (&schema.name, &name), &condition, "the source's rows need not meet it");
            }
            ("P", _) => schema.key = columns,
            ("U", _) => schema.indexes.push(Index { name, ..Index::unique(columns) }),
            ("C", _) if is_not_null(schema, &condition) => {}
            ("C", _) => schema.checks.push(Check { name, condition }),
            ("R", Some((parent, parent_columns))) => {
                let rules = if on_delete == "NO ACTION" { String::new() } else { format!(" ON DELETE {on_delete}") };
                schema.foreign_keys.push(ForeignKey { name, columns, parent, parent_columns, rules });
            }
            ("R", None) => losses.add("foreign keys to tables that are not migrated", &schema.name, &name),
            _ => losses.leave("constraints", (&schema.name, &name), &condition, "other systems have none of its kind"),
        }
    }
    Ok(())
}

/// The dictionary lists a column's `NOT NULL` as a check too.
fn is_not_null(table: &TableSchema, condition: &str) -> bool {
    let name = condition.strip_prefix('"').and_then(|rest| rest.strip_suffix("\" IS NOT NULL"));
    name.and_then(|name| table.column(name)).is_some_and(|column| !column.is_nullable)
}

async fn add_indexes(dictionary: &mut Dictionary<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    let query = "index_owner, index_name, column_position, column_expression FROM all_ind_expressions";
    let expressions = dictionary.rows(query, "table_owner", "").await?;
    let expressions: HashMap<[String; 3], String> =
        expressions.into_iter().map(|[owner, name, place, sql]| ([owner, name, place], sql)).collect();
    let query = "i.owner, i.index_name, c.column_position, i.table_owner, i.table_name, i.index_type, i.uniqueness, \
        c.column_name, c.descend FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name";
    let rows: Vec<[String; 9]> = dictionary.rows(query, "i.table_owner", "ORDER BY 1, 2, 3").await?;
    for rows in rows.chunk_by(|one, next| one[..2] == next[..2]) {
        let [_, name, _, owner, table, kind, uniqueness, ..] = rows[0].clone();
        let Some(schema) = tables.get_mut(&(owner, table)).map(|table| &mut table.schema) else { continue };
        let (is_unique, columns) = (uniqueness == "UNIQUE", rows.iter().map(|row| row[7].clone()).collect::<Vec<_>>());
        let is_on_columns = |key: Vec<&String>| key.into_iter().eq(&columns);
        let part = |[owner, name, place, .., column, order]: &[String; 9]| {
            let expression = expressions.get(&[owner.clone(), name.clone(), place.clone()]);
            (expression.cloned().unwrap_or_else(|| OracleSql.quote(column)), order == "DESC")
        };
        if kind.contains("DOMAIN") {
            losses.leave(
                "special indexes",
                (&schema.name, &name),
                &columns.join(", "),
                "other systems search otherwise",
            );
        } else if kind.starts_with("FUNCTION") {
            let parts: Vec<(String, bool)> = rows.iter().map(part).collect();
            let list = parts.iter().map(|(sql, _)| sql.as_str()).collect::<Vec<_>>().join(", ");
            let original = format!("{}INDEX {name} ({list})", if is_unique { "UNIQUE " } else { "" });
            schema.expression_indexes.push(ExpressionIndex { name, is_unique, parts, condition: None, original });
        } else if !schema.unique_keys().any(is_on_columns) && columns.iter().all(|name| schema.column(name).is_some()) {
            schema.indexes.push(Index { name, is_unique, ..Index::unique(columns) });
        }
    }
    Ok(())
}
