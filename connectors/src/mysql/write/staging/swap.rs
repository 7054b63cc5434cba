//! Staging tables that are made like their targets, and the rename that puts them in their place.
//!
//! Views and grants go by name, and so stay. Triggers and foreign keys would follow the old table.

use std::sync::LazyLock;
use std::time::Duration;

use drover_common::retry::{self, Pauses};
use drover_common::{Error, Result, failpoint, pattern};
use drover_connector_api::staging::{Reference, Setup, StagedTable};
use regex::Regex;

use super::super::triggers;
use super::definition::{Definition, references};
use crate::mysql::quote;
use crate::mysql::wire::{Client, optional};

const LOCK_WAIT_OR_DEADLOCK: [u16; 2] = [1205, 1213];
const LOCK_RETRY_TIME: Duration = Duration::from_secs(10);

/// Why the tables cannot all be swapped. It completes "since …".
pub async fn obstacle(
    client: &mut Client,
    tables: &[StagedTable],
    definitions: &[Definition],
    references: &[Reference],
) -> Result<Option<String>> {
    for (table, definition) in tables.iter().zip(definitions) {
        // MySQL gives a copy's checks new names, as it does those that it has named itself.
        let own_check =
            format!("  CONSTRAINT {}", quote::name(&format!("{}_chk_", definition.name)).trim_end_matches('`'));
        let is_named_check = |line: &str| line.starts_with("  CONSTRAINT ") && !line.starts_with(&own_check);
        let why = if !table.may_replace {
            "is not overwritten, and all tables change together"
        } else if references.iter().any(|reference| reference.touches(table)) {
            "has a foreign key, or is referred to by one"
        } else if definition.is_versioned {
            "keeps the history of its rows"
        } else if !client.is_mariadb() && definition.sql.lines().any(is_named_check) {
            "has a check whose name a copy would lose"
        } else if has_triggers(client, definition).await? {
            "has triggers, which must see its changes"
        } else if !may_see_triggers(client, table, definition).await? {
            "may have triggers, which only the TRIGGER right shows"
        } else {
            continue;
        };
        return Ok(Some(format!("{} {why}", table.name)));
    }
    Ok(None)
}

async fn has_triggers(client: &mut Client, table: &Definition) -> Result<bool> {
    let (schema, name) = (quote::text(&table.schema), quote::text(&table.name));
    let sql = format!(
        "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {name}"
    );
    Ok(optional(client.query(&sql).await)?.is_none_or(|reply| !reply.rows.is_empty()))
}

/// Of several patterns that match a database, the server heeds one. So all must give the right.
async fn may_see_triggers(client: &mut Client, table: &StagedTable, definition: &Definition) -> Result<bool> {
    let by_pattern = format!(
        "SELECT MIN(is_given) FROM (SELECT MAX(PRIVILEGE_TYPE = 'TRIGGER') AS is_given \
         FROM information_schema.SCHEMA_PRIVILEGES WHERE CAST(REPLACE(GRANTEE, '''', '') AS BINARY) = CAST(CURRENT_USER() AS BINARY) \
           AND CAST({} AS BINARY) LIKE CAST(TABLE_SCHEMA AS BINARY) GROUP BY TABLE_SCHEMA) patterns",
        quote::text(&definition.schema)
    );
    let is_given = optional(client.query(&by_pattern).await)?.and_then(|reply| reply.value::<u8>()) == Some(1);
    Ok(is_given || triggers::are_shown(client, &table.target).await?)
}

