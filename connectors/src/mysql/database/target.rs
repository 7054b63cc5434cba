//! Looks at the target of a migration before anything is changed there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Script};
use drover_connector_api::migration::{Inventory, Losses, notes_on};

use super::programs::{Kind, Programs};
use super::shown::ForeignKey;
use super::stages::{NewTable, Schema};
use super::staging::{self, Staging};
use super::{Shown, TABLE_TYPES, connect, listing, rehearsal, rows, value};
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::server::durability_note;
use crate::mysql::wire::optional;

/// In characters.
pub const LONGEST_NAME: usize = 64;
/// What a session must have for a definition to be taken as it is written, where the server has the setting.
const SETTINGS: [(&str, &str); 2] =
    [("explicit_defaults_for_timestamp", "1"), ("restrict_fk_on_non_standard_key", "0")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    MariaDb,
    /// It has no INVISIBLE columns and no expressions as defaults, and passes over checks.
    Mysql5,
    Mysql,
}

/// The place of new tables in the target's database.
pub struct TargetDatabase {
    /// It has the settings under which the tables will be made.
    pub connection: Connection,
    pub flavor: Flavor,
    /// The server ignores case in the names of tables.
    pub folds_names: bool,
    pub constraints: ConstraintNames,
    /// The new table that takes the place of each old one.
    pub replaced: BTreeMap<String, String>,
    pub programs: Programs,
    /// In lower case, those of the tables that are replaced.
    old_checks: HashSet<String>,
    overwrite: bool,
    settings: Vec<String>,
    /// The tables that stay and refer to the new ones, with those foreign keys.
    referring: BTreeMap<String, Vec<ForeignKey>>,
    /// Those of the tables that are replaced, each after its table.
    triggers: Vec<(String, String)>,
}

/// Finds the new table that a name in the target stands for.
struct NewNames<'a> {
    by_folded: HashMap<String, &'a str>,
    fold: fn(&str) -> String,
}

impl NewNames<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.by_folded.get(&(self.fold)(name)).copied()
    }
}

impl TargetDatabase {
    /// Refuses to replace what is no table, and without `overwrite` a table that holds rows.
    pub async fn find(target: &Access, tables: &[&str], overwrite: bool) -> Result<Self> {
        let mut connection = connect(target).await?;
        let flavor = match value(&mut connection, "SELECT VERSION()").await? {
            version if version.contains("MariaDB") => Flavor::MariaDb,
            version if version.starts_with("5.") => Flavor::Mysql5,
            _ => Flavor::Mysql,
        };
        let folds_names = value(&mut connection, "SELECT @@lower_case_table_names").await? != "0";
        let fold: fn(&str) -> String = if folds_names { str::to_lowercase } else { str::to_owned };
        let new = NewNames { by_folded: tables.iter().map(|name| (fold(name), *name)).collect(), fold };
        let replaced = check_replaced(&mut connection, &new, overwrite).await?;
        if let Some(name) = tables.iter().find(|name| overwrite && staging::is_scratch(name)) {
            return Err(Error::user(format!("{name} has a name that --overwrite needs; drop it, or use --exclude")));
        }
        let settings = settings(&mut connection).await?;
        let constraints = ConstraintNames::default();
        let referring = BTreeMap::new();
        let triggers = triggers(&mut connection, &new).await?;
        let (programs, old_checks) = Default::default();
        let mut destination = Self {
            connection,
            flavor,
            folds_names,
            constraints,
            replaced,
            programs,
            old_checks,
            overwrite,
            settings,
            referring,
            triggers,
        };
        destination.read_staying(&new).await?;
        Ok(destination)
    }

    /// Of the tables that stay: the names of their constraints, and their foreign keys to the new tables.
    async fn read_staying(&mut self, new: &NewNames<'_>) -> Result<()> {
        let stays = |table: &str| {
            new.get(table).is_none() && !table.starts_with(rehearsal::PREFIX) && !staging::is_scratch(table)
        };
        let mut with_keys = BTreeSet::new();
        let all = listing(&mut self.connection, "CONSTRAINT_TYPE, CONSTRAINT_NAME", "TABLE_CONSTRAINTS", "1").await?;
        if self.flavor == Flavor::Mysql {
            let old_checks = all.iter().filter(|row| row.text(1) == "CHECK" && new.get(&row.text(0)).is_some());
            self.old_checks = old_checks.map(|row| row.text(2).to_lowercase()).collect();
        }
        for row in all.iter().filter(|row| stays(&row.text(0))) {
            let kind = ["CHECK", "FOREIGN KEY"].into_iter().find(|kind| row.text(1) == *kind);
            self.constraints.0.extend(kind.map(|kind| (kind, row.text(2).to_lowercase())));
            with_keys.extend((kind == Some("FOREIGN KEY")).then(|| row.text(0)));
        }
        let to_new = |key: ForeignKey| Some(ForeignKey { parent: new.get(key.local_parent()?)?.to_owned(), ..key });
        for table in with_keys {
            let keys = Shown::read(&mut self.connection, &table).await?.foreign_keys;
            let keys: Vec<ForeignKey> = keys.into_iter().filter_map(to_new).collect();
            self.referring.extend((!keys.is_empty()).then_some((table, keys)));
        }
        Ok(())
    }

