//! Reads MySQL's tables into schemas for another system, with a list of all that those cannot say.

mod clauses;
mod columns;
mod language;
mod objects;
mod partitions;

use std::collections::HashSet;

use drover_common::Result;
use drover_connector_api::migration::{Inventory, Losses};
use drover_connector_api::schema::{self, Check, ForeignKey, TableSchema, Type};

use super::{Catalog, ColumnDefinition, Index, TableDefinition};
use crate::mysql::quote;

/// MySQL lets a column hold what its type does not suggest, so the rows decide.
enum Question {
    /// Whether any value lacks the type that people mean by the declared one.
    Misfits(Type),
    ZeroDates,
    BadLabels,
}

/// Adds all but columns and keys to the inventory's tables, which are those of `Catalog::listed`.
pub async fn complete(source: &mut Catalog, Inventory { tables, objects, losses, .. }: &mut Inventory) -> Result<()> {
    source.read_definitions().await?;
    let counters = source.tables.iter().flat_map(|(name, table)| {
        let counted = table.columns.iter().filter(|column| column.is_auto_increment());
        counted.map(move |column| (name.clone(), column.name.clone()))
    });
    let counters: HashSet<_> = counters.collect();
    let has_views = source.others.iter().any(|other| other.starts_with("view "));
    for schema in tables.iter_mut().map(|table| &mut table.schema) {
        let (questions, conditions): (Vec<_>, Vec<_>) =
            questions(&source.tables[&schema.name], &counters, has_views).into_iter().unzip();
        let answers = source.any_row(&schema.name, &conditions).await?;
        let table = &source.tables[&schema.name];
        let mut with_bad_labels = HashSet::new();
        for ((place, question), is_so) in questions.into_iter().zip(answers) {
            let column = &mut schema.columns[place];
            match (question, is_so) {
                (Question::Misfits(usual), false) => column.type_ = usual,
                (Question::Misfits(Type::Json), true) => {
                    losses.add("JSON with \\u0000 or a repeated key, which stays text", &schema.name, &column.name);
                }
                (Question::ZeroDates, true) => {
                    column.has_replaced_values = true;
                    let why = "they are NULL now, also to the views and checks that read the column";
                    losses.leave("zero dates", (&schema.name, &column.name), "", why);
                    if !std::mem::replace(&mut column.is_nullable, true) {
                        losses.add("NOT NULL, since zero dates become NULL", &schema.name, &column.name);
                    }
                }
                (Question::BadLabels, true) => drop(with_bad_labels.insert(place)),
                _ => {}
            }
        }
        for (place, (column, definition)) in schema.columns.iter_mut().zip(&table.columns).enumerate() {
            let (table_name, has_bad_labels) = (&schema.name, with_bad_labels.contains(&place));
            let source =
                columns::Source { table_name, table, definition, is_mariadb: source.is_mariadb, has_bad_labels };
            columns::complete(column, &source, losses);
        }
        add_indexes(schema, table, losses);
        add_foreign_keys(schema, table, source, losses);
        add_checks(schema, table, losses);
        schema.comment.clone_from(&table.comment);
        if partitions::clause(table).is_some() {
            partitions::add(source, schema, losses).await?;
        }
    }
    *objects = objects::read(source, losses).await?;
    Ok(())
}

/// A key, then texts, whole nested values and anything but the end of its object, and then the same key.
const REPEATED_KEY: &str = concat!(
    r#"(?s)("(?:[^"\\]++|\\.)*+")\s*:(?:[^"{}\[\]]++|(?1)|([{\[](?:[^"{}\[\]]++|(?1)|(?2))*+[}\]]))*?"#,
    r"\1\s*:"
);

/// For the catalog's session, in which a backslash escapes. The text has no quote.
fn constant(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\"))
}

/// The check by which MariaDB's text is JSON.
fn json_check(column: &str) -> String {
    format!("json_valid({})", quote::name(column))
}

