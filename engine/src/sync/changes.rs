//! The stages that make a target's missing tables, and add to and widen the others.

use arrow::datatypes::{Field, SchemaRef};
use drover_common::job::sync::Mode;
use drover_common::work::{Stage, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::migration::{NewTable, bundle_label, notes_on};
use drover_connector_api::schema::{Column, TableSchema, Type, decimals};
use drover_connector_api::{Table, Target, infer};

use super::ends::{Origin, TargetDatabase};
use super::reading::{ReadTable, find_column, is_excluded};
use super::survey::{Pair, refuse_filled_orphans};
use super::{Shared, times};

/// More are only counted in the report.
const MOST_NAMED: usize = 24;

/// Whether rows are matched with those that the target has.
pub fn needs_key(table: &ReadTable) -> bool {
    match table.choice.mode() {
        Mode::Upsert | Mode::Mirror => true,
        Mode::Incremental => !table.schema().key.is_empty() || table.choice.options.deletes == Some(true),
        _ => false,
    }
}

/// The target's columns that the source has too, and whose values in old rows the job neither writes nor removes.
fn excluded_in_target<'a>(table: &'a ReadTable, pair: &'a Pair) -> impl Iterator<Item = &'a String> {
    let found = pair.found.iter().filter(|_| table.choice.mode() != Mode::Overwrite);
    let names = found.flat_map(|found| &found.schema.columns).map(|column| &column.name);
    names.filter(|name| is_excluded(&table.choice, name) && find_column(name, table.all_columns.iter()).is_some())
}

impl Shared {
    /// Adds the stages, and notes on them. All new tables are rehearsed first.
    pub async fn add_changes(
        &self,
        target: &TargetDatabase,
        pairs: &[(&ReadTable, &Pair)],
        found: &mut Target,
    ) -> Result<()> {
        let (access, schema_target) = (&target.access, target.access.schema_target()?);
        self.refuse_stale_values(access, pairs).await?;
        let (mut alterations, mut new_tables, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (table, pair) in pairs {
            let at_table = |error: Error| error.context(&pair.target.shown).context(&table.choice.place);
            if pair.found.is_none() {
                let mut schema = self.definition(table).await.map_err(at_table)?;
                let read = self.with_time_decimals(table).await.map_err(at_table)?;
                found.notes.extend(decimals::keep_all(&mut schema.columns, &read, access.database, &pair.target.shown));
                let schema = access.database.with_usual_names(schema);
                new_tables.push(NewTable { sql: pair.target.address.clone(), schema });
                names.push(pair.target.shown.clone());
            } else if !pair.changes.added.is_empty() || !pair.changes.widened.is_empty() {
                let statements = target.catalog.alter_statements(access, &pair.target.address, &pair.changes);
                alterations.push(statements.await.map_err(at_table)?);
            }
            if !self.origin.is_files() {
                let rounded = times::at_risk(access.database, table, pair).into_iter();
                let rounded: Vec<String> =
                    rounded.map(|(_, name, _)| format!("{}.{name}", pair.target.shown)).collect();
                found.notes.extend(notes_on("rounded to the decimals of the target's column", &rounded));
            }
            let kept = excluded_in_target(table, pair).map(|name| format!("{}.{name}", pair.target.shown));
            found.notes.extend(notes_on("excluded, but the target keeps the values it has", &kept.collect::<Vec<_>>()));
            let orphans = pair.orphans.iter().map(|column| format!("{}.{}", pair.target.shown, column.name));
            found.notes.extend(notes_on("not in the source, and so NULL in new rows", &orphans.collect::<Vec<_>>()));
        }
        let creations = match new_tables.is_empty() {
            true => Vec::new(),
            false => {
                schema_target.create_statements(&mut Probe::new(&mut access.session(&[])?, 0), &new_tables).await?
            }
        };

        let create_schema = |name: &String| format!("CREATE SCHEMA {}", access.database.quote(name));
        let schemas: Vec<String> = self.names().await?.new_schemas.iter().map(create_schema).collect();
        access.rehearse_tables(&schemas, &creations).await.map_err(|error| error.context("making a table"))?;
        alterations.retain(|statements| !statements.is_empty());
        found.notes.extend(alterations.iter().flatten().map(|sql| format!("the target is changed: {sql}")));
        found.notes.extend(match names.len() {
            ..=MOST_NAMED => notes_on("new in the target", &names),
            count => vec![format!("new in the target: {count} tables")],
        });
        // A table's lock is held until its script ends, and so while the next table waits for its own.
        let alter = |statements: Vec<String>| Script::new([target.catalog.alter_preamble(), statements].concat());
        let create = |(statements, names): (&[String], &[String])| {
            Script::new(statements.to_vec()).step(format!("creating {}", bundle_label(names)))
        };
        let creations = creations.chunks(Script::MOST_TABLES).zip(names.chunks(Script::MOST_TABLES));
        let creations = creations.map(create).collect::<Result<Vec<_>>>()?;
        let stages: [Option<Stage>; 3] = [
            Script::stage(StageKind::Prepare, alterations.into_iter().map(alter))?,
            Script::stage(StageKind::Prepare, [Script::new(schemas)])?,
            (!creations.is_empty()).then(|| Stage::of_steps(StageKind::Create, creations)),
        ];
        found.before.extend(stages.into_iter().flatten());
        Ok(())
    }

    /// A collection loses a column with the last document that has the field, and a merge would leave that one's value.
    /// Nothing tells such a column from one of the target's own, which must not be emptied.
    async fn refuse_stale_values(&self, target: &Access, pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
        let catalog = self.origin.database().ok().and_then(|source| source.connector.table_catalog);
        if catalog.and_then(|catalog| catalog.collection_sink()).is_none() {
            return Ok(());
        }
        let merged: Vec<_> =
            pairs.iter().copied().filter(|(table, _)| needs_key(table) && table.choice.listed.is_some()).collect();
        let problem = ", but no document has that field now. If they are stale, set them to NULL. If they are the \
                       target's own, list the column in exclude";
        refuse_filled_orphans(target, &merged, problem).await
    }

    /// A file's values say how many decimals its times have.
    async fn with_time_decimals(&self, table: &ReadTable) -> Result<SchemaRef> {
        let Origin::Files(source) = &self.origin else { return Ok(table.table.schema.clone()) };
        let may_be_finer = |field: &Field| decimals::beyond_microseconds(field).is_some();
        Ok(infer::with_time_decimals(&**source, &table.table.schema, may_be_finer).await?.into())
    }

    /// Only its key's columns refuse NULL, so that it takes whatever the source comes to hold.
    async fn definition(&self, table: &ReadTable) -> Result<TableSchema> {
        let read = table.schema();
        if needs_key(table) && read.key.is_empty() {
            let mode = table.choice.mode().name();
            return Err(Error::user(format!(
                "the mode {mode} needs a key, and the source gives none; name one in `key`"
            )));
        }
        let narrowed: Vec<Table> = match &self.origin {
            Origin::Files(source) => infer::narrowed(&**source, &source.check().await?).await?,
            Origin::Database(_) => Vec::new(),
        };
        let defined = |column: &Column| {
            let field = narrowed.first().and_then(|narrowed| narrowed.schema.field_with_name(&column.name).ok());
            let field = field.filter(|_| !table.masks.contains_key(&column.name));
            Column {
                name: column.name.clone(),
                type_: field.map_or_else(|| column.type_.clone(), Type::of_field),
                declared: column.declared.clone(),
                // A row with NULL in its key could never be found again.
                is_nullable: !read.key.contains(&column.name) || column.is_nullable && !needs_key(table),
                has_trailing_spaces: needs_key(table),
                ..Column::default()
            }
        };
        let columns = read.columns.iter().map(defined).collect();
        Ok(TableSchema { columns, merges_rows: needs_key(table), ..read.clone() })
    }
}
