//! Makes tables: for `createTable`, sync files and migrations.

use async_trait::async_trait;
use drover_common::work::StageKind;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Probe, Script, Url};
use drover_connector_api::migration::{Inventory, Losses, NewTable, SchemaTarget};
use drover_connector_api::schema::translation::leave_all;
use drover_connector_api::schema::{Column, TableSchema, Type};
use drover_connector_api::sql::{Login, WriterKeys};
use drover_connector_api::{Context, Sink};

use super::address::Address;
use super::definition::{Definition, LONGEST_VARCHAR};
use super::front::FrontEnd;
use super::keys::LoadOptions;
use super::{System, quote, sink, steps};

const MOST_DIGITS: u32 = 38;
const CHARACTER_BYTES: u32 = 4;

impl System {
    pub(super) fn address_of(self, target: &Access) -> Result<(Address, Login)> {
        let keys = target.writer_keys()?.parse(|url| Address::parse(self, url, &target.context.files))?;
        let first = keys.connections.into_iter().next().ok_or_else(|| Error::internal("a writer has no URL"))?;
        Ok((first.value, keys.login))
    }

    /// A type that holds every value of the column. What has no type of its own is kept as text, and so is JSON, whose
    /// own type would round numbers.
    pub(super) fn type_sql(self, column: &Column, is_key: bool) -> Result<String> {
        let is_doris = self == Self::Doris;
        Ok(match column.type_ {
            Type::Boolean => "BOOLEAN".to_owned(),
            Type::Int8 => "TINYINT".to_owned(),
            Type::Int16 => "SMALLINT".to_owned(),
            Type::Int32 => "INT".to_owned(),
            Type::Int64 => "BIGINT".to_owned(),
            // StarRocks takes no decimal in a primary key.
            Type::UInt64 if is_key => "LARGEINT".to_owned(),
            Type::Decimal(Some((..=MOST_DIGITS, 0))) if is_key && !is_doris => "LARGEINT".to_owned(),
            Type::Decimal(Some(_)) if is_key && !is_doris => "VARCHAR(128)".to_owned(),
            Type::UInt64 => "DECIMAL(20, 0)".to_owned(),
            Type::Decimal(Some((precision @ ..=MOST_DIGITS, scale))) if scale <= precision => {
                format!("DECIMAL({precision}, {scale})")
            }
            Type::Float32 if !is_key => "FLOAT".to_owned(),
            Type::Float64 if !is_key => "DOUBLE".to_owned(),
            Type::Date => "DATE".to_owned(),
            Type::Timestamp(digits) | Type::Instant(digits) if is_doris => {
                format!("DATETIME({})", digits.unwrap_or(6).min(6))
            }
            Type::Timestamp(_) | Type::Instant(_) => "DATETIME".to_owned(),
            Type::Time(_) | Type::Duration(_) | Type::Uuid | Type::Float32 | Type::Float64 => "VARCHAR(256)".to_owned(),
            Type::Text(Some(letters)) if letters <= LONGEST_VARCHAR / CHARACTER_BYTES => {
                format!("VARCHAR({})", letters.max(1) * CHARACTER_BYTES)
            }
            Type::Bytes => {
                return Err(Error::user(format!(
                    "{} holds bytes, which Drover cannot load into {}; leave it out, or read it as hex text",
                    column.name,
                    self.title()
                )));
            }
            _ if is_key => format!("VARCHAR({LONGEST_VARCHAR})"),
            _ if is_doris => "STRING".to_owned(),
            _ => "VARCHAR(1048576)".to_owned(),
        })
    }

    /// The key comes first and takes no NULL. All other columns do, since a deleted row is loaded as its key alone.
    fn create_statement(self, sql: &str, table: &TableSchema, key: &[String]) -> Result<String> {
        let mut columns: Vec<&Column> = table.columns.iter().collect();
        let sorts = |column: &&Column| !matches!(column.type_, Type::Float32 | Type::Float64);
        let sort_column = table.columns.iter().find(sorts).filter(|_| key.is_empty() && self == Self::StarRocks);
        let first: Vec<&String> = key.iter().chain(sort_column.map(|column| &column.name)).collect();
        columns.sort_by_key(|column| first.iter().position(|name| **name == column.name).unwrap_or(usize::MAX));
        let define = |column: &&Column| {
            let is_key = key.contains(&column.name);
            let type_ = self.type_sql(column, is_key).map_err(|error| error.context(sql))?;
            Ok(format!("{} {type_} {}", quote(&column.name), if is_key { "NOT NULL" } else { "NULL" }))
        };
        let definitions = columns.iter().map(define).collect::<Result<Vec<_>>>()?.join(", ");
        let first = first.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ");
        let layout = match (self, key.is_empty()) {
            (Self::Doris, false) => format!(
                "UNIQUE KEY ({first}) DISTRIBUTED BY HASH ({first}) BUCKETS AUTO \
                 PROPERTIES (\"enable_unique_key_merge_on_write\" = \"true\")"
            ),
            (Self::Doris, true) => {
                "DISTRIBUTED BY RANDOM BUCKETS AUTO PROPERTIES (\"enable_duplicate_without_keys_by_default\" = \"true\")"
                    .to_owned()
            }
            (Self::StarRocks, false) => format!("PRIMARY KEY ({first}) DISTRIBUTED BY HASH ({first})"),
            (Self::StarRocks, true) if first.is_empty() => {
                return Err(Error::user(format!("{sql} has only floats, and StarRocks needs a column to sort by")));
            }
            (Self::StarRocks, true) => format!("DUPLICATE KEY ({first}) DISTRIBUTED BY RANDOM"),
        };
        Ok(format!("CREATE TABLE IF NOT EXISTS {sql} ({definitions}) {layout}"))
    }

