//! Chooses the programs that go with a migration's tables, and fits them to the target.

use std::collections::HashSet;

use drover_common::{Error, Result};
use drover_connector_api::migration::{Migration, not_carried_over};

use super::{Kind, Listed, Program, Programs, list, names};
use crate::mysql::database::adapt::Adapter;
use crate::mysql::database::target::{Flavor, TargetDatabase};
use crate::mysql::database::{Catalog, listing, value};
use crate::mysql::quote;

/// Modes that MySQL 8 has given up, and that never changed what a program does.
const IDLE_MODES: [&str; 4] = ["NO_AUTO_CREATE_USER", "NO_FIELD_OPTIONS", "NO_KEY_OPTIONS", "NO_TABLE_OPTIONS"];

impl Catalog {
    pub(in crate::mysql::database) async fn take_programs(
        &mut self,
        migration: &Migration<'_>,
        destination: &mut TargetDatabase,
        adapter: &mut Adapter,
        notes: &mut Vec<String>,
    ) -> Result<Programs> {
        let source = value(&mut self.connection, "SELECT DATABASE()").await?;
        let target = value(&mut destination.connection, "SELECT DATABASE()").await?;
        let listed = list(&mut self.connection).await?;
        let relations: HashSet<String> =
            listing(&mut self.connection, "1", "TABLES", "1").await?.iter().map(|row| row.text(0)).collect();
        let objects =
            relations.iter().chain(listed.iter().map(|one| &one.name)).map(|name| name.to_lowercase()).collect();

        let read = self.read_programs(migration, &source, listed).await?;
        self.carried.extend(read.iter().map(|program| program.listed.describe()));
        let mut new = self.in_order(read, &source, &relations, notes).await;
        for program in &mut new {
            program.body = names::move_database(&program.body, (&source, &target), &objects);
            fit(program, migration.keep_owners, destination, adapter).await?;
        }
        let replaced = find_replaced(&mut new, migration, destination, notes).await?;
        Ok(Programs { new, replaced, database: target, database_collation: None })
    }

    /// A trigger goes with its table, and a routine with whatever calls it.
    async fn read_programs(
        &mut self,
        migration: &Migration<'_>,
        database: &str,
        mut left: Vec<Listed>,
    ) -> Result<Vec<Program>> {
        let names = |listed: &Listed| [listed.name.clone(), format!("{database}.{}", listed.name)];
        left.retain(|listed| !migration.patterns.excludes(&names(listed)));
        let (mut read, mut problems, mut called) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let is_wanted = |listed: &mut Listed| match listed.kind {
                Kind::Trigger => self.tables.contains_key(&listed.table),
                kind => {
                    migration.patterns.take(&names(listed))
                        || kind.is_routine() && called.contains(&listed.name.to_lowercase())
                }
            };
            let wanted: Vec<Listed> = left.extract_if(.., is_wanted).collect();
            if wanted.is_empty() {
                read.sort_by_key(|program: &Program| program.listed.kind);
                return Error::join(problems).map(|()| read);
            }
            for listed in wanted {
                match Program::read(&mut self.connection, listed).await {
                    Ok(program) => {
                        called.extend(names::calls(&program.body).into_iter().map(|(name, _)| name));
                        read.push(program);
                    }
                    Err(error) if error.is_retryable() => return Err(error),
                    Err(error) => problems.push(error),
                }
            }
        }
    }

    /// Puts each view after those that it reads, and leaves out one that reads what the target will lack.
    async fn in_order(
        &mut self,
        mut programs: Vec<Program>,
        database: &str,
        relations: &HashSet<String>,
        notes: &mut Vec<String>,
    ) -> Vec<Program> {
        const INVALID_VIEW: u16 = 1356;
        let (mut views, mut broken) = (Vec::new(), Vec::new());
        for view in programs.extract_if(.., |program| program.listed.kind == Kind::View).collect::<Vec<_>>() {
            let described =
                self.connection.client.describe(&format!("SELECT * FROM {}", quote::name(&view.listed.name))).await;
            if described.is_err_and(|failure| failure.code() == Some(INVALID_VIEW)) {
                broken.push(view.listed.describe());
                continue;
            }
            let local = names::relations(&view.body)
                .into_iter()
                .filter(|read| read.database.as_ref().is_none_or(|name| name == database));
            let own = names::subqueries(&view.body);
            let needs: Vec<String> =
                local.map(|read| read.name).filter(|name| relations.contains(name) && !own.contains(name)).collect();
            views.push((view, needs));
        }
        let mut made: HashSet<String> = self.tables.keys().cloned().collect();
        loop {
            let ready: Vec<_> =
                views.extract_if(.., |(_, needs)| needs.iter().all(|name| made.contains(name))).collect();
            if ready.is_empty() {
                break;
            }
            made.extend(ready.iter().map(|(view, _)| view.listed.name.clone()));
            programs.extend(ready.into_iter().map(|(view, _)| view));
        }
        let orphans: Vec<String> = views.iter().map(|(view, _)| view.listed.describe()).collect();
        notes.extend(not_carried_over("since the source cannot run them either", &broken));
        notes.extend(not_carried_over("since they need what is left out", &orphans));
        programs.sort_by_key(|program| program.listed.kind);
        programs
    }
}

