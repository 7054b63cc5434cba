//! Finds what the target would refuse by making the tables under scratch names, since DDL cannot be rolled back.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use drover_common::{Error, Result, pattern};
use drover_connector_api::database::{Access, Script};
use drover_connector_api::sql::unquote;

use super::adapt::SEQUENCE_CALL;
use super::shown::ForeignKey;
use super::stages::{NewTable, Schema, add_foreign_key};
use super::{connect_to, listing, programs, value};
use crate::mysql::quote;
use crate::mysql::server::Connection;

pub const PREFIX: &str = "drover_rehearsal_";
/// As when the statements run in earnest, but what the server would change with only a warning is an error.
const SETTINGS: &str = "SET foreign_key_checks = 0, lock_wait_timeout = 30, \
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'";
const TURN_TIMEOUT: Duration = Duration::from_secs(20);

/// Leaves nothing behind, unless it is killed. The next rehearsal in the database removes that.
pub async fn rehearse(target: &mut Connection, schema: &Schema<'_>) -> Result<()> {
    let turn = format!("SELECT GET_LOCK(CONCAT('{PREFIX}', CRC32(DATABASE())), {})", TURN_TIMEOUT.as_secs());
    if value(target, &turn).await? != "1" {
        return Err(Error::transient("another migration is trying its schema in the target"));
    }
    target.client.execute(SETTINGS).await?;
    let rehearsed = async {
        // A user who may not drop a table must not make one.
        target.client.execute(&format!("DROP TABLE IF EXISTS {PREFIX}0")).await?;
        sweep(target).await?;
        let outcome = Rehearsal::new(target, schema).run(schema).await;
        outcome.and(sweep(target).await)
    };
    rehearsed.await.map_err(|error| error.context("nothing was changed, since the target would refuse the schema"))
}

async fn sweep(target: &mut Connection) -> Result<()> {
    target.client.execute(SETTINGS).await?;
    programs::sweep(target).await?;
    for table in listing(target, "1", "TABLES", "1").await?.iter().map(|row| row.text(0)) {
        if table.strip_prefix(PREFIX).is_some_and(|number| number.parse::<usize>().is_ok()) {
            target.client.execute(&format!("DROP TABLE IF EXISTS {table}")).await?;
        }
    }
    Ok(())
}

struct Rehearsal<'a> {
    target: &'a mut Connection,
    /// For each table and sequence.
    scratch_names: HashMap<&'a str, String>,
    /// The real name of each, by its number.
    constraints: Vec<String>,
}

impl<'a> Rehearsal<'a> {
    fn new(target: &'a mut Connection, schema: &'a Schema) -> Self {
        let sequences =
            schema.sequences.iter().map(|(name, _)| name).chain(schema.referring.keys()).map(String::as_str);
        let names = schema.tables.iter().map(|table| table.name).chain(sequences);
        let scratch_names = names.zip(1..).map(|(name, number)| (name, format!("{PREFIX}{number}"))).collect();
        Self { target, scratch_names, constraints: Vec::new() }
    }

