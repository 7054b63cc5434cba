//! MySQL to MySQL: each table as `SHOW CREATE TABLE` writes it.

use drover_common::{Error, Result};
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Inventory, Migration, not_carried_over};

use super::adapt::Adapter;
use super::rights::Rights;
use super::stages::NewTable;
use super::target::{Flavor, TargetDatabase};
use super::{Catalog, ColumnDefinition, listing, rows, value};
use crate::mysql::quote;
use crate::mysql::wire::optional;

impl Catalog {
    pub async fn recreate(
        &mut self,
        migration: &Migration<'_>,
        target: &Access,
        inventory: &mut Inventory,
    ) -> Result<()> {
        let names: Vec<&str> = self.tables.keys().map(String::as_str).collect();
        let mut destination = TargetDatabase::find(target, &names, migration.overwrite).await?;
        self.read_definitions().await?;
        self.refuse_unwritable_labels().await?;
        let database = value(&mut self.connection, "SELECT DATABASE()").await?;
        let sequences = if destination.flavor == Flavor::MariaDb { self.take_sequences().await? } else { Vec::new() };
        let mut adapter = Adapter::new(&mut destination, (&database, self.is_mariadb), &self.tables).await?;
        destination.programs =
            self.take_programs(migration, &mut destination, &mut adapter, &mut inventory.notes).await?;
        if !migration.patterns.is_partial() {
            self.take_default_collation(&mut destination, &mut adapter, &mut inventory.notes).await?;
        }
        let tables = self.tables.iter().map(|(name, source)| NewTable {
            name,
            bytes: source.size.bytes,
            counter: source.columns.iter().find(|column| column.is_auto_increment()).map(|column| column.name.as_str()),
            shown: adapter.adapt(name, source, &mut destination.constraints),
        });
        let tables = tables.collect();
        inventory.notes.extend(adapter.notes());
        destination.add_stages(tables, sequences, inventory).await
    }

    /// The application's later tables get it. A database that has tables of its own keeps the one that it has.
    async fn take_default_collation(
        &mut self,
        destination: &mut TargetDatabase,
        adapter: &mut Adapter,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        const DEFAULT: &str = "SELECT @@collation_database";
        let ours = value(&mut self.connection, DEFAULT).await?;
        let ours = adapter.collation(&mut destination.connection, &ours).await?;
        if ours == value(&mut destination.connection, DEFAULT).await? {
            return Ok(());
        }
        let tables = listing(&mut destination.connection, "TABLE_TYPE", "TABLES", "1").await?;
        let has_own =
            tables.iter().any(|row| row.text(1) == "BASE TABLE" && !destination.replaced.contains_key(&row.text(0)));
        let is_known = optional(
            destination
                .connection
                .client
                .execute(&format!("SET @known = _{} '' COLLATE {ours}", ours.split('_').next().unwrap_or_default()))
                .await,
        )?;
        match !has_own && is_known.is_some() && Rights::read(&mut destination.connection).await?.has("ALTER") {
            true => destination.programs.database_collation = Some(ours),
            false => notes.extend(not_carried_over("the database's default collation", &[ours])),
        }
        Ok(())
    }

    /// The rows may hold what a column that is made from its definition would not take.
    async fn refuse_unwritable_labels(&mut self) -> Result<()> {
        const INVALID: &str = "holds the empty text that MySQL stores for an invalid value, which cannot be written. \
            Update those rows";
        const UNSHOWN: &str = "has a value that the server shows as ? in its definition. Make it a varchar";
        let mut questions = Vec::new();
        for (name, table) in &self.tables {
            let (mut conditions, mut problems) = (Vec::new(), Vec::new());
            for column in table.columns.iter().filter(|column| ["enum", "set"].contains(&column.type_name())) {
                let (sql, place) = (quote::name(&column.name), format!("{name}.{}", column.name));
                if column.type_name() == "enum" {
                    conditions.push(format!("{sql} = 0"));
                    problems.push(format!("{place} {INVALID}"));
                }
                if column.declared.contains('?') {
                    let charset = column.collation.split('_').next().unwrap_or_default();
                    let as_shown = format!("CONVERT(CONVERT({sql} USING utf8mb3) USING {charset})");
                    conditions.push(format!("HEX({as_shown}) <> HEX({sql})"));
                    problems.push(format!("{place} {UNSHOWN}"));
                    self.doubts.push(format!("allowed values of {place}"));
                }
                if is_default_unshown(column) {
                    return Err(Error::user(format!("{place} {UNSHOWN}, or leave the table out with --exclude")));
                }
            }
            questions.push((name.clone(), conditions, problems));
        }
        for (name, conditions, problems) in questions {
            let found = self.any_row(&name, &conditions).await?.into_iter().zip(problems).filter(|(is_so, _)| *is_so);
            Error::join(
                found.map(|(_, problem)| Error::user(format!("{problem}, or leave the table out with --exclude"))),
            )?;
        }
        Ok(())
    }

    async fn take_sequences(&mut self) -> Result<Vec<(String, String)>> {
        let mut sequences = Vec::new();
        for name in std::mem::take(&mut self.sequences) {
            let quoted = quote::name(&name);
            let shown = rows(&mut self.connection, &format!("SHOW CREATE SEQUENCE {quoted}")).await?;
            let shown = shown.first().map(|row| row.text(1)).unwrap_or_default();
            let options = shown.strip_prefix(&format!("CREATE SEQUENCE {quoted}"));
            let options = options.ok_or_else(|| Error::user(format!("cannot read how the server defines {quoted}")))?;
            sequences.push((name, options.to_owned()));
        }
        Ok(sequences)
    }
}

fn is_default_unshown(column: &ColumnDefinition) -> bool {
    let has_wide_characters = |text: &String| text.chars().any(|letter| letter.len_utf8() > 3);
    column.exact_default.as_ref().is_some_and(|exact| exact.text.as_ref().is_none_or(has_wide_characters))
}
