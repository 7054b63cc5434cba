//! Applies batches of changes to tables that keep the highest version of each key.
//!
//! A change is a new version of its row, and a delete is a version that says so. A batch gathers those in a staging
//! table for each target, and its commit inserts them, one table after another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Stage};
use drover_common::{Error, Result};
use drover_connector_api::changes::{Applier, ChangeTarget, ChangedRows, ChangedTable, TableChanges, Updates};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Access;
use drover_connector_api::schema::Column;
use drover_connector_api::{BatchLimit, ReadRequest, Rejects};

use super::commit::{self, Commit, Effect, Transfer};
use super::insertion::{Conversion, Insertion};
use super::{missing, writer};
use crate::clickhouse::address::Address;
use crate::clickhouse::definition::{ColumnDefinition, DELETED, Definition, VERSION};
use crate::clickhouse::link::Link;
use crate::clickhouse::quote::{self, TableName};
use crate::clickhouse::settings::Purpose;
use crate::clickhouse::types::TypedColumn;
use crate::clickhouse::{ClickHouse, migrate};

#[async_trait]
impl ChangeTarget for ClickHouse {
    async fn hold_back(&self, _: &Access, _: &mut Vec<Stage>) -> Result<Vec<Stage>> {
        Ok(Vec::new())
    }

    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
        match is_new {
            true => Ok(vec![migrate::add_column(table, column, "")?]),
            false => migrate::widen_columns(target, table, &[column], "").await,
        }
    }

    fn advance_counter(&self, _: &str, _: &str, _: i128) -> Vec<String> {
        Vec::new()
    }

    /// Each insert makes a part, and the server merges only so many.
    fn batch_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>> {
        let rules = Rules::new(&target.context.settings.column)?;
        Ok(Box::new(Batches {
            link: Link::open(&Address::of(target, 0)?, Purpose::Write).await?,
            conversion: Conversion { rules, null_as_default: false, empty_as_null: true },
            tables: HashMap::new(),
            batch: None,
            staged: Vec::new(),
            inserts: 0,
        }))
    }
}

struct Batches {
    link: Link,
    conversion: Conversion,
    /// By their SQL.
    tables: HashMap<String, Versioned>,
    /// The attempt, and the batch's number.
    batch: Option<(Attempt, u64)>,
    staged: Vec<Transfer>,
    inserts: u64,
}

struct Versioned {
    definition: Definition,
    /// No row has a higher one.
    version: u64,
}

/// One table, within one call.
struct Changing<'a> {
    link: &'a Link,
    conversion: &'a Conversion,
    table: &'a Definition,
    stage: TableName,
    /// That of the deletes. The new rows have the next, so they win.
    version: u64,
    inserts: &'a mut u64,
}

impl Batches {
    async fn look_up(&mut self, sql: &str) -> Result<Versioned> {
        let definition = Definition::read(&mut self.link.probe(), sql).await?.ok_or_else(|| missing(sql))?;
        let has_versions =
            definition.version_column().as_deref() == Some(VERSION) && definition.column(DELETED).is_some();
        if definition.key().is_empty() || !has_versions {
            return Err(Error::user(format!(
                "{sql} cannot take changes: it must be a ReplacingMergeTree({VERSION}, {DELETED}) that is ordered by \
                 the source's key, and partitioned by no other column. Drover makes such a table if the source's has a key"
            )));
        }
        let highest = self.link.column(&format!("SELECT max({VERSION}) FROM {sql}")).await?;
        let version = highest.first().and_then(|text| text.parse().ok());
        Ok(Versioned { definition, version: version.ok_or_else(|| Error::system("the server gave no version"))? })
    }

    async fn changing(&mut self, changed: &ChangedTable) -> Result<Changing<'_>> {
        let versioned = match self.tables.remove(&changed.sql) {
            Some(versioned) => versioned,
            None => self.look_up(&changed.sql).await?,
        };
        let Versioned { definition: table, version } = self.tables.entry(changed.sql.clone()).or_insert(versioned);
        let (attempt, batch) = self.batch.as_ref().ok_or_else(|| Error::internal("no batch has begun"))?;
        let stage = match self.staged.iter().find(|transfer| transfer.to == table.name) {
            Some(transfer) => transfer.from.clone(),
            None => {
                let stage = commit::stage_name(&table.name, attempt, &format!("{batch}_{}", self.staged.len()));
                let columns: Vec<String> = ordinary(table).map(staged_column).collect();
                let columns = format!("{}, {VERSION} UInt64, {DELETED} UInt8", columns.join(", "));
                self.link.execute(&format!("CREATE TABLE {stage} ({columns}) ENGINE = MergeTree ORDER BY ()")).await?;
                self.staged.push(Transfer { from: stage.clone(), to: table.name.clone() });
                stage
            }
        };
        *version += 2;
        let (link, conversion, inserts) = (&self.link, &self.conversion, &mut self.inserts);
        Ok(Changing { link, conversion, table, stage, version: *version - 1, inserts })
    }

    fn pending(&self) -> Commit {
        Commit::new(&self.link, 0, Effect::InsertVersions(self.staged.clone()))
    }
}

