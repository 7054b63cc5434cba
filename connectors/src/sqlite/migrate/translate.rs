//! Reads what another system can make of a table beside its columns: defaults, counters, indexes and foreign keys.

use drover_common::Result;
use drover_connector_api::convert::Number;
use drover_connector_api::migration::{Inventory, Losses, SourceTable, notes_on};
use drover_connector_api::schema::{Check, Column, DefaultValue, ForeignKey, Index, TableSchema, Type};
use drover_connector_api::sql::TokenKind;

use super::recreate::counters;
use crate::sqlite::catalog::{Definition, cells};
use crate::sqlite::declared::Declared;
use crate::sqlite::read::File;
use crate::sqlite::times::{Spelling, Time, time_of_day};
use crate::sqlite::{SYNTAX, quote};

/// `definitions` are those of the inventory's tables.
pub async fn add_details(file: &mut File, definitions: &[Definition], inventory: &mut Inventory) -> Result<()> {
    let Inventory { tables, losses, notes, .. } = inventory;
    let (counters, mut retyped) = (counters(file).await?, Vec::new());
    for (definition, SourceTable { schema, sql, .. }) in definitions.iter().zip(tables.iter_mut()) {
        for (given, column) in definition.columns.iter().zip(&mut schema.columns) {
            let declared = Declared::parse(&given.declared).kind.map(|kind| Type::of_field(&kind.field("")));
            if declared.is_some_and(|declared| declared != column.type_) {
                retyped.push(format!("{}.{}", definition.name, given.name));
            }
            column.default = given.default.as_deref().and_then(|sql| default_value(sql, &column.type_));
            if given.default.is_some() && column.default.is_none() {
                losses.add("defaults that are expressions, or not of their column's type", &schema.name, &given.name);
            }
            if definition.is_rowid(given) {
                let highest =
                    file.probe().value(format!("SELECT max({}) FROM {sql}", quote::name(&given.name))).await?;
                let last = counters.iter().find(|(table, _)| *table == definition.name).map(|(_, last)| *last);
                column.counter = Some(last.max(highest.and_then(|id| id.parse().ok())).unwrap_or(0) + 1);
            }
            column.ignores_case = ignores_case(file, &definition.name, &given.name).await?;
        }
        add_indexes(definition, schema, losses);
        schema.checks = (1..=definition.count_of("check"))
            .map(|number| Check { name: format!("check {number}"), ..Check::default() })
            .collect();
    }
    for place in 0..tables.len() {
        tables[place].schema.foreign_keys = foreign_keys(file, &tables[place].schema, tables, losses).await?;
    }
    notes.extend(notes_on("these get a wider type than they declare, to hold all their values", &retyped));
    Ok(())
}

async fn ignores_case(file: &mut File, table: &str, column: &str) -> Result<bool> {
    let (table, column) = (table.to_owned(), column.to_owned());
    let collation = file.connection.call(move |sqlite| Ok(sqlite.column_metadata(Some("main"), &*table, &*column)?.1));
    Ok(collation.await?.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"nocase")))
}

fn add_indexes(definition: &Definition, schema: &mut TableSchema, losses: &mut Losses) {
    for index in definition.indexes.iter().filter(|index| !index.is_primary) {
        if index.is_plain {
            let name = if index.name.starts_with("sqlite_") { String::new() } else { index.name.clone() };
            schema.indexes.push(Index { name, is_unique: index.is_unique, parts: index.parts.clone() });
        } else {
            losses.add("indexes on expressions, or on some of the rows", &schema.name, &index.name);
        }
    }
}

