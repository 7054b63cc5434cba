//! Sequences and comments, and the text of the views and programs that no other system is given.

use drover_common::Result;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::{Losses, Patterns};
use drover_connector_api::schema::{Objects, Sequence};

use super::columns::find;
use super::{Tables, language, name_elsewhere};
use crate::sqlserver::dictionary::{IS_USERS_OWN, OBJECTS, ask, is_set};

pub async fn read(
    probe: &mut Probe<'_>,
    (current_schema, patterns): (&str, &Patterns),
    tables: &mut Tables,
    losses: &mut Losses,
) -> Result<Objects> {
    let is_taken = |schema: &str, name: &str| patterns.take(&[format!("{schema}.{name}"), name.to_owned()]);
    let mut sequences = Vec::new();
    let sql = format!(
        "SELECT o.type, s.name, o.name, o.parent_object_id, m.definition FROM {OBJECTS} \
         LEFT JOIN sys.sql_modules m ON m.object_id = o.object_id WHERE {IS_USERS_OWN} ORDER BY s.name, o.name"
    );
    for [kind, schema, name, table, code] in ask(probe, &sql).await? {
        let what = match kind.trim() {
            "TR" | "TA" if tables.contains_key(&table) => "triggers",
            _ if !is_taken(&schema, &name) => continue,
            "SO" => {
                sequences.push(format!("{schema}.{name}"));
                continue;
            }
            "V" => "views",
            "P" | "PC" | "FN" | "IF" | "TF" | "FS" | "FT" | "AF" => "routines",
            "SN" => "synonyms",
            "SP" => "policies of row security",
            _ => continue,
        };
        losses.leave(what, (&schema, &name), &code, "Drover does not translate it from Transact-SQL");
    }
    let mut objects = Objects { language: Some(&language::TRANSACT_SQL), ..Objects::default() };
    // A server before 2012 has neither sequences nor their view.
    if !sequences.is_empty() {
        let number = |column: &str| format!("CAST(q.{column} AS decimal(38,0))");
        let numbers = ["current_value", "increment", "minimum_value", "maximum_value"].map(number).join(", ");
        let sql = format!(
            "SELECT s.name, o.name, q.is_cycling, {numbers} FROM {OBJECTS} \
             JOIN sys.sequences q ON q.object_id = o.object_id ORDER BY s.name, o.name"
        );
        for [schema, name, cycles, numbers @ ..] in ask::<7>(probe, &sql).await? {
            let [current, step, least, most] = numbers
                .map(|number| number.parse().unwrap_or(if number.starts_with('-') { i64::MIN } else { i64::MAX }));
            objects.sequences.extend(is_taken(&schema, &name).then(|| Sequence {
                name: name_elsewhere(current_schema, &schema, &name),
                source_name: format!("{schema}.{name}"),
                // The current value may have been given or not.
                next: current.saturating_add(step).clamp(least, most),
                step,
                least,
                most,
                cycles: is_set(&cycles),
            }));
        }
    }
    for name in sequences.iter().filter(|name| objects.sequences.iter().all(|known| known.source_name != **name)) {
        losses.leave("sequences", (name, ""), "", "the server does not tell its numbers");
    }
    add_comments(probe, tables).await?;
    Ok(objects)
}

async fn add_comments(probe: &mut Probe<'_>, tables: &mut Tables) -> Result<()> {
    let sql = "SELECT major_id, minor_id, CAST(value AS nvarchar(4000)) FROM sys.extended_properties \
        WHERE class = 1 AND name = 'MS_Description'";
    for [table, column, comment] in ask(probe, sql).await? {
        if let Some((_, column)) = find(tables, &table, &column) {
            column.comment = comment;
        } else if let Some((_, table)) = tables.get_mut(&table).filter(|_| column == "0") {
            table.schema.comment = comment;
        }
    }
    Ok(())
}