fn ordinary(table: &Definition) -> impl Iterator<Item = &ColumnDefinition> {
    table.columns.iter().filter(|column| column.is_ordinary())
}

/// A column that the source lacks gets its default here.
fn staged_column(ColumnDefinition { typed, default_kind, default_sql, .. }: &ColumnDefinition) -> String {
    format!("{} {} {default_kind} {default_sql}", quote::name(&typed.name), typed.declared)
}

impl Changing<'_> {
    fn column(&self, name: &str) -> Result<TypedColumn> {
        let column = self.table.column(name).map(|column| column.typed.clone());
        column.ok_or_else(|| Error::user(format!("the target lacks the column {name}")))
    }

    /// Inserts the rows into these columns, and `constants` into the further ones.
    async fn send(
        &mut self,
        (table, columns): (&TableName, Vec<TypedColumn>),
        mut rows: ChangedRows,
        constants: &[u64],
        rejects: &mut Rejects,
    ) -> Result<()> {
        let extended = |schema: &Schema| {
            let further = constants.iter().map(|_| Arc::new(Field::new("", DataType::UInt64, true)));
            Arc::new(Schema::new(schema.fields().iter().cloned().chain(further).collect::<Fields>()))
        };
        let source = extended(&rows.reader.layout().schema);
        let insertion = Insertion::new(columns, &source, &self.link.server, self.conversion)?;
        let (limit, mut blocks) = (BatchLimit::default(), Vec::new());
        while let Some(batch) = rows.reader.next(ReadRequest { native: None, limit, rejects }).await? {
            let batch = batch.into_arrow()?;
            let further =
                constants.iter().map(|value| Arc::new(UInt64Array::from_value(*value, batch.num_rows())) as ArrayRef);
            let arrays = batch.columns().iter().cloned().chain(further).collect();
            let batch = RecordBatch::try_new(extended(batch.schema_ref()), arrays).map_err(Error::internal)?;
            blocks.push(Ok(insertion.block(&batch, rejects)?.0));
        }
        *self.inserts += 1;
        let token = format!("{}-{}", table.table, self.inserts);
        let upload = writer::send(self.link, insertion.statement(table), &token, blocks.into_iter()).await?;
        Ok(self.link.outcome(upload.finish().await?).await??)
    }

    async fn add(&mut self, rows: ChangedRows, is_deleted: bool, rejects: &mut Rejects) -> Result<()> {
        let names = rows.columns.iter().map(String::as_str).chain([VERSION, DELETED]);
        let (stage, columns) = (self.stage.clone(), names.map(|name| self.column(name)).collect::<Result<_>>()?);
        self.send((&stage, columns), rows, &[self.version + u64::from(!is_deleted), is_deleted.into()], rejects).await
    }

    /// The versions that the table and this batch had before this call.
    fn earlier(&self, columns: &str, condition: &str) -> String {
        let select = |table: &TableName| {
            format!(
                "SELECT {columns}, {VERSION}, {DELETED} FROM {table} WHERE {VERSION} < {} AND {condition}",
                self.version
            )
        };
        format!("({} UNION ALL {})", select(&self.table.name), select(&self.stage))
    }

    /// The log has left some of these rows' values out, so those are taken from their last versions.
    async fn update(
        &mut self,
        key: &[String],
        Updates { rows, moves_keys }: Updates,
        rejects: &mut Rejects,
    ) -> Result<()> {
        let (link, stage, version) = (self.link, self.stage.clone(), self.version);
        let (given, set, count) = (stage.beside(format!("{}_given", stage.table)), rows.columns.clone(), rows.count);
        let numbered =
            |(place, name): (usize, &String)| Ok(TypedColumn { name: format!("c{place}"), ..self.column(name)? });
        let columns: Vec<TypedColumn> = set.iter().enumerate().map(numbered).collect::<Result<_>>()?;
        let definitions: Vec<String> = columns.iter().map(|one| format!("{} {}", one.name, one.declared)).collect();
        link.execute(&format!("CREATE TABLE {given} ({}) ENGINE = MergeTree ORDER BY ()", definitions.join(", ")))
            .await?;
        self.send((&given, columns), rows, &[], rejects).await?;

        let names: Vec<&String> = ordinary(self.table).map(|column| &column.typed.name).collect();
        let (list, key_list) = (quote::names(&names), quote::names(key));
        let old_key = (0..key.len()).map(|place| format!("c{place}")).collect::<Vec<_>>().join(", ");
        let earlier = self.earlier(&list, &format!("({key_list}) IN (SELECT {old_key} FROM {given})"));
        let pairs = key.iter().enumerate().map(|(place, name)| format!("old.{} = new.c{place}", quote::name(name)));
        let found = format!(
            "(SELECT * FROM {earlier} ORDER BY {VERSION} DESC LIMIT 1 BY {key_list}) AS old \
             JOIN {given} AS new ON {} WHERE old.{DELETED} = 0",
            pairs.collect::<Vec<_>>().join(" AND ")
        );
        if link.column(&format!("SELECT count() FROM {found}")).await? != [count.to_string()] {
            return Err(Error::user(
                "the target lacks a row that the source has changed, so something else has written there. Copy the \
                 tables again: use --release, and then --overwrite",
            ));
        }
        let value = |name: &&String| match set.iter().rposition(|one| one == *name) {
            Some(place) => format!("new.c{place}"),
            None => format!("old.{}", quote::name(name)),
        };
        let (values, next) = (names.iter().map(value).collect::<Vec<_>>().join(", "), version + 1);
        link.execute(&format!(
            "INSERT INTO {stage} ({list}, {VERSION}, {DELETED}) SELECT {values}, {next}, 0 FROM {found}"
        ))
        .await?;
        if moves_keys {
            let head = format!("INSERT INTO {stage} ({key_list}, {VERSION}, {DELETED})");
            link.execute(&format!("{head} SELECT {old_key}, {version}, 1 FROM {given}")).await?;
        }
        commit::drop_table(link, &given).await
    }
}

