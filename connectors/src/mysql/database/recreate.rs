//! MySQL to MySQL: each table as `SHOW CREATE TABLE` writes it, with its secondary keys put off until it is loaded.

use drover_common::{Error, Result};

use super::{Catalog, TableDefinition, connect, listing, rows};
use crate::database::{Access, Script};
use crate::migrate::{Ends, Survey, bundles};
use crate::mysql::quote;

const IDENTITY: &str = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir, @@server_id, DATABASE())";

/// The statements for one table.
#[derive(Debug, Default, PartialEq)]
struct Phases {
    create: String,
    indexes: Vec<String>,
    foreign_keys: Vec<String>,
}

impl Catalog {
    pub async fn recreate(&mut self, ends: &Ends, target: &Access, survey: &mut Survey) -> Result<()> {
        let mut target = connect(target).await?;
        let identity = |rows: Vec<super::Row>| rows.first().map(|row| row.text(0));
        if identity(rows(&mut target, IDENTITY).await?) == identity(rows(&mut self.connection, IDENTITY).await?) {
            return Err(Error::user("the source and the target are the same database"));
        }
        let mut filled = Vec::new();
        for row in listing(&mut target, "1", "TABLES", "1").await? {
            let name = quote::name(&row.text(0));
            if !ends.overwrite
                && self.tables.contains_key(&row.text(0))
                && !rows(&mut target, &format!("SELECT 1 FROM {name} LIMIT 1")).await?.is_empty()
            {
                filled.push(name);
            }
        }
        Script::refuse_to_replace(&filled)?;

        let mut tables = Vec::new();
        for (name, table) in &self.tables {
            let name = quote::name(name);
            let shown = rows(&mut self.connection, &format!("SHOW CREATE TABLE {name}")).await?;
            let phases = Phases::of(&name, &shown.first().map(|row| row.text(1)).unwrap_or_default(), table);
            tables.push((name, table.size.bytes, phases));
        }
        let bundles = bundles(tables, |(_, bytes, _)| *bytes);
        let stage = |stage: &str, statements: &dyn Fn(&str, &Phases) -> Vec<String>| {
            let script = |bundle: &Vec<(String, u64, Phases)>| {
                let names = bundle.iter().map(|(name, ..)| name.clone());
                Script {
                    must_be_empty: names.filter(|_| stage == "drop" && !ends.overwrite).collect(),
                    ..Script::new(bundle.iter().flat_map(|(name, _, phases)| statements(name, phases)).collect())
                }
            };
            Script::stage(stage, bundles.iter().map(script))
        };
        // All go first, since a new table must fit the foreign keys of the old ones.
        survey.before.extend(stage("drop", &|name, _| vec![format!("DROP TABLE IF EXISTS {name}")])?);
        survey.before.extend(stage("create", &|_, phases| vec![phases.create.clone()])?);
        survey.after.extend(stage("indexes", &|_, phases| phases.indexes.clone())?);
        survey.after.extend(stage("constraints", &|_, phases| phases.foreign_keys.clone())?);
        survey.after.extend(stage("statistics", &|name, _| vec![format!("ANALYZE TABLE {name}")])?);
        Ok(())
    }
}

impl Phases {
    /// The server writes each column and key on a line of its own, and escapes the line ends in text.
    fn of(name: &str, shown: &str, table: &TableDefinition) -> Self {
        let lines: Vec<&str> = shown.split('\n').collect();
        let body_end = lines.iter().position(|line| line.starts_with(')'));
        let Some(end) = body_end.filter(|end| *end > 1 && lines[1..*end].iter().all(|line| line.starts_with("  ")))
        else {
            return Self { create: shown.to_owned(), ..Self::default() };
        };
        // Rows are stored in the order of a unique key where there is no primary one, and a counter needs its key.
        let has_primary = table.indexes.contains_key("PRIMARY");
        let counter = table.columns.iter().find(|column| column.is_auto_increment());
        let is_needed = |item: &str| counter.is_some_and(|counter| item.contains(&quote::name(&counter.name)));
        let (mut kept, mut keys, mut phases) = (Vec::new(), Vec::new(), Self::default());
        for item in lines[1..end].iter().map(|line| line.trim_start().trim_end_matches(',')) {
            let starts = |word| item.starts_with(word);
            if starts("CONSTRAINT ") && item.contains("` FOREIGN KEY (`") {
                phases.foreign_keys.push(format!("ALTER TABLE {name} ADD {item}"));
            } else if starts("FULLTEXT KEY ") || starts("SPATIAL KEY ") {
                phases.indexes.push(format!("ALTER TABLE {name} ADD {item}"));
            } else if (starts("KEY ") || starts("UNIQUE KEY ") && has_primary) && !is_needed(item) {
                keys.push(format!("ADD {item}"));
            } else {
                kept.push(item);
            }
        }
        if !keys.is_empty() {
            phases.indexes.insert(0, format!("ALTER TABLE {name} {}", keys.join(", ")));
        }
        phases.create = format!("{}\n  {}\n{}", lines[0], kept.join(",\n  "), lines[end..].join("\n"));
        phases
    }
}