/// Each with its column's place, and the condition that a row meets if the answer is yes.
fn questions(
    table: &TableDefinition,
    counters: &HashSet<(String, String)>,
    has_views: bool,
) -> Vec<((usize, Question), String)> {
    let computes = has_views || table.columns.iter().any(ColumnDefinition::is_generated);
    let ask = |(place, column): (usize, &ColumnDefinition)| {
        let sql = quote::name(&column.name);
        let is_json = || {
            clauses::check(columns::shown(table, &column.name)) == Some(json_check(&column.name))
                && table.indexes.values().flat_map(|index| &index.parts).all(|part| part.column != column.name)
        };
        let is_default_a_bit = column
            .default
            .as_deref()
            .is_none_or(|default| default.parse().is_ok_and(|n: u8| n < 2) || default.parse::<i16>().is_err());
        let mut parents = table.shown.foreign_keys.iter().flat_map(|key| {
            let parents = key.columns.iter().zip(&key.parent_columns).filter(|(own, _)| **own == column.name);
            parents.filter_map(|(_, parent)| Some((key.local_parent()?.clone(), parent.clone())))
        });
        let is_counted = column.is_auto_increment() || parents.any(|parent| counters.contains(&parent));
        let (question, condition) = match (column.type_name(), column.neutral_type()) {
            // A counter is a signed integer elsewhere, and so must be what refers to one.
            ("bigint", Type::UInt64) if is_counted => (Question::Misfits(Type::Int64), format!("{sql} > {}", i64::MAX)),
            ("date" | "datetime" | "timestamp", _) if !column.is_nullable || computes => {
                (Question::ZeroDates, format!("{sql} = 0"))
            }
            ("enum", _) => (Question::BadLabels, format!("{sql} = 0")),
            ("longtext", _) if is_json() => (
                Question::Misfits(Type::Json),
                format!("(INSTR({sql}, {}) > 0 OR {sql} REGEXP {})", constant(r"\u0000"), constant(REPEATED_KEY)),
            ),
            _ if is_counted => return None,
            _ if column.declared.starts_with("tinyint(1)") && is_default_a_bit => {
                (Question::Misfits(Type::Boolean), format!("{sql} NOT IN (0, 1)"))
            }
            (_, Type::Duration(digits)) => (
                Question::Misfits(Type::Time(digits)),
                format!("({sql} < TIME '00:00:00' OR {sql} >= TIME '24:00:00')"),
            ),
            _ => return None,
        };
        Some(((place, question), condition))
    };
    table.columns.iter().enumerate().filter_map(ask).collect()
}

fn add_checks(schema: &mut TableSchema, table: &TableDefinition, losses: &mut Losses) {
    let mut checks = Vec::new();
    for column in &mut schema.columns {
        match clauses::check(columns::shown(table, &column.name)) {
            Some(_) if column.type_ == Type::Json => "json".clone_into(&mut column.declared),
            condition => checks.extend(condition.map(|condition| (column.name.clone(), condition))),
        }
    }
    for (name, sql) in &table.shown.checks {
        match clauses::inside(sql) {
            Some((_, rest)) if rest.contains("NOT ENFORCED") => {
                losses.leave("checks", (&schema.name, name), sql, "the source does not enforce it");
            }
            found => checks.push((name.clone(), found.map_or(sql.clone(), |(condition, _)| condition))),
        }
    }
    for (name, condition) in checks {
        match clauses::is_garbled(&condition) {
            true => losses.leave("checks", (&schema.name, &name), &condition, clauses::GARBLED),
            false => schema.checks.push(Check { name, condition }),
        }
    }
}

fn add_indexes(schema: &mut TableSchema, table: &TableDefinition, losses: &mut Losses) {
    let is_plain = |index: &Index| {
        ["BTREE", "HASH"].contains(&index.kind.as_str()) && index.parts.iter().all(|part| !part.column.is_empty())
    };
    for (name, index) in &table.indexes {
        if !is_plain(index) {
            let start = format!("KEY {} ", quote::name(name));
            let key = table.shown.keys.iter().find(|key| key.contains(&start)).map_or("", String::as_str);
            match clauses::expression_index(name, key).filter(|_| !clauses::is_garbled(key)) {
                Some(index) => schema.expression_indexes.push(index),
                None => losses.leave("special indexes", (&schema.name, name), key, "other systems search otherwise"),
            }
        } else if name != "PRIMARY" {
            schema.indexes.push(schema::Index {
                name: name.clone(),
                is_unique: index.is_unique,
                parts: index.parts.clone(),
            });
        } else if !schema.has_primary_key() {
            losses.add("primary keys with zero dates, which are unique indexes now", &schema.name, "");
        }
    }
}

fn add_foreign_keys(schema: &mut TableSchema, table: &TableDefinition, source: &Catalog, losses: &mut Losses) {
    // A foreign key may spell a column's name in another case.
    let as_defined = |table: &TableDefinition, names: &[String]| -> Vec<String> {
        let defined =
            |name: &String| table.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        names.iter().map(|name| defined(name).map_or(name, |column| &column.name).clone()).collect()
    };
    for key in &table.shown.foreign_keys {
        let Some((parent_name, parent)) = key.local_parent().and_then(|parent| source.tables.get_key_value(parent))
        else {
            losses.add("foreign keys to tables that are not migrated", &schema.name, &key.name);
            continue;
        };
        schema.foreign_keys.push(ForeignKey {
            name: key.name.clone(),
            columns: as_defined(table, &key.columns),
            parent: parent_name.clone(),
            parent_columns: as_defined(parent, &key.parent_columns),
            rules: key.rules.clone(),
        });
    }
}
