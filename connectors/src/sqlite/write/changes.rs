//! Applies batches of changes, each in one transaction.
//!
//! Rows to delete or update are first put into a temporary table, by the conversions that stored them, so that SQLite
//! finds them all with one statement.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Stage, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::changes::{Applier, ChangeTarget, ChangedRows, ChangedTable, TableChanges, Updates};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Access;
use drover_connector_api::schema::Column;
use drover_connector_api::{BatchLimit, ReadRequest, Rejects};

use super::cells::Conversion;
use super::commits::Transaction;
use super::insert;
use super::mode::Mode;
use super::table::{self, Insertion, Request, TargetColumn};
use crate::sqlite::address::Address;
use crate::sqlite::catalog::Definition;
use crate::sqlite::connection::Purpose;
use crate::sqlite::declared::Declared;
use crate::sqlite::read::{Depth, File};
use crate::sqlite::{Sqlite, quote};

/// Its columns are `c0`, `c1` and so on.
const STAGED: &str = "temp.drover_staged";
/// Whole rows, with their new values, while they are out of their table.
const UPDATED: &str = "temp.drover_updated";

#[async_trait]
impl ChangeTarget for Sqlite {
    async fn hold_back(&self, _: &Access, after: &mut Vec<Stage>) -> Result<Vec<Stage>> {
        Ok(after.extract_if(.., |stage| matches!(stage.kind, StageKind::Triggers | StageKind::Cleanup)).collect())
    }

    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
        find(&mut open(target).await?, table).await?.alter_column(column, is_new)
    }

    fn pad_bytes(&self, table: &str, column: &str, length: u32) -> Result<String> {
        let column = quote::name(column);
        Ok(format!(
            "UPDATE {table} SET {column} = unhex(hex({column}) || hex(zeroblob({length} - length({column})))) \
             WHERE length({column}) < {length}"
        ))
    }

    fn advance_counter(&self, table: &str, _column: &str, next: i128) -> Vec<String> {
        let (name, last) =
            (quote::text(&quote::table_name(table).unwrap_or_default()), (next - 1).min(i64::MAX.into()));
        let is_counted =
            format!("EXISTS (SELECT 1 FROM sqlite_schema WHERE name = {name} AND sql LIKE '% AUTOINCREMENT%')");
        vec![
            // SQLite makes its table of counters with the first table that has one.
            "CREATE TABLE drover_counted (id INTEGER PRIMARY KEY AUTOINCREMENT); DROP TABLE drover_counted".to_owned(),
            format!(
                "INSERT INTO sqlite_sequence SELECT {name}, 0 WHERE {is_counted} AND {name} NOT IN (SELECT name FROM sqlite_sequence)"
            ),
            format!("UPDATE sqlite_sequence SET seq = max(seq, {last}) WHERE name = {name}"),
        ]
    }

    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>> {
        let rules = Arc::new(Rules::new(&target.context.settings.column)?);
        Ok(Box::new(Batches { file: open(target).await?, rules, open: None }))
    }
}

async fn open(target: &Access) -> Result<File> {
    let keys = target.writer_keys()?;
    let login = keys.login.clone();
    let keys = keys.parse(|url| Address::parse(url, &login, &target.context.files))?;
    File::open(&keys.connections[0].value, Purpose::Write, Depth::Sample).await
}

async fn find(file: &mut File, sql: &str) -> Result<Definition> {
    table::find(file, sql).await?.ok_or_else(|| Error::user(format!("the target has no table {sql}")))
}

struct Batches {
    file: File,
    rules: Arc<Rules>,
    open: Option<(Transaction, Receipt)>,
}

impl Batches {
    async fn write(&mut self, insertion: Insertion, mut rows: ChangedRows, rejects: &mut Rejects) -> Result<()> {
        let (insertion, limit) = (Arc::new(insertion), BatchLimit::default());
        while let Some(batch) = rows.reader.next(ReadRequest { native: None, limit, rejects }).await? {
            let (insertion, rules) = (insertion.clone(), self.rules.clone());
            let inserted = self.file.connection.call(move |sqlite| {
                insert::insert(sqlite, &insertion, &Conversion { rules: &rules, empty_as_null: true }, batch)
            });
            inserted.await?.dirty.into_iter().try_for_each(|row| rejects.add(row))?;
        }
        Ok(())
    }

    async fn stage(&mut self, table: &Definition, rows: ChangedRows, rejects: &mut Rejects) -> Result<()> {
        let column = |name: &String| {
            let column =
                table.column(name).ok_or_else(|| Error::user(format!("{name} is no column of {}", table.name)))?;
            let (type_name, declared) = (column.declared.clone(), Declared::parse(&column.declared));
            Ok(TargetColumn { name: name.clone(), type_name, declared, refuses_null: false, is_generated: false })
        };
        let columns: Vec<TargetColumn> = rows.columns.iter().map(column).collect::<Result<_>>()?;
        let list = each(&rows.columns, ", ", |name, staged| format!("{name} AS {staged}"));
        let create = format!("CREATE TABLE {STAGED} AS SELECT {list} FROM main.{} WHERE 0", quote::name(&table.name));
        self.file.connection.execute(format!("DROP TABLE IF EXISTS {STAGED}; {create}")).await?;
        let sql = format!("INSERT INTO {STAGED} VALUES ({})", vec!["?"; columns.len()].join(", "));
        let source = rows.reader.layout().schema;
        self.write(Insertion { source, columns, sql, skips_duplicates: false, has_triggers: false }, rows, rejects)
            .await
    }