    /// Rehearses the tables and sequences, and adds the stages that make them.
    pub async fn add_stages(
        self,
        tables: Vec<NewTable<'_>>,
        sequences: Vec<(String, String)>,
        inventory: &mut Inventory,
    ) -> Result<()> {
        let Self { mut connection, settings, referring, overwrite, triggers, replaced, programs, old_checks, .. } =
            self;
        let made = programs.new.iter().map(|program| &program.listed).filter(|listed| listed.kind == Kind::Trigger);
        let made: HashSet<&String> = made.map(|listed| &listed.name).collect();
        let triggers: Vec<String> = triggers
            .iter()
            .filter(|(_, name)| !made.contains(name))
            .map(|(table, name)| format!("{table}.{name}"))
            .collect();
        inventory.notes.extend(notes_on("the target's own triggers are dropped with their tables", &triggers));
        let flushing = rows(&mut connection, "SHOW VARIABLES LIKE 'innodb_flush_log_at_trx_commit'").await?;
        inventory.notes.extend(flushing.first().and_then(|row| durability_note(&row.text(1))).map(str::to_owned));
        let staging = (overwrite && !replaced.is_empty()).then_some(Staging { replaced, taken_checks: old_checks });
        let schema = Schema { settings, sequences, tables, referring, programs, staging };
        rehearsal::rehearse(&mut connection, &schema).await?;
        schema.add_stages(overwrite, inventory)
    }
}

async fn check_replaced(
    target: &mut Connection,
    new: &NewNames<'_>,
    overwrite: bool,
) -> Result<BTreeMap<String, String>> {
    let mut filled = Vec::new();
    let all = listing(target, "TABLE_TYPE", "TABLES", "1").await?;
    for row in all.iter().filter(|row| new.get(&row.text(0)).is_some()) {
        let (name, kind) = (quote::name(&row.text(0)), row.text(1));
        if !TABLE_TYPES.contains(&kind.as_str()) {
            let kind = kind.to_lowercase();
            return Err(Error::user(format!("{name} is a {kind} in the target; drop it, or use --exclude")));
        }
        if !overwrite && !rows(target, &format!("SELECT 1 FROM {name} LIMIT 1")).await?.is_empty() {
            filled.push(name);
        }
    }
    Script::refuse_to_replace(&filled)?;
    Ok(all.iter().filter_map(|row| Some((row.text(0), new.get(&row.text(0))?.to_owned()))).collect())
}

async fn triggers(target: &mut Connection, new: &NewNames<'_>) -> Result<Vec<(String, String)>> {
    let sql = "SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS \
        WHERE EVENT_OBJECT_SCHEMA = DATABASE() ORDER BY 1, 2";
    let all = rows(target, sql).await?;
    Ok(all.iter().filter_map(|row| Some((new.get(&row.text(0))?.to_owned(), row.text(1)))).collect())
}

async fn settings(target: &mut Connection) -> Result<Vec<String>> {
    let mut statements = Vec::new();
    for (name, wanted) in SETTINGS {
        let now =
            optional(target.client.query(&format!("SELECT @@{name}")).await)?.and_then(|reply| reply.value::<String>());
        let set = format!("SET SESSION {name} = {wanted}");
        if now.is_some_and(|now| now != wanted) && optional(target.client.execute(&set).await)?.is_some() {
            statements.push(set);
        }
    }
    Ok(statements)
}

/// By kind and in lower case, the names of constraints that the target's database has, or will.
#[derive(Default)]
pub struct ConstraintNames(HashSet<(&'static str, String)>);

impl ConstraintNames {
    /// A name that the source has once in each table may be allowed only once in the target's database.
    pub fn make_unique(&mut self, kind: &'static str, table: &str, name: &mut String, losses: &mut Losses) {
        let numbered = |number: u32| {
            let suffix = if number == 1 { String::new() } else { format!("_{number}") };
            format!("{:.1$}{suffix}", format!("{table}_{name}"), LONGEST_NAME - suffix.len())
        };
        let mut candidates = [name.clone()].into_iter().chain((1..).map(numbered));
        let free = candidates.find(|name| self.0.insert((kind, name.to_lowercase()))).unwrap_or_default();
        if free != *name {
            losses.add("names of constraints, which another table has", table, &format!("{name} is now {free}"));
            *name = free;
        }
    }
}
