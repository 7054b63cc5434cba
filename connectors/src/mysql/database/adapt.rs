//! Rewrites a table's definition so that it means on the target what it meant on the source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use drover_common::Result;
use drover_connector_api::migration::{Losses, not_carried_over};

use super::defaults::CONSTANT_DEFAULT;
use super::shown::{NAME, Unquoted};
use super::target::{ConstraintNames, Flavor, TargetDatabase};
use super::{ColumnDefinition, Shown, TableDefinition, value};
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::optional;

static COLLATE: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r"( COLLATE[ =])(\w+)"));
static CHARSET: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r" (?:CHARACTER SET |DEFAULT CHARSET=)\w+"));
/// A call on one of MariaDB's sequences. Its groups are the start of the call, the database and the sequence.
pub static SEQUENCE_CALL: LazyLock<Unquoted> =
    LazyLock::new(|| Unquoted::new(&format!(r"((?:next|last|set)val\()(?:({NAME})\.)?({NAME})")));

/// Collations that stand in for one another, the nearest first. Each family has its own for newer Unicode.
const EQUIVALENT_COLLATIONS: [&[&str]; 5] = [
    &["0900_ai_ci", "uca1400_nopad_ai_ci", "uca1400_ai_ci", "unicode_520_ci"],
    &["0900_as_ci", "uca1400_nopad_as_ci", "uca1400_as_ci"],
    &["0900_as_cs", "uca1400_nopad_as_cs", "uca1400_as_cs"],
    &["0900_bin", "nopad_bin", "bin"],
    &["unicode_520_nopad_ci", "0900_ai_ci", "unicode_520_ci"],
];

pub struct Adapter {
    target: Flavor,
    /// Whether the target makes up a default for a `TIMESTAMP` that has none.
    implies_defaults: bool,
    is_from_mariadb: bool,
    /// The source's, quoted.
    database: String,
    /// What each of the source's collations that the target lacks becomes.
    collations: BTreeMap<String, String>,
    /// Those of programs that have been asked about.
    present: BTreeSet<String>,
    losses: Losses,
}

impl Adapter {
    pub async fn new(
        destination: &mut TargetDatabase,
        (database, is_from_mariadb): (&str, bool),
        tables: &BTreeMap<String, TableDefinition>,
    ) -> Result<Self> {
        let target = &mut destination.connection;
        let of_columns = tables.values().flat_map(|table| &table.columns).map(|column| &column.collation);
        let used: BTreeSet<&String> = of_columns.chain(tables.values().map(|table| &table.collation)).collect();
        let mut collations = BTreeMap::new();
        for name in used {
            if let Some(other) = stand_in(target, name).await? {
                collations.insert(name.clone(), other);
            }
        }
        let database = quote::name(database);
        let implies_defaults = value(target, "SELECT @@explicit_defaults_for_timestamp").await? != "1";
        let losses = Losses::default();
        Ok(Self {
            target: destination.flavor,
            implies_defaults,
            is_from_mariadb,
            database,
            collations,
            present: BTreeSet::new(),
            losses,
        })
    }

    pub fn adapt(&mut self, name: &str, table: &TableDefinition, constraints: &mut ConstraintNames) -> Shown {
        let mut shown = table.shown.clone();
        for (sql, column) in shown.columns.iter_mut().zip(&table.columns) {
            *sql = self.column(name, column, sql);
        }
        shown.options = self.with_collation(&shown.options, " COLLATE=", &table.collation);
        if self.target == Flavor::Mysql5 {
            for (check, _) in shown.checks.drain(..) {
                self.losses.add("checks, which the target does not keep", name, &check);
            }
        } else if self.target == Flavor::Mysql {
            shown
                .checks
                .iter_mut()
                .for_each(|(check, _)| constraints.make_unique("CHECK", name, check, &mut self.losses));
        }
        for key in &mut shown.foreign_keys {
            constraints.make_unique("FOREIGN KEY", name, &mut key.name, &mut self.losses);
        }
        shown
    }