async fn fit(
    program: &mut Program,
    keep_owners: bool,
    destination: &mut TargetDatabase,
    adapter: &mut Adapter,
) -> Result<()> {
    if !keep_owners {
        program.drop_definer();
    }
    if destination.flavor == Flavor::Mysql {
        program.sql_mode =
            program.sql_mode.split(',').filter(|mode| !IDLE_MODES.contains(mode)).collect::<Vec<_>>().join(",");
    }
    program.collation = adapter.collation(&mut destination.connection, &program.collation).await?;
    let mut edits = Vec::new();
    for (collation, place) in names::collations(&program.body) {
        edits.push((place, adapter.collation(&mut destination.connection, &collation).await?));
    }
    program.body = names::replace(&program.body, edits);
    Ok(())
}

/// Returns the target's programs that are replaced. A database that moves in parts keeps the routines that it has.
async fn find_replaced(
    new: &mut Vec<Program>,
    migration: &Migration<'_>,
    destination: &mut TargetDatabase,
    notes: &mut Vec<String>,
) -> Result<Vec<Listed>> {
    let key = |listed: &Listed| {
        let minds_case = matches!(listed.kind, Kind::View | Kind::Trigger) && !destination.folds_names;
        (listed.kind, if minds_case { listed.name.clone() } else { listed.name.to_lowercase() })
    };
    let mut old = list(&mut destination.connection).await?;
    let tables = listing(&mut destination.connection, "TABLE_TYPE", "TABLES", "1").await?;
    let tables: HashSet<String> = tables.iter().filter(|row| row.text(1) != "VIEW").map(|row| row.text(0)).collect();
    if migration.patterns.is_partial() {
        let present: HashSet<_> = old.iter().map(key).collect();
        let kept = new.extract_if(.., |one| one.listed.kind.is_routine() && present.contains(&key(&one.listed)));
        notes.extend(not_carried_over(
            "since the target has them",
            &kept.map(|one| one.listed.describe()).collect::<Vec<_>>(),
        ));
    }
    let wanted: HashSet<_> = new.iter().map(|program| key(&program.listed)).collect();
    old.retain(|listed| {
        wanted.contains(&key(listed))
            && !(listed.kind == Kind::Trigger && destination.replaced.contains_key(&listed.table))
    });
    let on_table = |view: &&Program| view.listed.kind == Kind::View && tables.contains(&view.listed.name);
    let taken =
        new.iter().filter(on_table).map(|view| format!("`{}` is a table in the target; drop it", view.listed.name));
    let own = old.iter().filter_map(|listed| match listed.kind {
        Kind::Trigger => Some(format!("the target has a {} on {}; drop it", listed.describe(), listed.table)),
        _ => (!migration.overwrite).then(|| format!("the target already has {}. Use --overwrite", listed.describe())),
    });
    Error::join(taken.chain(own).map(|problem| Error::user(format!("{problem}, or use --exclude"))))?;
    // Dropping a package drops its body too.
    old.reverse();
    Ok(old)
}
