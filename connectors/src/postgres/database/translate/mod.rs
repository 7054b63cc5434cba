//! Makes the schema of another system: its tables with all that they do, its sequences and its views.

mod alter;
mod computed;
mod keys;
mod objects;
mod partitions;
mod rehearsal;
mod server;
mod spelling;
mod table;

use std::collections::HashMap;

use drover_common::Result;
use drover_common::work::StageKind;
use drover_connector_api::database::{Access, Script};
use drover_connector_api::migration::{BUNDLE_BYTES, Inventory, Named, bundles};
use drover_connector_api::schema::TableSchema;
use drover_connector_api::schema::translation::Translator;

pub use self::alter::column_statements;
use self::rehearsal::Schema;
use self::server::Server;
use self::table::{LONGEST_NAME, Names, Statements, TableWriter};
use super::target::{TargetSchema, drop_stages};
use crate::postgres::{Dialect, identifier};

const FOREIGN_KEYS_PER_STEP: usize = 100;

/// A long name is cut as the server would cut it in a query. One that the server has for itself gets a `_`.
pub fn usable_name(dialect: Dialect, named: Named, name: &str) -> String {
    const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
    const GAUSS_COLUMNS: [&str; 3] = ["xc_node_id", "tablebucketid", "gs_tuple_uid"];
    let is_gauss = dialect == Dialect::Gauss;
    let name = match named {
        Named::Column if SYSTEM_COLUMNS.contains(&name) || is_gauss && GAUSS_COLUMNS.contains(&name) => {
            format!("{name}_")
        }
        // The catalog comes first in every search path, and would hide the table.
        Named::Table if name.starts_with("pg_") || is_gauss && name.starts_with("gs_") => format!("_{name}"),
        _ => name.to_owned(),
    };
    name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()
}

pub async fn add_stages(target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
    let Inventory { tables: sources, objects, before, after, losses, .. } = inventory;
    let quoted: Vec<String> = sources.iter().map(|table| identifier(&table.schema.name)).collect();
    let mut destination = TargetSchema::find(target, &quoted, overwrite).await?;
    let server = Server::ask(target, &mut destination, sources, losses).await?;
    let mut translator = Translator::new(sources, objects, Some(&server));
    let views = translator.views(losses);

    let by_name: HashMap<&str, &TableSchema> =
        sources.iter().map(|table| (&*table.schema.name, &table.schema)).collect();
    let others = objects.views.iter().map(|view| &view.name).chain(objects.sequences.iter().map(|one| &one.name));
    let names = Names::beside(sources.iter().map(|table| &table.schema.name).chain(others));
    let mut writer = TableWriter { server: &server, translator: &translator, names, losses };
    let mut tables = Vec::new();
    for source in sources.iter() {
        let mut statements = writer.create(source);
        writer.add_indexes(&source.schema, &mut statements);
        keys::add_foreign_keys(&source.schema, &by_name, &mut statements, writer.losses);
        tables.push(statements);
    }
    for (source, statements) in sources.iter_mut().zip(&tables) {
        for column in &mut source.schema.columns {
            column.is_generated_by_target = statements.generated.contains(&column.name);
        }
    }
    let (preparation, sequences) = (&server.preparation, &objects.sequences);
    let mut schema = Schema { preparation, sequences, tables: &tables, views, overwrite };
    schema.rehearse(target, &mut destination, losses).await?;

    *before = drop_stages(&schema.drops(&mut destination).await?, overwrite, false)?;
    let first = preparation.iter().cloned().chain(sequences.iter().map(objects::create_sequence));
    before.extend(Script::stage(StageKind::Create, [Script::new(first.collect())])?);
    let views = Script::new(schema.views.iter().map(objects::create_view).collect());
    let bundles = bundles(tables, |table| table.bytes);
    let scripts = |phase: fn(&Statements) -> Vec<String>| {
        bundles.iter().map(move |bundle| Script::new(bundle.iter().flat_map(phase).collect()))
    };
    before.extend(Script::stage(StageKind::Create, scripts(|table| table.create.clone()))?);
    // A primary key locks its whole table, and indexes do not hinder each other.
    let with_small_indexes = |table: &Statements| {
        table.primary_key.iter().chain(table.indexes.iter().filter(|_| table.bytes <= BUNDLE_BYTES)).cloned().collect()
    };
    let large = bundles.iter().flatten().filter(|table| table.bytes > BUNDLE_BYTES);
    let large_indexes = large.flat_map(|table| &table.indexes).map(|sql| Script::new(vec![sql.clone()]));
    after.extend(Script::stage(StageKind::Indexes, scripts(with_small_indexes).chain(large_indexes))?);
    let foreign_keys = bundles.iter().flatten().flat_map(|table| &table.foreign_keys);
    let foreign_keys: Vec<String> = foreign_keys.map(|(_, sql)| sql.clone()).collect();
    let foreign_keys = foreign_keys.chunks(FOREIGN_KEYS_PER_STEP).map(|statements| Script::new(statements.to_vec()));
    after.extend(Script::series(StageKind::Constraints, foreign_keys)?);
    after.extend(Script::stage(StageKind::Constraints, scripts(|table| table.checks.clone()))?);
    after.extend(Script::stage(StageKind::Statistics, scripts(|table| table.last.clone()))?);
    after.extend(Script::stage(StageKind::Programs, [views])?);
    after.extend(Script::stage(StageKind::Triggers, scripts(|table| table.triggers.clone()))?);
    Ok(())
}