    pub(super) fn addition(self, table: &str, column: &Column) -> Result<String> {
        Ok(format!("ALTER TABLE {table} ADD COLUMN {} {} NULL", quote(&column.name), self.type_sql(column, false)?))
    }

    /// The server would rewrite the table in the background, for as long as that takes.
    pub(super) fn refusal_to_widen(self, table: &str, wanted: &Column) -> Error {
        let refusal = |type_: String| {
            Error::user(format!(
                "the source's {} has outgrown its column in {table}. Make that {type_} with ALTER TABLE … MODIFY COLUMN, \
                 and run the job again when the server has finished",
                wanted.name
            ))
        };
        self.type_sql(wanted, false).map_or_else(|error| error, refusal)
    }
}

#[async_trait]
impl SchemaTarget for System {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        sink::sink_of(keys.parse(|url| Address::parse(*self, url, &context.files))?, LoadOptions::default(), context)
    }

    fn takes_tables_together(&self) -> bool {
        false
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    async fn create_statements(&self, _: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        let statement = |NewTable { sql, schema }: &NewTable| {
            // A table has only one key, and would take all NULLs in it for one value.
            let key = match schema.indexes.iter().find(|index| index.is_unique) {
                Some(index) if schema.merges_rows => index.parts.iter().map(|part| part.column.clone()).collect(),
                _ if schema.merges_rows || schema.has_primary_key() => schema.key.clone(),
                _ => Vec::new(),
            };
            self.create_statement(sql, schema, &key)
        };
        tables.iter().map(statement).collect()
    }

    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        let (address, login) = self.address_of(target)?;
        steps::rehearse(&address, &mut address.connect(&login).await?, &script.statements).await
    }

    /// A table that exists is kept, since its partitions and buckets are its owner's design.
    async fn add_stages(&self, target: &Access, overwrite: bool, inventory: &mut Inventory) -> Result<()> {
        let (address, login) = self.address_of(target)?;
        let mut client = address.connect(&login).await?;
        let database =
            address.sql.database.as_ref().ok_or_else(|| Error::user("the target's URL names no database"))?;
        FrontEnd::new(&address, &login)?.check(database).await?;
        let (mut creations, mut kept, mut filled, mut problems) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for table in inventory.tables.iter().map(|table| &table.schema) {
            let (sql, key) = (quote(&table.name), if table.has_primary_key() { &table.key[..] } else { &[] });
            let found = Definition::read(*self, &mut client, address.table(&sql)?).await?;
            if inventory.is_followed && key.is_empty() {
                problems.push(Error::user(format!(
                    "{} has no primary key, by which {} could apply its changes; give it one, or use --exclude",
                    table.name,
                    self.title()
                )));
            } else if found.columns.is_empty() {
                self.create_statement(&sql, table, key)
                    .map_or_else(|why| problems.push(why), |one| creations.push(one));
            } else {
                problems.extend(check_kept(&found, table, key, inventory.is_followed).err());
                if !overwrite && steps::has_rows(&mut client, &sql).await? {
                    filled.push(table.name.clone());
                }
                kept.push(sql);
            }
            note_losses(table, &mut inventory.losses);
        }
        Error::join(problems)?;
        Script::refuse_to_replace(&filled)?;
        steps::rehearse(&address, &mut client, &creations).await?;
        leave_all(&inventory.tables, &inventory.objects, &mut inventory.losses);
        let must_be_empty = if overwrite { Vec::new() } else { kept.clone() };
        let emptying = kept.iter().filter(|_| overwrite).map(|table| format!("TRUNCATE TABLE {table}")).collect();
        inventory
            .before
            .extend(Script::stage(StageKind::Create, [Script { must_be_empty, ..Script::new(creations) }])?);
        inventory.before.extend(Script::stage(StageKind::Drop, [Script::new(emptying)])?);
        Ok(())
    }
}

/// Whether a table that exists takes every row of the source's.
fn check_kept(found: &Definition, table: &TableSchema, key: &[String], is_followed: bool) -> Result<()> {
    found.places_for_load(&table.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>())?;
    let needs_same_key = is_followed || found.is_aggregate || !found.key().is_empty();
    if needs_same_key && !found.has_key(key) {
        return Err(Error::user(format!(
            "{} exists in the target, but its key is not the source's primary key ({}); drop it",
            table.name,
            key.join(", ")
        )));
    }
    if is_followed {
        found.refuse_sequence("Drop it, or make it again without one")?;
    }
    match found.columns.iter().find(|column| is_followed && !column.is_key && !column.is_nullable) {
        Some(column) => Err(Error::user(format!(
            "{}.{} is NOT NULL in the target, but a deleted row is loaded as its key alone; make it nullable",
            table.name, column.name
        ))),
        None => Ok(()),
    }
}

fn note_losses(table: &TableSchema, losses: &mut Losses) {
    let any_column = |test: fn(&Column) -> bool| table.columns.iter().any(test);
    let is_required = |column: &Column| !column.is_nullable && !table.key.contains(&column.name);
    for (is_lost, what) in [
        (!table.indexes.is_empty() || !table.key.is_empty() && !table.has_primary_key(), "indexes and unique keys"),
        (!table.foreign_keys.is_empty(), "foreign keys"),
        (table.columns.iter().any(is_required), "NOT NULL outside the key"),
        (any_column(|column| column.default.is_some() || column.counter.is_some()), "defaults and counters"),
        (any_column(|column| !column.labels.is_empty()), "the lists of an enum's values"),
        (any_column(|column| column.ignores_case), "collations that ignore case"),
        (!table.comment.is_empty() || any_column(|column| !column.comment.is_empty()), "comments"),
    ] {
        if is_lost {
            losses.add(what, &table.name, "");
        }
    }
}