    /// Runs a `DELETE` that must find so many rows.
    async fn delete(&mut self, table: &Definition, condition: String, count: usize) -> Result<()> {
        let sql = format!("DELETE FROM main.{} WHERE {condition}", quote::name(&table.name));
        if self.file.connection.call(move |sqlite| Ok(sqlite.execute(&sql, [])?)).await? == count {
            return Ok(());
        }
        Err(Error::user(format!(
            "{} in the target lacks a row that the source has changed, so something else has written there. Copy the tables again: use --release, and then --overwrite",
            table.name
        )))
    }

    /// Each staged row removes one of the rows that equal it. The table is read once.
    async fn delete_by_values(&mut self, table: &Definition, columns: &[String], count: usize) -> Result<()> {
        let staged = each(columns, ", ", |_, staged| staged);
        let counted = format!(
            "DROP TABLE IF EXISTS temp.drover_counts; \
             CREATE TABLE temp.drover_counts AS SELECT {staged}, count(*) AS wanted FROM {STAGED} GROUP BY {staged}; \
             CREATE INDEX temp.drover_counts_index ON drover_counts ({staged})"
        );
        self.file.connection.execute(counted).await?;
        let condition = format!(
            "_rowid_ IN (SELECT id FROM (SELECT t._rowid_ AS id, c.wanted, row_number() OVER (PARTITION BY c.rowid) AS place \
             FROM main.{} t CROSS JOIN temp.drover_counts c ON {}) WHERE place <= wanted)",
            quote::name(&table.name),
            each(columns, " AND ", |name, staged| format!("c.{staged} IS t.{name}"))
        );
        self.delete(table, condition, count).await
    }

    /// SQLite checks unique keys after each row, so all the rows leave the table before any comes back.
    async fn update(
        &mut self,
        table: &Definition,
        key: &[String],
        updates: Vec<Updates>,
        rejects: &mut Rejects,
    ) -> Result<()> {
        let stored: Vec<&String> =
            table.columns.iter().filter(|column| !column.is_generated).map(|one| &one.name).collect();
        let (name, list) = (quote::name(&table.name), quote::names(&stored));
        self.file
            .connection
            .execute(format!("CREATE TABLE {UPDATED} AS SELECT {list} FROM main.{name} WHERE 0"))
            .await?;
        for Updates { rows, .. } in updates {
            let value = |column: &&String| match rows.columns.iter().rposition(|set| set.eq_ignore_ascii_case(column)) {
                Some(place) => format!("s.c{place}"),
                None => format!("t.{}", quote::name(column)),
            };
            let (values, count) = (stored.iter().map(value).collect::<Vec<_>>().join(", "), rows.count);
            let same_key = each(key, " AND ", |name, staged| format!("t.{name} = s.{staged}"));
            self.stage(table, rows, rejects).await?;
            let kept =
                format!("INSERT INTO {UPDATED} SELECT {values} FROM {STAGED} s CROSS JOIN main.{name} t ON {same_key}");
            self.file.connection.execute(kept).await?;
            self.delete(table, has_staged_key(key), count).await?;
        }
        self.file
            .connection
            .execute(format!("INSERT INTO main.{name} ({list}) SELECT * FROM {UPDATED}; DROP TABLE {UPDATED}"))
            .await
    }
}

/// Joins what `make` makes of each column's quoted name, and of its name among the staged ones.
fn each(columns: &[String], separator: &str, make: impl Fn(String, String) -> String) -> String {
    let parts = columns.iter().enumerate().map(|(place, name)| make(quote::name(name), format!("c{place}")));
    parts.collect::<Vec<_>>().join(separator)
}

fn has_staged_key(key: &[String]) -> String {
    format!("({}) IN (SELECT {} FROM {STAGED})", quote::names(key), each(key, ", ", |_, staged| staged))
}

#[async_trait]
impl Applier for Batches {
    async fn begin(&mut self, attempt: &Attempt, batch: u64) -> Result<()> {
        self.open = Some(Transaction::begin_batch(&self.file.connection, attempt, batch).await?);
        Ok(())
    }

    async fn prefers_updates(&mut self, _: &ChangedTable) -> Result<bool> {
        Ok(false)
    }

    async fn truncate(&mut self, table: &ChangedTable) -> Result<()> {
        self.file.connection.execute(format!("DELETE FROM {}", table.sql)).await
    }

    async fn apply(&mut self, changed: &ChangedTable, changes: TableChanges, rejects: &mut Rejects) -> Result<()> {
        let table = find(&mut self.file, &changed.sql).await?;
        if let Some(rows) = changes.deleted {
            let (columns, count) = (rows.columns.clone(), rows.count);
            self.stage(&table, rows, rejects).await?;
            match changed.key.is_empty() {
                true => self.delete_by_values(&table, &columns, count).await?,
                false => self.delete(&table, has_staged_key(&columns), count).await?,
            }
        }
        if !changes.updated.is_empty() {
            self.update(&table, &changed.key, changes.updated, rejects).await?;
        }
        let Some(rows) = changes.inserted else { return Ok(()) };
        let names: Vec<String> = rows.columns.iter().map(|name| quote::name(name)).collect();
        let request = Request { names: Some(&names), by_name: false, mode: &Mode::Insert };
        let insertion = Insertion::new(&mut self.file, &table, request, &rows.reader.layout().schema).await?;
        self.write(insertion, rows, rejects).await
    }

    async fn prepare(&mut self) -> Result<Receipt> {
        self.open.as_ref().map(|(_, receipt)| receipt.clone()).ok_or_else(|| Error::internal("no batch has begun"))
    }

    async fn commit(&mut self) -> Result<()> {
        let (transaction, _) = self.open.take().ok_or_else(|| Error::internal("no batch has begun"))?;
        transaction.commit(&self.file.connection).await
    }
}