    async fn run(&mut self, schema: &Schema<'_>) -> Result<()> {
        for (name, options) in &schema.sequences {
            self.execute(name, &format!("CREATE SEQUENCE {}{options}", self.scratch_names[name.as_str()])).await?;
        }
        let own_keys = schema.tables.iter().map(|table| (table.name, &table.shown.foreign_keys));
        let keys: Vec<(&str, &ForeignKey)> = own_keys
            .chain(schema.referring.iter().map(|(name, keys)| (name.as_str(), keys)))
            .flat_map(|(name, keys)| keys.iter().map(move |key| (name, key)))
            .collect();
        let used: Vec<String> = schema.programs.new.iter().flat_map(|program| program.tables()).collect();
        let related = keys.iter().flat_map(|(name, key)| [*name, key.parent.as_str()]);
        let related: HashSet<&str> = related.chain(used.iter().map(String::as_str)).collect();
        // Shards differ only in their names and counters, so one stands for all.
        let (counter, mut shapes) = (pattern(r" AUTO_INCREMENT=\d+"), HashSet::new());
        for table in &schema.tables {
            let shape = (counter.replace(&schema.create(table, ""), "").into_owned(), schema.indexes(table, ""));
            if shapes.insert(shape) || related.contains(table.name) {
                self.make(schema, table).await?;
            }
        }
        for name in schema.referring.keys() {
            let copy = format!("CREATE TABLE {} LIKE {}", self.scratch_names[name.as_str()], quote::name(name));
            self.execute(name, &copy).await?;
        }
        for (name, key) in keys {
            let mut key = ForeignKey { name: self.constraint_name(&key.name), ..key.clone() };
            if let Some(scratch) = key.local_parent().and_then(|parent| self.scratch_names.get(parent.as_str())) {
                key.parent = scratch.clone();
            }
            self.execute(name, &add_foreign_key(&self.scratch_names[name], &key)).await?;
        }
        let made = programs::rehearse(self.target, &schema.programs, &self.scratch_names).await;
        made.map_err(|error| self.with_real_names(&error))
    }

    async fn make(&mut self, schema: &Schema<'_>, table: &NewTable<'_>) -> Result<()> {
        let (name, mut shown) = (self.scratch_names[table.name].clone(), table.shown.clone());
        shown.checks.iter_mut().for_each(|(check, _)| *check = self.constraint_name(check));
        for column in &mut shown.columns {
            *column =
                SEQUENCE_CALL.replace(column, |found| match self.scratch_names.get(unquote(&found[4]).as_str()) {
                    Some(scratch) if found.get(3).is_none() => format!("{}{scratch}", &found[2]),
                    _ => found[1].to_owned(),
                });
        }
        let scratch = NewTable { shown, ..*table };
        let (create, indexes) = (schema.create(&scratch, &name), schema.indexes(&scratch, &name));
        // The last one needs the rights that loading does.
        for sql in [vec![create], indexes, vec![format!("ANALYZE TABLE {name}")]].concat() {
            self.execute(table.name, &sql).await?;
        }
        Ok(())
    }

    fn constraint_name(&mut self, real: &str) -> String {
        self.constraints.push(real.to_owned());
        format!("{PREFIX}constraint_{}", self.constraints.len() - 1)
    }

    async fn execute(&mut self, table: &str, sql: &str) -> Result<()> {
        let Err(failure) = self.target.client.execute(sql).await else { return Ok(()) };
        Err(self.with_real_names(&failure.at(quote::name(table))))
    }

    fn with_real_names(&self, error: &Error) -> Error {
        let real_name = |found: &regex::Captures| {
            let named = self.scratch_names.iter().find(|(_, scratch)| **scratch == found[0]);
            let constraint = found.get(1).and_then(|_| self.constraints.get(found[2].parse::<usize>().ok()?));
            named.map(|(name, _)| *name).or(constraint.map(String::as_str)).unwrap_or(&found[0]).to_owned()
        };
        Error::new(
            error.kind(),
            pattern(&format!(r"{PREFIX}(constraint_)?(\d+)")).replace_all(&error.to_string(), real_name),
        )
    }
}

/// For `createTable`, whose user may have no right to drop a table. A temporary one goes by itself.
pub async fn rehearse_new_tables(target: &Access, script: &Script) -> Result<()> {
    /// The user may make no temporary table, or the server has none.
    const DENIED: [u16; 3] = [1044, 1142, 1235];
    let mut connection = connect_to(target, script.connection).await?;
    connection.client.execute(SETTINGS).await?;
    for sql in &script.statements {
        // Preparing checks the user's rights, but not the sizes of rows and keys.
        connection.client.describe(sql).await.map_err(|failure| failure.at(Script::excerpt(sql)))?;
        match connection.client.execute(&sql.replacen("CREATE TABLE", "CREATE TEMPORARY TABLE", 1)).await {
            Err(failure) if !failure.code().is_some_and(|code| DENIED.contains(&code)) => {
                return Err(failure.at(Script::excerpt(sql)));
            }
            _ => {}
        }
    }
    Ok(())
}
