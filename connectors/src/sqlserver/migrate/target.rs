//! Makes tables in SQL Server.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use drover_common::work::StageKind;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{Inventory, Losses, NewTable, SchemaTarget};
use drover_connector_api::schema::translation::leave_all;
use drover_connector_api::schema::{ForeignKey, TableSchema, Type};
use drover_connector_api::sql::WriterKeys;
use drover_connector_api::{Context, Sink};

use super::ddl;
use crate::sqlserver::{DIALECT, SqlServer, quote, write};

#[async_trait]
impl SchemaTarget for SqlServer {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        write::sink_for_features(keys, context)
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    fn takes_tables_together(&self) -> bool {
        false
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    async fn create_statements(&self, _: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        let statement = |NewTable { sql, schema }: &NewTable| {
            let statements = [vec![ddl::create_table(sql, schema)], ddl::create_indexes(sql, schema, true)].concat();
            format!("IF OBJECT_ID({}) IS NULL BEGIN {} END", quote::text(sql), statements.join("; "))
        };
        Ok(tables.iter().map(statement).collect())
    }

    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        write::rehearse(target, script).await
    }

    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        if overwrite {
            return Err(Error::user(
                "Drover does not replace tables in SQL Server; drop them, and leave out --overwrite",
            ));
        }
        let Inventory { tables, objects, losses, .. } = inventory;
        let by_name: HashMap<&str, &TableSchema> =
            tables.iter().map(|table| (table.schema.name.as_str(), &table.schema)).collect();
        let mut names: HashSet<String> = by_name.keys().map(|name| name.to_lowercase()).collect();
        if names.len() < by_name.len() {
            return Err(Error::user("two tables' names differ only in case; leave one out with --exclude"));
        }
        let (mut create, mut indexes, mut foreign_keys) = (Script::default(), Vec::new(), Vec::new());
        for table in tables.iter().map(|table| &table.schema) {
            let sql = quote::name(&table.name);
            create.statements.push(format!("IF OBJECT_ID({}) IS NOT NULL DROP TABLE {sql}", quote::text(&sql)));
            create.statements.push(ddl::create_table(&sql, table));
            indexes.push(Script::new(ddl::create_indexes(&sql, table, false)));
            for key in &table.foreign_keys {
                let clause = foreign_key_clause(key);
                if by_name.get(key.parent.as_str()).is_some_and(|parent| can_refer(table, key, parent)) {
                    foreign_keys
                        .push(format!("ALTER TABLE {sql} ADD CONSTRAINT {} {clause}", free(&key.name, &mut names)));
                } else {
                    let why = "the parent's columns are not a unique key without NULL, or are of other types";
                    losses.leave("foreign keys", (&table.name, &key.name), &clause, why);
                }
            }
            create.must_be_empty.push(sql);
            note_losses(table, losses);
        }
        // Another SQL Server's columns have their collations in their types, so none is lost.
        for table in tables.iter_mut().filter(|table| table.schema.dialect == DIALECT) {
            table.schema.columns.iter_mut().for_each(|column| column.ignores_case = false);
        }
        leave_all(tables, objects, losses);
        let mut all = create.clone();
        all.statements.extend(indexes.iter().flat_map(|script| script.statements.clone()));
        self.rehearse(target, &all).await?;
        inventory.before.extend(Script::stage(StageKind::Create, [create])?);
        inventory.after.extend(Script::stage(StageKind::Indexes, indexes)?);
        inventory.after.extend(Script::stage(StageKind::Constraints, [Script::new(foreign_keys)])?);
        Ok(())
    }
}

/// Here `NO ACTION` is checked at once, as `RESTRICT` is elsewhere.
fn foreign_key_clause(key: &ForeignKey) -> String {
    let (columns, parent_columns) = (quote::names(&key.columns), quote::names(&key.parent_columns));
    let (parent, rules) = (quote::name(&key.parent), key.rules.replace("RESTRICT", "NO ACTION"));
    format!("FOREIGN KEY ({columns}) REFERENCES {parent} ({parent_columns}){rules}")
}

fn can_refer(child: &TableSchema, key: &ForeignKey, parent: &TableSchema) -> bool {
    let type_of = |table: &TableSchema, name: &String| {
        table.column(name).map(|column| (ddl::type_sql(table, column), column.ignores_case, column.ignores_accents))
    };
    parent.is_unique_on(&key.parent_columns)
        && ddl::nullable_parts(parent, key.parent_columns.iter()).next().is_none()
        && key.columns.iter().zip(&key.parent_columns).all(|(own, other)| type_of(child, own) == type_of(parent, other))
}

/// A schema's tables and constraints all need different names.
fn free(wanted: &str, taken: &mut HashSet<String>) -> String {
    let wanted = ddl::shortened(wanted);
    let numbered = |number: u32| if number == 1 { wanted.clone() } else { format!("{wanted}_{number}") };
    quote::name(&(1..).map(numbered).find(|name| taken.insert(name.to_lowercase())).unwrap_or_default())
}

fn note_losses(table: &TableSchema, losses: &mut Losses) {
    if !table.comment.is_empty() || table.columns.iter().any(|column| !column.comment.is_empty()) {
        losses.add("comments", &table.name, "");
    }
    for column in &table.columns {
        let is_numbered = ddl::identity(table).is_some_and(|identity| identity.name == column.name);
        let is_text = ddl::type_sql(table, column).starts_with("nvarchar");
        for (is_lost, what) in [
            (column.counter.is_some() && !is_numbered, "counters but a table's first on an integer"),
            (!column.labels.is_empty(), "the lists of an enum's values"),
            (
                is_text && !matches!(column.type_, Type::Text(_)),
                "types that SQL Server lacks, which are copied as text",
            ),
        ] {
            if is_lost {
                losses.add(what, &table.name, &column.name);
            }
        }
    }
    if table.dialect != DIALECT && table.columns.iter().any(|column| matches!(column.type_, Type::Text(_))) {
        losses.add("the collations of text outside keys, which gets the database's", &table.name, "");
    }
    for index in table.indexes.iter().filter(|index| index.parts.iter().any(|part| part.prefix.is_some())) {
        losses.add("the prefix lengths of indexes", &table.name, &index.name);
    }
}