#[async_trait]
impl Applier for Batches {
    async fn begin(&mut self, attempt: &Attempt, batch: u64) -> Result<()> {
        // An earlier applier of this attempt may have been dropped in the middle of a batch.
        if self.batch.is_none() {
            commit::discard_all(&self.link, attempt).await?;
        }
        (self.batch, self.staged) = (Some((attempt.clone(), batch)), Vec::new());
        Ok(())
    }

    async fn prefers_updates(&mut self, _: &ChangedTable) -> Result<bool> {
        Ok(false)
    }

    async fn truncate(&mut self, changed: &ChangedTable) -> Result<()> {
        let changing = self.changing(changed).await?;
        let (key, Changing { stage, version, .. }) = (quote::names(changing.table.replacing_key()), &changing);
        let rows = changing.earlier(&key, &format!("{DELETED} = 0"));
        let sql = format!("INSERT INTO {stage} ({key}, {VERSION}, {DELETED}) SELECT {key}, {version}, 1 FROM {rows}");
        changing.link.execute(&sql).await
    }

    async fn apply(&mut self, changed: &ChangedTable, changes: TableChanges, rejects: &mut Rejects) -> Result<()> {
        let mut changing = self.changing(changed).await?;
        let own_key = changing.table.replacing_key();
        // Without a key of its own, the log has whole rows.
        let is_same_key = changed.key.len() == own_key.len() && own_key.iter().all(|part| changed.key.contains(part));
        if !changed.key.is_empty() && !is_same_key {
            return Err(Error::user(format!(
                "the source's log finds rows by ({}), but the table is ordered by ({}). Make those the same, and copy \
                 the tables again",
                changed.key.join(", "),
                own_key.join(", ")
            )));
        }
        if let Some(rows) = changes.deleted {
            changing.add(rows, true, rejects).await?;
        }
        for updates in changes.updated {
            changing.update(&changed.key, updates, rejects).await?;
        }
        match changes.inserted {
            Some(rows) => changing.add(rows, false, rejects).await,
            None => Ok(()),
        }
    }

    async fn prepare(&mut self) -> Result<Receipt> {
        self.pending().receipt()
    }

    async fn commit(&mut self) -> Result<()> {
        self.pending().effect.complete(&self.link).await
    }
}
