//! Makes the tables of another system: their columns, defaults, keys, indexes and counters.

mod columns;
mod formulas;
mod keys;
mod layout;
mod names;
mod spelling;

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Inventory, Losses, SourceTable, notes_on};
use drover_connector_api::schema::Type;
use drover_connector_api::schema::translation::{Translator, leave_all_but_columns_and_checks};

use self::formulas::Formulas;
use self::layout::Layout;
pub use self::names::usable as usable_name;
use super::stages::NewTable;
use super::target::{Flavor, TargetDatabase};
use super::{Shown, collation, value};
use crate::mysql::wire::optional;

/// What the tables' definitions depend on.
struct Server {
    flavor: Flavor,
    collation: String,
    has_random_bytes: bool,
}

pub async fn add_stages(target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
    let sources = inventory.tables.clone();
    let table_names: Vec<&str> = inventory.tables.iter().map(|table| table.schema.name.as_str()).collect();
    let mut destination = TargetDatabase::find(target, &table_names, overwrite).await?;
    names::check(&sources, destination.folds_names)?;
    let server = Server {
        flavor: destination.flavor,
        collation: value(&mut destination.connection, collation::MOST_EXACT).await?,
        has_random_bytes: optional(destination.connection.client.execute("DO RANDOM_BYTES(1)").await)?.is_some(),
    };
    let translator = Translator::new(&sources, &inventory.objects, Some(&server));

    let losses = &mut inventory.losses;
    let layouts: Vec<Layout> = sources.iter().map(|table| Layout::new(&table.schema, &server, losses)).collect();
    let by_name: HashMap<&str, &Layout> = layouts.iter().map(|layout| (layout.table.name.as_str(), layout)).collect();
    let mut tables = Vec::new();
    leave_all_but_columns_and_checks(&sources, &inventory.objects, losses);
    for ((source, layout), listed) in sources.iter().zip(&layouts).zip(&mut inventory.tables) {
        let formulas = Formulas { table: &source.schema, translator: &translator, flavor: server.flavor };
        let (columns, generated) = columns::definitions(layout, &server, &formulas, losses);
        for column in &mut listed.schema.columns {
            column.is_generated_by_target = generated.contains(&column.name);
        }
        let mut table = new_table(source, layout, &by_name, &server, losses);
        (table.shown.columns, table.shown.checks) = (columns, formulas.checks(losses));
        for (name, _) in &mut table.shown.checks {
            destination.constraints.make_unique("CHECK", table.name, name, losses);
        }
        for key in &mut table.shown.foreign_keys {
            destination.constraints.make_unique("FOREIGN KEY", table.name, &mut key.name, losses);
        }
        tables.push(table);
    }
    inventory
        .notes
        .extend(notes_on("these instants are DATETIME in UTC, since TIMESTAMP ends in 2038", &instants(&sources)));
    destination.add_stages(tables, Vec::new(), inventory).await
}

/// Without its columns and checks.
fn new_table<'a>(
    source: &'a SourceTable,
    layout: &Layout,
    all: &HashMap<&str, &Layout>,
    server: &Server,
    losses: &mut Losses,
) -> NewTable<'a> {
    const LONGEST_COMMENT: usize = 2048;
    let (table, counter) = (&source.schema, columns::counter(&source.schema));
    let foreign_keys = keys::foreign_keys(layout, all, losses);
    let mut options = format!(" ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE={}", server.collation);
    options.extend(counter.and_then(|column| column.counter).map(|next| format!(" AUTO_INCREMENT={next}")));
    options += &columns::comment(&table.comment, LONGEST_COMMENT, |what| losses.add(what, &table.name, ""));
    let keys = keys::definitions(layout, &foreign_keys, counter, losses);
    let shown = Shown { keys, foreign_keys, options, ..Shown::default() };
    NewTable { name: &table.name, bytes: source.size.bytes, counter: counter.map(|column| column.name.as_str()), shown }
}

fn instants(tables: &[SourceTable]) -> Vec<String> {
    let columns =
        tables.iter().flat_map(|table| table.schema.columns.iter().map(|column| (&table.schema.name, column)));
    let instants = columns.filter(|(_, column)| matches!(column.type_, Type::Instant(_)));
    instants.map(|(table, column)| format!("{table}.{}", column.name)).collect()
}