/// The rows are loaded in the order of the primary key, and one `ALTER` then sorts them for all other indexes.
/// With `keys_first` the unique ones stay, so that a repeated key is a dirty row.
pub fn add_replica(setup: &mut Setup, table: &StagedTable, definition: &Definition, keys_first: bool) {
    let (rows, indexes) = (&table.rows, &definition.indexes);
    let has_primary_key = indexes.get(0, "Key_name") == Some("PRIMARY");
    let (mut drops, mut additions) = (Vec::new(), Vec::new());
    for parts in definition.index_rows() {
        let name = quote::name(indexes.get(parts[0], "Key_name").unwrap_or_default());
        let extra = |row: &usize| definition.of_column(indexes.get(*row, "Column_name")?, "Extra");
        let has_counter = parts.iter().filter_map(extra).any(|extra| extra.contains("auto_increment"));
        let kinds = if keys_first || !has_primary_key { &["KEY"][..] } else { &["KEY", "UNIQUE KEY"] };
        let is_its_line = |line: &&str| kinds.iter().any(|kind| line.starts_with(&format!("  {kind} {name} ")));
        if let Some(line) = definition.sql.lines().find(is_its_line).filter(|_| !has_counter) {
            drops.push(format!("DROP INDEX {name}"));
            additions.push(format!("ADD {}", line.trim().trim_end_matches(',')));
        }
    }
    drops.extend(counter(definition).map(|next| format!("AUTO_INCREMENT = {next}")));
    setup.create.push(format!("CREATE TABLE {rows} LIKE {}", table.target));
    setup.create.extend((!drops.is_empty()).then(|| format!("ALTER TABLE {rows} {}", drops.join(", "))));
    // A snapshot from the middle of the load would find only some rows. After a rebuild it is told to start over.
    additions.push("FORCE".to_owned());
    setup.indexes.push(format!("ALTER TABLE {rows} {}", additions.join(", ")));
}

static COUNTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(\).*? ENGINE=\w+) AUTO_INCREMENT=([0-9]+)"));

fn counter(table: &Definition) -> Option<String> {
    Some(COUNTER.captures(&table.sql)?[2].to_owned())
}

/// The same for a table and its copy.
fn likeness(table: &Definition) -> Vec<String> {
    static CHECK: LazyLock<Regex> = LazyLock::new(|| pattern("(?m)^  CONSTRAINT `.*_chk_[0-9]+` "));
    let sql = COUNTER.replace(&table.sql, "$1");
    let sql = CHECK.replace_all(&sql, "");
    let lines = sql.lines().skip(1).map(|line| line.trim_end_matches(',').to_owned());
    let (columns, mut others): (Vec<String>, Vec<String>) = lines.partition(|line| line.starts_with("  `"));
    others.sort();
    [columns, others].concat()
}

/// Whether an earlier attempt has renamed them.
pub async fn is_done(client: &mut Client, tables: &[StagedTable]) -> Result<bool> {
    let Some(past) = tables.first().and_then(|table| table.swap.as_ref()) else { return Ok(false) };
    Ok(optional(client.query(&format!("SHOW COLUMNS FROM {past}")).await)?.is_some())
}

/// Returns an obstacle if the tables are left as they were.
pub async fn swap(client: &mut Client, tables: &[StagedTable]) -> Result<Option<String>> {
    let mut definitions = Vec::new();
    for table in tables {
        let (old, new) = (Definition::of(client, &table.target).await?, Definition::of(client, &table.rows).await?);
        if likeness(&old) != likeness(&new) {
            return Ok(Some(format!("{} was altered during the load, or has options that a copy lacks", table.name)));
        }
        definitions.push(old);
    }
    let references = references(client).await?;
    if let Some(obstacle) = obstacle(client, tables, &definitions, &references).await? {
        return Ok(Some(obstacle));
    }
    let renames = |table: &StagedTable| {
        let StagedTable { target, rows, swap, .. } = table;
        format!("{target} TO {}, {rows} TO {target}", swap.as_deref().unwrap_or_default())
    };
    let rename = format!("RENAME TABLE {}", tables.iter().map(renames).collect::<Vec<_>>().join(", "));
    // Readers queue behind a rename that waits for its locks. No server takes a shorter wait than this.
    client.execute("SET lock_wait_timeout = 1").await?;
    failpoint::reach("before-swap-commit");
    let mut pauses = Pauses::within(retry::SLOW.with_min_delay(Duration::from_secs(1)), LOCK_RETRY_TIME);
    let obstacle = loop {
        let Err(failure) = client.execute(&rename).await else { return Ok(None) };
        if !failure.code().is_some_and(|code| LOCK_WAIT_OR_DEADLOCK.contains(&code)) {
            match Error::from(failure) {
                error if error.is_retryable() => return Err(error),
                error => break error.to_string(),
            }
        } else if !pauses.wait().await {
            break "other sessions keep using it".to_owned();
        }
    };
    client.execute("SET lock_wait_timeout = DEFAULT").await?;
    Ok(Some(obstacle))
}