/// `None` unless the SQL is the clock, or a constant of the column's type.
fn default_value(sql: &str, type_: &Type) -> Option<DefaultValue> {
    let tokens = SYNTAX.tokens(sql);
    let text = match &tokens[..] {
        [word] if word.is("current_timestamp") => {
            return matches!(type_, Type::Timestamp(_) | Type::Instant(_)).then_some(DefaultValue::CurrentTimestamp);
        }
        [word] if word.is("current_date") => return (*type_ == Type::Date).then_some(DefaultValue::CurrentDate),
        [word] if word.is("true false") => u8::from(word.is("true")).to_string(),
        [text] if text.kind == TokenKind::String => text.text.get(1..text.text.len() - 1)?.replace("''", "'"),
        [x, digits] if x.is("x") && *type_ == Type::Bytes => {
            return hex::decode(digits.text.trim_matches('\'')).ok().map(DefaultValue::Bytes);
        }
        _ => Number::scan(sql.as_bytes()).map(|_| sql.to_owned())?,
    };
    let spelling = Time::parse(text.as_bytes()).map(|time| time.spelling);
    let fits = match type_ {
        Type::Boolean => return matches!(&*text, "0" | "1").then(|| DefaultValue::Boolean(text == "1")),
        Type::Bytes => return Some(DefaultValue::Bytes(text.into_bytes())),
        Type::Int64 => text.parse::<i64>().is_ok(),
        Type::Float64 | Type::Decimal(_) => Number::scan(text.as_bytes()).is_some(),
        Type::Date => spelling == Some(Spelling::Date),
        Type::Time(_) => time_of_day(text.as_bytes()).is_some(),
        Type::Timestamp(_) => matches!(spelling, Some(Spelling::Date | Spelling::WallClock)),
        Type::Instant(_) => spelling == Some(Spelling::WithOffset),
        _ => true,
    };
    fits.then_some(DefaultValue::Text(text))
}

async fn foreign_keys(
    file: &mut File,
    child: &TableSchema,
    tables: &[SourceTable],
    losses: &mut Losses,
) -> Result<Vec<ForeignKey>> {
    let sql = format!(
        "SELECT id, \"table\", \"from\", \"to\", on_delete, on_update FROM pragma_foreign_key_list({}) ORDER BY id, seq",
        quote::text(&child.name)
    );
    let (rows, mut keys) = (file.probe().rows(sql).await?.iter().map(cells).collect::<Vec<[String; 6]>>(), Vec::new());
    for parts in rows.chunk_by(|one, next| one[0] == next[0]) {
        let columns = parts.iter().map(|[_, _, column, ..]| column.as_str()).collect::<Vec<_>>().join("_");
        match foreign_key(child, parts, tables) {
            Some(key) if !is_broken(file, child, &key).await? => keys.push(key),
            Some(_) => losses.add("foreign keys that the source's rows break", &child.name, &columns),
            None => {
                losses.add("foreign keys to what is left out, not unique or of another type", &child.name, &columns)
            }
        }
    }
    Ok(keys)
}

fn foreign_key(child: &TableSchema, parts: &[[String; 6]], tables: &[SourceTable]) -> Option<ForeignKey> {
    fn find<'a>(table: &'a TableSchema, name: &str) -> Option<&'a Column> {
        table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }
    let [id, parent, _, _, on_delete, on_update] = &parts[0];
    let parent = &tables.iter().find(|table| table.name.eq_ignore_ascii_case(parent))?.schema;
    let mut key =
        ForeignKey { name: format!("{}_fk{id}", child.name), parent: parent.name.clone(), ..Default::default() };
    for (place, [_, _, from, to, ..]) in parts.iter().enumerate() {
        // One that names no columns refers to the primary key.
        let (from, to) = (find(child, from)?, find(parent, if to.is_empty() { parent.key.get(place)? } else { to })?);
        if from.type_ != to.type_ {
            return None;
        }
        key.columns.push(from.name.clone());
        key.parent_columns.push(to.name.clone());
    }
    for (event, action) in [("DELETE", on_delete), ("UPDATE", on_update)] {
        if action != "NO ACTION" {
            key.rules += &format!(" ON {event} {action}");
        }
    }
    parent.is_unique_on(&key.parent_columns).then_some(key)
}

/// SQLite enforces foreign keys only on request, so many files have rows that another system would refuse.
async fn is_broken(file: &mut File, child: &TableSchema, key: &ForeignKey) -> Result<bool> {
    let (mut has_value, mut matches) = (Vec::new(), Vec::new());
    for (from, to) in key.columns.iter().zip(&key.parent_columns) {
        let (from, to) = (quote::name(from), quote::name(to));
        has_value.push(format!("child.{from} NOTNULL"));
        // The first comparison can use the parent's index, and the second is the one that other systems make.
        matches.push(format!("parent.{to} = child.{from} AND parent.{to} = child.{from} COLLATE BINARY"));
    }
    let parents = format!("SELECT 1 FROM {} parent WHERE {}", quote::name(&key.parent), matches.join(" AND "));
    let orphans = format!("SELECT 1 FROM {} child WHERE {}", quote::name(&child.name), has_value.join(" AND "));
    file.probe().whether(&format!("EXISTS ({orphans} AND NOT EXISTS ({parents}))")).await
}