    fn column(&mut self, table: &str, column: &ColumnDefinition, sql: &str) -> String {
        static INVISIBLE: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r" /\*!\d+ INVISIBLE \*/| INVISIBLE\b"));
        static CALL_AS_DEFAULT: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r" DEFAULT (\w+)\(\)"));
        let mut sql = self.with_collation(sql, " COLLATE ", &column.collation);
        // MySQL takes an expression, and any default of a large type, only in parentheses.
        let needs_parentheses = self.is_from_mariadb && self.target == Flavor::Mysql;
        let is_large = ["text", "blob"].iter().any(|kind| column.type_name().ends_with(kind));
        sql = CONSTANT_DEFAULT.replace(&sql, |found| {
            let exact =
                column.exact_default.as_ref().filter(|_| column.type_name() != "enum" && column.type_name() != "set");
            let constant = exact.map_or(found[2].to_owned(), |exact| format!("x'{}'", exact.hex));
            if needs_parentheses && is_large {
                format!(" DEFAULT ({constant})")
            } else {
                format!(" DEFAULT {constant}")
            }
        });
        sql = CALL_AS_DEFAULT.replace(&sql, |found| match &found[2] {
            function if needs_parentheses && function != "current_timestamp" => format!(" DEFAULT ({function}())"),
            _ => found[1].to_owned(),
        });
        // It would be the clock, and every update would then change the value.
        if self.implies_defaults && column.type_name() == "timestamp" && !column.is_nullable && column.default.is_none()
        {
            sql = sql.replacen(" NOT NULL", " NOT NULL DEFAULT '0000-00-00 00:00:00'", 1);
        }
        // The server writes the source's database before a sequence.
        sql = SEQUENCE_CALL.replace(&sql, |found| match found.get(3) {
            Some(database) if database.as_str() == self.database => format!("{}{}", &found[2], &found[4]),
            _ => found[1].to_owned(),
        });
        INVISIBLE.replace(&sql, |found| match self.target {
            Flavor::Mysql => found[1].to_owned(),
            Flavor::MariaDb => " INVISIBLE".to_owned(),
            Flavor::Mysql5 => {
                self.losses.add("INVISIBLE, which the target lacks", table, &column.name);
                String::new()
            }
        })
    }

    /// A server leaves out a collation that is its default for the character set, but the target may have another.
    fn with_collation(&self, sql: &str, keyword: &str, collation: &str) -> String {
        let is_implied = !collation.is_empty() && COLLATE.find(sql).is_none();
        let mut clause = is_implied.then(|| format!("{keyword}{collation}"));
        let sql = CHARSET.replace(sql, |found| format!("{}{}", &found[1], clause.take().unwrap_or_default()));
        COLLATE.replace(&sql, |found| {
            format!("{}{}", &found[2], self.collations.get(&found[3]).map_or(&found[3], String::as_str))
        })
    }

    /// The collation itself, or what it becomes.
    pub async fn collation(&mut self, target: &mut Connection, name: &str) -> Result<String> {
        if !self.collations.contains_key(name) && self.present.insert(name.to_owned()) {
            self.collations.extend(stand_in(target, name).await?.map(|other| (name.to_owned(), other)));
        }
        Ok(self.collations.get(name).cloned().unwrap_or_else(|| name.to_owned()))
    }

    pub fn notes(&self) -> Vec<String> {
        let collations: Vec<String> = self.collations.iter().map(|(old, new)| format!("{old} is now {new}")).collect();
        not_carried_over("collations that the target lacks", &collations)
            .into_iter()
            .chain(self.losses.notes())
            .collect()
    }
}

/// The nearest that the target has to a collation, if it lacks that one.
async fn stand_in(target: &mut Connection, collation: &str) -> Result<Option<String>> {
    let Some((charset, own)) = collation.split_once('_') else { return Ok(None) };
    let Some(equivalents) = EQUIVALENT_COLLATIONS.iter().find(|group| group.contains(&own)) else {
        return Ok(None);
    };
    for rules in [&own].into_iter().chain(*equivalents) {
        let name = format!("{charset}_{rules}");
        if optional(target.client.query(&format!("SELECT _{charset} '' COLLATE {name}")).await)?.is_some() {
            return Ok((name != collation).then_some(name));
        }
    }
    Ok(None)
}
