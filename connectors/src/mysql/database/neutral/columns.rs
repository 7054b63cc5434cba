//! What a column does beside holding values: its default, its generation, its labels and how it compares.

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Column, DefaultValue, Type};

use super::clauses;
use crate::mysql::database::constants::{self, Mapped};
use crate::mysql::database::types::is_spatial;
use crate::mysql::database::{ColumnDefinition, TableDefinition};

pub struct Source<'a> {
    pub table_name: &'a str,
    pub table: &'a TableDefinition,
    pub definition: &'a ColumnDefinition,
    pub is_mariadb: bool,
    /// A row holds the empty text of an invalid label.
    pub has_bad_labels: bool,
}

/// A column's line of `SHOW CREATE TABLE`.
pub fn shown<'a>(table: &'a TableDefinition, column: &str) -> &'a str {
    table.shown.column(column).map_or("", |place| &table.shown.columns[place])
}

pub fn complete(column: &mut Column, source: &Source, losses: &mut Losses) {
    let Source { table_name, table, definition, .. } = *source;
    let shown = shown(table, &definition.name);
    let mut leave = |what, why| losses.leave(what, (table_name, &definition.name), shown, why);
    let labels =
        if definition.type_name() == "enum" { constants::quoted_texts(&definition.declared) } else { Vec::new() };
    match constants::default(definition, &column.type_, source.is_mariadb) {
        Mapped::Value(value) => column.default = Some(value),
        Mapped::ZeroDate => column.is_nullable = true,
        Mapped::Expression if clauses::is_garbled(shown) => leave("defaults", clauses::GARBLED),
        Mapped::Expression => column.default_sql = Some(clauses::default(shown).unwrap_or_else(|| shown.to_owned())),
        Mapped::Lost => leave("defaults", "other systems have no such value"),
        // An enum that needs a value gets its first.
        Mapped::None if !column.is_nullable && !column.is_generated => {
            column.default = labels.first().filter(|label| !label.contains('?')).cloned().map(DefaultValue::Text);
        }
        Mapped::None => {}
    }
    // The catalog shows a character beyond three bytes as a question mark.
    let are_labels_lost = source.has_bad_labels || labels.iter().any(|label| label.contains('?'));
    if are_labels_lost || definition.type_name() == "set" {
        leave("lists of allowed values", "the column is text that takes any value");
    }
    if is_spatial(definition.type_name()) {
        leave("spatial types, whose bytes are copied", "each value is four bytes of SRID, then WKB");
    }
    column.is_zero_filled = definition.declared.ends_with(" zerofill");
    column.is_year = definition.type_name() == "year";
    if column.is_zero_filled {
        leave("ZEROFILL", "the column is a plain number");
    }
    if column.is_year {
        leave("years of two digits", "the column is a plain number, in which 99 is not 1999");
    }
    column.labels = if are_labels_lost { Vec::new() } else { labels };
    column.generation = clauses::generation(shown).filter(|sql| !clauses::is_garbled(sql));
    column.counter = definition.is_auto_increment().then(|| table.shown.next_auto_increment().unwrap_or(1));
    column.is_unsigned = definition.declared.ends_with(" unsigned") || definition.declared.ends_with(" zerofill");
    column.is_stamped_on_update = definition.extra.contains("on update");
    column.comment.clone_from(&definition.comment);
    if matches!(column.type_, Type::Text(_)) {
        add_collation(column, &definition.collation);
    }
}

fn add_collation(column: &mut Column, collation: &str) {
    let (charset, rules) = collation.split_once('_').unwrap_or_default();
    column.ignores_case = rules.ends_with("_ci");
    column.ignores_accents =
        ["0900_ai_ci", "unicode_ci", "unicode_520_ci", "uca1400_ai_ci"].contains(&&*rules.replace("_nopad", ""));
    column.ignores_trailing_spaces = !rules.is_empty() && !rules.contains("0900") && !rules.contains("nopad");
    column.has_other_encoding = !charset.starts_with("utf8") && charset != "ascii";
}
